"""Giving DuckDB a copy, in small row groups, of Parquet that it cannot read in the limit."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator

import _duckdb

from millpond.errors import QueryError
from millpond.executor.ceiling import trim_heap
from millpond.executor.failures import classify
from millpond.sqltext import identifier, literal, literal_list
from millpond.storage.parquet.repacking import Undecodable, linked, repack
from millpond.tasks import Cause, Grant, RepackedInput


@contextlib.contextmanager
def repacked(
    connection: _duckdb.DuckDBPyConnection, name: str, source: RepackedInput, grant: Grant, most_rows: int | None
) -> Iterator[None]:
    """Call this under the ceiling, since a page of the original may be of any size."""
    with contextlib.ExitStack() as undo:
        os.mkdir(folder := os.path.join(grant.folder, name))
        undo.callback(shutil.rmtree, folder)
        rows, undecodable = range(len(source.rows)), None
        try:
            firsts = repack(source, folder, grant.disk, most_rows)
        except Undecodable as error:
            if classify(error).cause is Cause.MEMORY:  # pyarrow reports some failed allocations as errors of input
                raise
            # Whether it is damaged is for DuckDB to say, which may yet have room for it.
            firsts, rows, undecodable = {linked(source.path, folder, grant.disk): 0}, source.rows, str(error)
        trim_heap()
        members = {
            "start": literal(rows.start),
            "stop": literal(rows.stop),
            "patterns": literal_list(map(glob.escape, firsts)),
            "paths": literal_list(firsts),
            "firsts": f"{list(firsts.values())}::BIGINT[]",
        }
        value = ", ".join(f"{literal(key)}: {items}" for key, items in members.items())
        connection.execute(f"SET VARIABLE {identifier(name)} = {{{value}}}").fetchall()
        undo.callback(lambda: connection.execute(f"RESET VARIABLE {identifier(name)}").fetchall())
        try:
            yield
        except (_duckdb.OutOfMemoryException, MemoryError):
            if undecodable:
                raise QueryError(
                    f"cannot read {source.path} within the memory limit, nor in parts: {undecodable}"
                ) from None
            raise
        except (_duckdb.Error, OSError) as error:  # the user knows only the original
            copy = re.escape(folder) + r"/\w+\.parquet"
            if re.search(copy, str(error)):
                raise type(error)(re.sub(copy, lambda _: source.path, str(error))) from None
            raise
