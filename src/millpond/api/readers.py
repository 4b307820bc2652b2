"""Frames from files."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from millpond.api.frame import DataFrame


class Readers(ABC):
    @abstractmethod
    def _source(self, sql: str) -> "DataFrame":
        """A frame for a query that reads no other, checked at once."""
