"""Feeding Arrow data to DuckDB: shards and IPC files."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from millpond.executor.duckdb_hooks import arrow_scan_source
from millpond.sizes import MiB
from millpond.storage.formats.ipc import ipc_schema, read_ipc
from millpond.storage.formats.stitching import side_by_side
from millpond.storage.intermediate.shards import ShardReader, coalesce
from millpond.tasks import BandsInput, Grant, IpcInput, Segment, ShardInput

# DuckDB hands a whole batch to one thread. Small blocks are joined, and huge ones cut, to keep all threads fed.
_SMALLEST_BATCH_BYTES = MiB // 4
_MOST_ROWS = 122_880
# Batches of bands are joined in this many rows, since with thousands of columns each batch costs milliseconds.
_JOINED_ROWS = 256


class ArrowSource(arrow_scan_source()):  # type: ignore[misc]
    """A stream that can be read again, knows its length, and remembers why it failed; DuckDB keeps only the text."""

    schema_is_stable = True

    def __init__(
        self, schema: pa.Schema, read: Callable[[], Iterator[pa.RecordBatch]], count: int | None, most_rows: int | None
    ) -> None:
        super().__init__(None)
        self._schema, self._read, self._count, self._most_rows = schema, read, count, most_rows or _MOST_ROWS
        self.error: Exception | None = None
        #: What reading has cost so far.
        self.seconds, self.size = 0.0, 0

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def rows(self) -> int | None:
        return self._count

    def stream(self, columns: Sequence[int] | None, filters: Sequence[object]) -> tuple[object, bool]:
        return self.__arrow_c_stream__(), False

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            began = time.perf_counter()
            for batch in self._read():
                self.seconds += time.perf_counter() - began
                self.size += batch.get_total_buffer_size()
                for start in range(0, batch.num_rows, self._most_rows):
                    yield batch.slice(start, self._most_rows)
                del batch
                began = time.perf_counter()
        except Exception as error:
            self.error = error
            raise


def arrow_source(source: ShardInput | BandsInput | IpcInput, grant: Grant, most_rows: int | None) -> ArrowSource:
    match source:
        case IpcInput():
            return ArrowSource(ipc_schema(source), lambda: read_ipc(source), None, most_rows)
        case ShardInput():
            schema, count = _schema(source, grant), _count(source)
            return ArrowSource(schema, lambda: coalesce(_rows(source, grant), _SMALLEST_BATCH_BYTES), count, most_rows)
        case BandsInput(bands):
            schema, rows = pa.unify_schemas([_schema(band, grant) for band in bands]), most_rows or _JOINED_ROWS
            return ArrowSource(
                schema, lambda: side_by_side((_rows(b, grant) for b in bands), schema, rows), _count(bands[0]), rows
            )


def _count(source: ShardInput) -> int:
    return sum(segment.stop - segment.start for segment in source.segments)


def _schema(source: ShardInput, grant: Grant) -> pa.Schema:
    with contextlib.closing(_open(source.segments[0].shard, grant)) as shard:
        schema = pa.schema([shard.schema.field(index).with_name(name) for index, name in source.columns])
    return schema.append(pa.field(source.position, pa.int64())) if source.position else schema


def _rows(source: ShardInput, grant: Grant) -> Iterator[pa.RecordBatch]:
    indexes, names = map(list, zip(*source.columns, strict=True))
    names += [source.position] if source.position else []

    def blocks(segment: Segment) -> Iterator[pa.RecordBatch]:
        with contextlib.closing(_open(segment.shard, grant)) as shard:
            for position, batch in shard.read(segment):
                batch = batch.select(indexes)
                if source.position:
                    batch = batch.append_column(source.position, pa.arange(position, position + batch.num_rows))
                yield batch

    for segment in source.segments:  # renaming is dear, so small blocks are joined first
        yield from (batch.rename_columns(names) for batch in coalesce(blocks(segment), _SMALLEST_BATCH_BYTES))


def _open(number: int, grant: Grant) -> ShardReader:
    return ShardReader(number, grant.locations[number], grant.token)
