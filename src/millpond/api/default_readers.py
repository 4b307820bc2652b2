"""The readers of the default session, as calls on `millpond` itself."""

from typing import Any

from millpond.api.default import default_session
from millpond.api.frame import DataFrame
from millpond.api.paths import Paths


def read_parquet(paths: Paths, **options: Any) -> DataFrame:
    """`Session.read_parquet`."""
    return default_session().read_parquet(paths, **options)


def read_csv(paths: Paths, schema: Any = None, **options: Any) -> DataFrame:
    """`Session.read_csv`."""
    return default_session().read_csv(paths, schema, **options)


def read_json(paths: Paths, schema: Any = None, **options: Any) -> DataFrame:
    """`Session.read_json`."""
    return default_session().read_json(paths, schema, **options)


def read_ipc(paths: Paths, **options: Any) -> DataFrame:
    """`Session.read_ipc`."""
    return default_session().read_ipc(paths, **options)


def range(start: int, stop: int | None = None, step: int = 1, *, name: str = "range") -> DataFrame:
    """`Session.range`."""
    return default_session().range(start, stop, step, name=name)
