"""The table that a statement changes, as the catalog describes it."""

import itertools
from dataclasses import replace
from typing import Any

from millpond.datatype import DataType
from millpond.engine.session.inspector import SnapshotInspector
from millpond.plan.duck import dialect, syntax
from millpond.plan.duck.tokens import tokens
from millpond.records import dataclass
from millpond.sqltext import identifier, literal

_DESCRIPTION = """
SELECT
    (SELECT list((column_name, data_type, column_default, is_nullable, is_generated, comment) ORDER BY column_index)
        FROM duckdb_columns() WHERE {own}),
    (SELECT list(constraint_column_names ORDER BY constraint_index) FROM duckdb_constraints()
        WHERE {own} AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')),
    (SELECT list((index_name, sql, is_unique, comment) ORDER BY index_oid) FROM duckdb_indexes() WHERE {own}),
    (SELECT list((table_name, referenced_table, constraint_column_names)) FROM duckdb_constraints()
        WHERE {near} AND constraint_type = 'FOREIGN KEY'),
    EXISTS (FROM duckdb_triggers() WHERE {own}),
    sql, comment, estimated_size
FROM duckdb_tables()
WHERE {own} AND database_name IN (SELECT database_name FROM duckdb_databases() WHERE type = 'duckdb')
"""


@dataclass(frozen=True)
class TargetColumn:
    name: str
    type: DataType
    #: As SQL; for a generated column, its expression.
    default: str | None
    is_nullable: bool


@dataclass(frozen=True)
class Target:
    """All that finding the changes needs to know, of any kind of table."""

    #: As SQL.
    name: str
    columns: tuple[TargetColumn, ...]
    generated: tuple[TargetColumn, ...]
    #: The names of both kinds, in the table's order.
    order: tuple[str, ...]
    #: The columns of each unique key; None if one is on an expression.
    keys: tuple[tuple[str, ...], ...] | None
    #: The column that tells its rows apart.
    row_id: str

    def position(self, column: str) -> int:
        return [each.name.lower() for each in self.columns].index(column.lower())


@dataclass(frozen=True)
class DatabaseTable(Target):
    """A table in a DuckDB database."""

    #: Its database, schema and own name.
    path: tuple[str, ...]
    #: The statements that make it anew, empty, when its schema is the current one.
    definition: tuple[str, ...]
    #: The columns that each index reads, those of constraints included.
    indexes: tuple[tuple[str, ...], ...]
    rows: int
    #: Whether a foreign key refers to it, so that it cannot be dropped.
    is_referenced: bool
    has_triggers: bool


def describe(inspector: SnapshotInspector, name: str) -> DatabaseTable | None:
    """The table that a name means in the session; None for a view, or for another system's table."""
    exported = inspector.answer(replace(inspector.job(f"EXPLAIN (SQL) FROM {name}"), tuning=dialect.PLANNING))
    scans = (node for node in syntax.descendants(syntax.parse(exported.rows[0][-1])) if "table_name" in node)
    path = next((tuple(node["qualified_name"]["path"]) for node in scans), ())
    if len(path) != 3 or path[2].lower() != tokens(name)[-1].value.lower():
        return None
    near = f"database_name = {literal(path[0])} AND schema_name = {literal(path[1])}"
    question = _DESCRIPTION.format(near=near, own=f"{near} AND table_name = {literal(path[2])}")
    found = inspector.answer(replace(inspector.job(question), is_generated=True, tuning=dialect.ASKING)).rows
    return _table(path, *found[0]) if len(found) == 1 else None


def _table(path: tuple[str, ...], *facts: Any) -> DatabaseTable:
    listed, constraints, indexes, references = (each or [] for each in facts[:4])
    has_triggers, sql, comment, rows = facts[4:]
    name, schema = ".".join(map(identifier, path)), ".".join(map(identifier, path[:2]))
    columns = [TargetColumn(n, DataType.parse(t), default, is_nullable) for n, t, default, is_nullable, *_ in listed]
    is_generated = [column[4] for column in listed]
    comments = {
        f"TABLE {name}": comment,
        **{f"COLUMN {name}.{identifier(column[0])}": column[5] for column in listed},
        **{f"INDEX {schema}.{identifier(index[0])}": index[3] for index in indexes},
    }
    names = {column.name.lower() for column in columns}
    indexed = [(*_indexed(index[1], names), index[2]) for index in indexes]
    keys = (*map(tuple, constraints), *(read for read, _, is_unique in indexed if is_unique))
    return DatabaseTable(
        name,
        columns=tuple(column for column, skip in zip(columns, is_generated, strict=True) if not skip),
        generated=tuple(itertools.compress(columns, is_generated)),
        order=tuple(column.name for column in columns),
        keys=keys if all(is_plain for _, is_plain, is_unique in indexed if is_unique) else None,
        row_id="rowid",
        path=path,
        definition=(
            sql,
            *(index[1] for index in indexes),
            *(f"COMMENT ON {what} IS {literal(text)};" for what, text in comments.items() if text is not None),
        ),
        indexes=(
            *map(tuple, constraints),
            *(read for read, *_ in indexed),
            *(tuple(key) for owner, _, key in references if owner == path[2]),
        ),
        rows=rows,
        is_referenced=any(referenced.lower() == path[2].lower() for _, referenced, _ in references),
        has_triggers=has_triggers,
    )


def _indexed(definition: str, columns: set[str]) -> tuple[tuple[str, ...], bool]:
    """The columns that an index reads, and whether it is on those themselves."""
    words = [word.value for word in tokens(definition) if word.depth and word.text not in ("(", ")", ",")]
    read = tuple(word for word in words if word.lower() in columns)
    return read, len(read) == len(words)
