"""Writing rows that are too wide for DuckDB: it writes each band of columns by itself, and those are joined."""

import contextlib
import os
from collections.abc import Callable
from typing import BinaryIO

import _duckdb
import pyarrow as pa

from millpond.executor.duckdb_hooks import submit
from millpond.sqltext import literal
from millpond.storage.formats.stitching import csv_records, json_records, side_by_side
from millpond.storage.parquet.stitching import StitchedParquet
from millpond.tasks import Bands, Stream

#: Makes a query's inputs known to the connection while it is entered.
Attach = Callable[[Stream], contextlib.AbstractContextManager[None]]


def write_file(connection: _duckdb.DuckDBPyConnection, bands: Bands, attach: Attach, scratch: str, path: str) -> None:
    def copy(query: Stream, name: str = "band") -> str:
        with attach(query):
            target = os.path.join(scratch, name)
            connection.execute(f"COPY ({query.sql}) TO {literal(target)} ({bands.options})").fetchall()
        return target

    with open(path, "wb") as file, contextlib.ExitStack() as files:
        if bands.format == "parquet":
            return _write_parquet(bands, copy, file)
        parts = [files.enter_context(open(copy(q, f"band{n}"), "rb")) for n, q in enumerate(bands.queries)]
        records = csv_records(parts, bands.delimiter.encode()) if bands.format == "csv" else json_records(parts)
        target = files.enter_context(pa.CompressedOutputStream(file, bands.compression)) if bands.compression else file
        for record in records:
            target.write(record)


def _write_parquet(bands: Bands, copy: Callable[[Stream], str], file: BinaryIO) -> None:
    stitched = StitchedParquet(file)
    for start in range(0, max(1, bands.rows), bands.group_rows):
        rows = range(bands.rows)[start : start + bands.group_rows]
        for query in bands.queries:
            stitched.add_band(copy(query.within(rows)), len(rows))
        stitched.end_group(len(rows))
    stitched.finish()


def read(connection: _duckdb.DuckDBPyConnection, bands: Bands, attach: Attach, scratch: str) -> pa.RecordBatchReader:
    """The rows as Arrow. Each band waits in a mapped file, which counts against no limit."""
    paths = [os.path.join(scratch, f"band{n}") for n in range(len(bands.queries))]
    for query, path in zip(bands.queries, paths, strict=True):
        with (
            attach(query),
            submit(connection, query.sql, None, query.batch_rows) as reader,
            pa.ipc.new_stream(path, reader.schema) as writer,
        ):
            for batch in reader:
                writer.write_batch(batch)
    readers = [pa.ipc.open_stream(pa.memory_map(path)) for path in paths]
    schema = pa.schema([field for reader in readers for field in reader.schema])
    return pa.RecordBatchReader.from_batches(schema, side_by_side(readers, schema, bands.group_rows))
