"""A query's rows from one connection, a few megabytes at a time, as Arrow batches."""

import contextlib
import json
import uuid
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import pyarrow as pa

from millpond.api.databases.connections import DatabaseLink
from millpond.errors import QueryError
from millpond.executor.conversions import of_objects
from millpond.sizes import MiB

_BATCH_BYTES, _FIRST_ROWS, _MOST_ROWS = 2 * MiB, 16, 20_000
# By the numbers that PostgreSQL gives its types. Values alone would not tell these, and no rows would tell none.
_POSTGRES = {
    16: pa.bool_(),
    17: pa.binary(),
    20: pa.int64(),
    21: pa.int16(),
    23: pa.int32(),
    25: pa.string(),
    700: pa.float32(),
    701: pa.float64(),
    1043: pa.string(),
    1082: pa.date32(),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}
_JSON = (114, 3802)


def batches(link: DatabaseLink, query: str) -> Iterator[pa.RecordBatch]:
    """At least one. From a driver without Arrow, their types may differ."""
    with _streaming_cursor(link) as cursor:
        if link.is_adbc and link.is_postgres:
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
        if link.driver == "duckdb":
            yield from _of_reader(cursor.sql(query).to_arrow_reader(_MOST_ROWS))
            return
        cursor.execute(query)
        yield from _of_reader(cursor.fetch_record_batch()) if link.is_adbc else _of_rows(link, cursor)


def _streaming_cursor(link: DatabaseLink) -> contextlib.AbstractContextManager[Any]:
    """The usual cursors of these drivers hold the whole result."""
    if link.driver in ("psycopg", "psycopg2"):
        name = f"millpond_{uuid.uuid4().hex}"
        return contextlib.closing(link.connection.cursor(name, withhold=link.connection.autocommit))
    if link.driver in ("pymysql", "MySQLdb"):
        return contextlib.closing(link.connection.cursor(import_module(f"{link.driver}.cursors").SSCursor))
    return link.cursor()


def _of_reader(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    yield pa.RecordBatch.from_pylist([], reader.schema)
    yield from reader


def _of_rows(link: DatabaseLink, cursor: Any) -> Iterator[pa.RecordBatch]:
    count = _FIRST_ROWS
    while True:
        rows = [tuple(row.values()) if isinstance(row, dict) else row for row in cursor.fetchmany(count)]
        if not cursor.description:
            raise QueryError("the statement gives no rows")
        columns = zip(*rows, strict=True) if rows else [()] * len(cursor.description)
        described = [(each[0], each[1] if link.is_postgres else None) for each in cursor.description]
        arrays = [_array(*pair, values) for pair, values in zip(described, columns, strict=True)]
        yield (batch := pa.RecordBatch.from_arrays(arrays, [name for name, _ in described]))
        if not rows:
            return
        count = max(1, min(_MOST_ROWS, 8 * count, len(rows) * _BATCH_BYTES // max(1, batch.nbytes)))


def _array(name: str, code: int | None, values: Sequence[Any]) -> pa.Array:
    try:
        if code in _JSON:
            return pa.array([None if value is None else json.dumps(value) for value in values], pa.string())
        found = pa.array(values, _POSTGRES[code]) if code in _POSTGRES else of_objects(list(values))
    except (TypeError, ValueError, OverflowError) as error:
        raise QueryError(f"the values of {name!r} have no one type ({error}); cast it in the query") from None
    return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
