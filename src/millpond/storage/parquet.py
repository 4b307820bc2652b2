"""Reading Parquet that DuckDB cannot: row groups larger than the limit, and values too wide for 2,048 at a time."""

import os
import uuid
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from millpond.errors import QueryError
from millpond.sizes import MiB
from millpond.storage.fetching import UrlFile
from millpond.storage.remote import is_url
from millpond.tasks import Cause, Failure, ParquetInput, TaskError

_BATCH_BYTES = 4 * MiB


def parquet_schema(source: ParquetInput) -> pa.Schema:
    with _open(source.path) as file:
        return pa.schema([file.schema_arrow.field(name) for name in source.columns])


def read_parquet(source: ParquetInput, folder: str, disk: int, most_rows: int | None) -> Iterator[pa.RecordBatch]:
    with _open(source.path) as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    first = 0
    for number, group in enumerate(groups):
        position, first = first, first + group.num_rows
        if position < source.rows.stop and source.rows.start < first:
            for batch in _row_group(source, number, _batch_rows(group, source.columns, most_rows), folder, disk):
                start, stop = max(0, source.rows.start - position), source.rows.stop - position
                if start < min(stop, batch.num_rows):
                    yield batch.slice(start, stop - start)
                position += batch.num_rows


def _row_group(source: ParquetInput, group: int, rows: int, folder: str, disk: int) -> Iterator[pa.RecordBatch]:
    """A reader holds a page of each column, and pages reach 100 MB; so columns take turns and meet on disk."""
    schema = parquet_schema(source)
    *early, last = source.columns
    readers = []
    for name in early:
        path = os.path.join(folder, uuid.uuid4().hex)
        with pa.ipc.new_stream(path, pa.schema([schema.field(name)])) as writer:
            for batch in _column(source.path, group, name, rows):
                writer.write_batch(batch)
                disk -= batch.nbytes
                if disk < 0:
                    raise TaskError(Failure(Cause.DISK, "unpacking a row group passed the disk budget"))
        readers.append(pa.ipc.open_stream(pa.memory_map(path)))
        os.unlink(path)
    for batches in zip(*readers, _column(source.path, group, last, rows), strict=True):
        yield pa.RecordBatch.from_arrays([batch.column(0) for batch in batches], schema=schema)


def _batch_rows(group: pq.RowGroupMetaData, names: tuple[str, ...], most_rows: int | None) -> int:
    chunks = map(group.column, range(group.num_columns))
    size = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema.startswith(names))
    return int(max(1, min(most_rows or 65_536, _BATCH_BYTES * group.num_rows // max(1, size))))


def _column(path: str, group: int, name: str, rows: int) -> Iterator[pa.RecordBatch]:
    try:
        with _open(path) as file:
            yield from file.iter_batches(rows, row_groups=[group], columns=[name], use_threads=False)
    except (pa.ArrowInvalid, OSError) as error:
        raise QueryError(f"cannot read {path}: {error}") from None


def _open(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(UrlFile(path) if is_url(path) else path, buffer_size=MiB, pre_buffer=False)
