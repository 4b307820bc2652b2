"""DuckDB for a task's own use, kept inside the task's limits."""

import contextlib
import os
from collections.abc import Iterator

import duckdb

from millpond.tasks import TaskPlace

_settings: dict[str, str | bool | int | float | list[str]] = {}


@contextlib.contextmanager
def confined(place: TaskPlace) -> Iterator[None]:
    spill = os.path.join(place.scratch, "spill", "task")
    os.makedirs(spill, exist_ok=True)
    _settings.update(threads=place.threads, memory_limit=f"{place.memory * 3 // 4}B", temp_directory=spill)
    try:
        yield
    finally:
        _settings.clear()


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "async_threads": 0, **_settings})
    connection.execute("SET enable_progress_bar = false")
    return connection
