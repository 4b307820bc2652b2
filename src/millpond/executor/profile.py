"""Where a task's time went: DuckDB's operators, and samples of users' Python."""

import contextlib
from collections.abc import Iterator

import duckdb

from millpond.tasks import Profile


class Profiler:
    """For one attempt. It does nothing unless `is_on`."""

    def __init__(self, folder: str, *, is_on: bool) -> None:
        self._folder, self._is_on = folder, is_on

    @contextlib.contextmanager
    def watching(self, connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
        """Around the one query of a connection. A task that calls a function on batches has several, nested."""
        yield

    def profile(self) -> Profile:
        return Profile()
