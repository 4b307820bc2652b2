"""The private parts of DuckDB's Python package that the executor uses. Any release may drop them.

An executor starts with DuckDB's extension module alone, which runs SQL. The package around it takes a third of the time
in which an executor starts, and adds only relations and Arrow inputs.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import _duckdb

from millpond.errors import ConfigError
from millpond.tasks import Parameters

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb.sqltypes import DuckDBPyType

_KNOWN_RELEASE = "2.0.1"


def load_package() -> None:
    import_module("duckdb")


def arrow_scan_source() -> Any:
    """The base class of an Arrow input that can be read again, and that tells DuckDB its row count."""
    return _hook(_hook(import_module("duckdb"), "_sources"), "ArrowScanSource")


def submit(
    connection: _duckdb.DuckDBPyConnection, sql: str, parameters: Parameters | None, rows: int
) -> "pa.RecordBatchReader":
    """Stream the result of a query that is parsed and bound only once."""
    return _hook(connection, "_submit")(sql, parameters, "stream", rows).arrow_reader()


def bound_columns(connection: _duckdb.DuckDBPyConnection, sql: str) -> Sequence[tuple[str, "DuckDBPyType"]] | None:
    """The names and types of one query without parameters. None if only running it tells them."""
    names, types, parameters, kind, is_deferred, writes = _hook(connection, "_bind")(sql, with_writes=True, values=None)
    return None if parameters or is_deferred or writes or kind != "query_result" else [*zip(names, types, strict=True)]


def _hook(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise ConfigError(
            f"DuckDB {_duckdb.__version__} lacks its private {name}, which Millpond needs; "
            f"upgrade Millpond, or run: pip install duckdb=={_KNOWN_RELEASE}"
        )
    return getattr(owner, name)
