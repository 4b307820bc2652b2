"""Millpond runs SQL over data of any size inside a memory limit that holds.

The names in `__all__` are the public surface; every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from millpond.errors import CancelledError, ConfigError, DiskBudgetError, MillpondError, OutOfMemoryError, QueryError

if TYPE_CHECKING:
    from millpond.api.default import sql
    from millpond.api.frame import DataFrame
    from millpond.api.session import Session

__version__ = "0.1.0"
__all__ = [
    "CancelledError",
    "ConfigError",
    "DataFrame",
    "DiskBudgetError",
    "MillpondError",
    "OutOfMemoryError",
    "QueryError",
    "Session",
    "sql",
]

# Loaded on first use: workers and executors import this package too, and their memory comes out of the user's limit.
_LAZY = {"DataFrame": "millpond.api.frame", "Session": "millpond.api.session", "sql": "millpond.api.default"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'millpond' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
