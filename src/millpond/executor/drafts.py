"""Filling a table in steps, each of which becomes a row group, and keeping DuckDB from merging those."""

import contextlib
from collections.abc import Callable, Iterator

import _duckdb

from millpond.sqltext import identifier, literal
from millpond.tasks import Draft, Stream

# A comment stays with a table in its file, and so tells later sessions too.
_MARK = literal("Its rows are large, so Millpond keeps its row groups small")
_MARKED = f"""
SELECT DISTINCT database_name FROM system.main.duckdb_tables() JOIN system.main.duckdb_databases() USING (database_name)
WHERE duckdb_tables.comment = {_MARK} AND NOT readonly
"""
_NO_MERGING = "SET max_vacuum_tasks = 0"


@contextlib.contextmanager
def filled(
    connection: _duckdb.DuckDBPyConnection,
    draft: Draft,
    attach: Callable[[Stream], contextlib.AbstractContextManager[None]],
) -> Iterator[None]:
    """Inside it the draft has all rows. If anything fails, it is dropped."""
    step = draft.query.batch_rows
    try:
        connection.execute(f"{_NO_MERGING}; DROP TABLE IF EXISTS {draft.name}").fetchall()
        for start in range(0, draft.rows, step):
            with attach(draft.query.within(range(start, start + step))):
                head = f"INSERT INTO {draft.name}" if start else draft.create
                connection.execute(f"{head}\n{draft.query.sql}").fetchall()
            if not start:
                connection.execute(f"COMMENT ON TABLE {draft.name} IS {_MARK}").fetchall()
            for (database,) in connection.execute(_MARKED).fetchall():
                connection.execute(f"CHECKPOINT {identifier(database)}").fetchall()
        yield
    except BaseException:
        with contextlib.suppress(_duckdb.Error):
            connection.execute(f"DROP TABLE IF EXISTS {draft.name}").fetchall()
        raise


def guard_row_groups(connection: _duckdb.DuckDBPyConnection) -> None:
    """Before a write. Any checkpoint would merge small row groups, and hold their rows all at once to do so."""
    if connection.execute(_MARKED).fetchall():
        connection.execute(_NO_MERGING).fetchall()
