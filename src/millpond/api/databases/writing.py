"""A frame's rows into a table of another database, batch by batch, in one transaction."""

import datetime
import json
import sys
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from millpond.api.databases.connections import DatabaseLink, linked, reporting
from millpond.api.frames import results
from millpond.api.frames.value import FrameValue
from millpond.datatype import VARCHAR, DataType
from millpond.errors import QueryError
from millpond.plan.duck.tokens import tokens
from millpond.sqltext import identifier, literal
from millpond.storage.publishing.publish import Mode
from millpond.storage.tables.values import storable

_ROWS_AT_ONCE = 5000
_STANDARD = {"TINYINT": "SMALLINT", "FLOAT": "REAL", "DOUBLE": "DOUBLE PRECISION", "VARCHAR": "TEXT"}
_MARKS = {"qmark": "?", "format": "%s", "pyformat": "%s", "numeric": ":{}", "named": ":{}"}
_COLUMN_TYPES = "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute WHERE attrelid = {}::regclass"


def write(frame: FrameValue, table: str, connection: Any, mode: Mode) -> int:
    path, (frame, types) = _path(table), _portable(frame)
    with reporting(f"write to the table {table}"), linked(connection) as link, link.transaction():
        name = ".".join(map(link.quoted, path))
        if (exists := _exists(link, name)) and mode is Mode.CREATE:
            raise QueryError(f"cannot write to the table {table}: it exists; pass append=True or overwrite=True")
        if not exists:
            columns = (f"{link.quoted(c)} {_spelled(link, each)}" for c, each in zip(frame.columns, types, strict=True))
            link.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        elif mode is Mode.OVERWRITE:
            link.execute(f"DELETE FROM {name}")  # which keeps its indexes and grants, and can be rolled back
        rows = _Rows(frame)
        try:
            _ingest(link, path, name, rows, types) if link.is_adbc else _insert(link, name, rows)
        except Exception as error:
            raise rows.error or error from None
        finally:
            rows.reader.close()
        return rows.count


class _Rows:
    """A driver hides the error of a stream that it reads, so that is kept here."""

    def __init__(self, frame: FrameValue) -> None:
        self.reader, self.count = results.batch_reader(frame), 0
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self.reader:
                self.count += batch.num_rows
                yield batch
        except Exception as error:
            self.error = error
            raise


def _path(table: str) -> list[str]:
    """`name` or `schema.name`, each as it is spelled; a part with a dot of its own goes in double quotes."""
    parts = [word.value for word in tokens(table)[::2]] if '"' in table else table.split(".")
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise QueryError(f"{table!r} is not the name of a table")
    return parts


def _portable(frame: FrameValue) -> tuple[FrameValue, list[DataType]]:
    """With only the types that most databases have. A struct or a map becomes JSON text."""
    items, types = [], []
    for name, type_name in frame.schema:
        value, given = identifier(name), DataType.parse(type_name)
        if given.holds("STRUCT", "MAP", "UNION", "VARIANT"):
            value, given = f"to_json({value})", VARCHAR
        types.append(kind := given if given.kind == "UUID" else storable(name, given, lambda each: each, "SQL"))
        items.append(f"{(VARCHAR if kind.kind == 'UUID' else kind).cast(value)} AS {identifier(name)}")
    return frame.derive(f"SELECT {', '.join(items)} FROM {frame.name}"), types


def _spelled(link: DatabaseLink, data_type: DataType) -> str:
    if data_type.is_list:
        return f"{_spelled(link, data_type.children[0])}[]" if link.is_postgres or link.driver == "duckdb" else "TEXT"
    own = {"BLOB": "BYTEA"} if link.is_postgres else {} if link.driver == "duckdb" else {"UUID": "TEXT"}
    if link.is_mysql:
        own |= {"TIMESTAMP": "DATETIME(6)", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP(6)", "BLOB": "LONGBLOB"}
    return (_STANDARD | own).get(data_type.kind, data_type.name)


def _exists(link: DatabaseLink, name: str) -> bool:
    if link.is_postgres:  # where an error would end the transaction
        return bool(link.rows(f"SELECT to_regclass({literal(name)}) IS NOT NULL")[0][0])
    if link.driver == "duckdb":  # as it would here
        *schemas, own = (literal(word.value.lower()) for word in tokens(name)[::2])
        within = f"lower(table_schema) = {schemas[-1] if schemas else 'current_schema()'}"
        return bool(link.rows(f"FROM information_schema.tables WHERE lower(table_name) = {own} AND {within}"))
    try:
        link.rows(f"SELECT 1 FROM {name} WHERE 1 = 0")
    except Exception:  # if it is for another cause, so is making the table
        return False
    return True


def _ingest(link: DatabaseLink, path: Sequence[str], name: str, rows: _Rows, types: Sequence[DataType]) -> None:
    stream, columns = pa.RecordBatchReader.from_batches(rows.reader.schema, rows), rows.reader.schema.names
    within = dict(zip(("db_schema_name", "catalog_name"), reversed(path[:-1]), strict=False))
    with link.cursor() as cursor:
        wanted = _other_types(link, name, columns, types) if link.is_postgres else None
        if wanted is None:
            cursor.adbc_ingest(path[-1], stream, mode="append", **within)
            return
        cursor.adbc_ingest(draft := f"millpond_{uuid.uuid4().hex}", stream, temporary=True)
    values = ", ".join(f"CAST({identifier(column)} AS {kind})" for column, kind in zip(columns, wanted, strict=True))
    link.execute(f"INSERT INTO {name} ({', '.join(map(identifier, columns))}) SELECT {values} FROM pg_temp.{draft}")
    link.execute(f"DROP TABLE pg_temp.{draft}")


def _other_types(link: DatabaseLink, name: str, columns: Sequence[str], types: Sequence[DataType]) -> list[str] | None:
    """Those of the table's columns, unless the rows have just these. PostgreSQL takes ADBC's bytes for its own type."""
    own = {row[0]: row[1] for row in link.rows(_COLUMN_TYPES.format(literal(name)))}
    if lacking := [column for column in columns if column not in own]:
        raise QueryError(f"cannot write to the table {name}: it has no column {lacking[0]!r}")
    spellings = (_spelled(link, VARCHAR if each.kind == "UUID" else each) for each in types)
    (given,) = link.rows(f"SELECT {', '.join(f'format_type({literal(s)}::regtype, NULL)' for s in spellings)}")
    wanted = [own[column] for column in columns]
    is_same = [kind.replace("character varying", "text") for kind in wanted] == list(given)
    return None if is_same else [{"character": "bpchar", "bit": "varbit"}.get(kind, kind) for kind in wanted]


def _insert(link: DatabaseLink, name: str, rows: _Rows) -> None:
    names = rows.reader.schema.names
    target = f"{name} ({', '.join(map(link.quoted, names))})"
    with link.cursor() as cursor:
        if link.driver == "duckdb":
            cursor.register(view := "millpond_rows", pa.RecordBatchReader.from_batches(rows.reader.schema, rows))
            cursor.execute(f"INSERT INTO {target} FROM {view}")
            cursor.unregister(view)
        elif link.driver == "psycopg":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in (row for some in _tuples(link, rows) for row in some):
                    copy.write_row(row)
        else:
            mark = _MARKS[getattr(sys.modules.get(link.driver), "paramstyle", "qmark")]
            marks = ", ".join(mark.format(number + 1) for number in range(len(names)))
            for some in _tuples(link, rows):
                cursor.executemany(
                    f"INSERT INTO {target.replace('%', '%%') if '%' in mark else target} VALUES ({marks})", some
                )


def _tuples(link: DatabaseLink, rows: _Rows) -> Iterator[list[tuple[Any, ...]]]:
    def plain(value: object) -> object:
        if isinstance(value, list) and not link.is_postgres:
            return json.dumps(value, default=str)
        is_foreign = link.is_sqlite and isinstance(value, Decimal | datetime.date | datetime.time)
        return str(value) if is_foreign else value

    for batch in rows:
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
            columns = (values.to_pylist() for values in batch.slice(start, _ROWS_AT_ONCE).columns)
            yield list(zip(*(map(plain, values) for values in columns), strict=True))
