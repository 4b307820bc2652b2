"""The calls on `millpond` itself. Their session starts on first use, and ends with the program."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any, Literal

from millpond.api.arguments.paths import Paths
from millpond.api.dataframe import DataFrame
from millpond.api.session import Session, keepers

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_sessions: dict[int, Session] = {}
_lock = threading.Lock()


def default_session() -> Session:
    with _lock:
        if os.getpid() not in _sessions:
            _sessions[os.getpid()] = Session()
        return _sessions[os.getpid()]


def set_default_session(session: Session) -> None:
    with _lock:
        _sessions[os.getpid()] = session


def sql(text: str, /, params: Mapping[str, Any] | Sequence[Any] | None = None, **frames: Any) -> DataFrame:
    """`Session.sql`, on the session of the frames, or else the default one."""
    owner = next((frame._frame.session for frame in frames.values() if isinstance(frame, DataFrame)), None)
    return (owner if isinstance(owner, Session) else default_session()).sql(text, params, **frames)


def from_pandas(frame: "pd.DataFrame", partitions: int = 1) -> DataFrame:
    """`Session.from_pandas`."""
    return default_session().from_pandas(frame, partitions)


def from_arrow(table: Any, partitions: int = 1) -> DataFrame:
    """`Session.from_arrow`."""
    return default_session().from_arrow(table, partitions)


def scan_arrow(dataset: Any) -> DataFrame:
    """`Session.scan_arrow`."""
    return default_session().scan_arrow(dataset)


def from_polars(frame: "pl.DataFrame | pl.LazyFrame", partitions: int = 1) -> DataFrame:
    """`Session.from_polars`."""
    return default_session().from_polars(frame, partitions)


def scan_polars(frame: "pl.LazyFrame") -> DataFrame:
    """`Session.scan_polars`."""
    return default_session().scan_polars(frame)


def from_items(items: Iterable[Any], partitions: int = 1) -> DataFrame:
    """`Session.from_items`."""
    return default_session().from_items(items, partitions)


def create_function(
    name: str,
    function: Callable[..., Any],
    parameters: Sequence[Any] | None = None,
    return_type: Any = None,
    *,
    type: Literal["native", "arrow"] = "native",
    null_handling: Literal["default", "special"] = "default",
) -> None:
    """`Session.create_function`."""
    default_session().create_function(name, function, parameters, return_type, type=type, null_handling=null_handling)


def wait(*frames: DataFrame | Iterable[DataFrame], timeout: float | None = None) -> None:
    """Return when the persisted frames are computed, or those that the given frames read.

    Raises what computing one raised, or `TimeoutError` after `timeout` seconds; the work then goes on.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    for keeper in keepers(frames, only_own=False):
        if not futures.wait([keeper.future], None if deadline is None else max(0, deadline - time.monotonic())).done:
            raise TimeoutError(f"a persisted frame was not computed within {timeout} seconds")
        keeper.rows()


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


def read_delta(path: Any, version: int | None = None, timestamp: Any = None) -> DataFrame:
    """`Session.read_delta`."""
    return default_session().read_delta(path, version, timestamp)


def read_iceberg(table: Any, snapshot_id: int | None = None) -> DataFrame:
    """`Session.read_iceberg`."""
    return default_session().read_iceberg(table, snapshot_id)


def read_database(query: str, connection: Any, **options: Any) -> DataFrame:
    """`Session.read_database`."""
    return default_session().read_database(query, connection, **options)


def range(start: int, stop: int | None = None, step: int = 1, *, name: str = "range") -> DataFrame:
    """`Session.range`."""
    return default_session().range(start, stop, step, name=name)
