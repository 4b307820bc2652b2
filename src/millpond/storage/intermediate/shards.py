"""Shards: the rows that one task stored, grouped into buckets.

One file holds Arrow IPC record batches, then the schema, then an index of them, then a trailer that locates the
index. Every part has a checksum, so that damaged data is an error and never an empty result. A job's folder keeps
shards, so a change of this layout needs a new version of the journal.

The index of a large shuffle has millions of entries, of which each reader wants a few. So in a shard that is not kept,
each bucket's entries are a block of their own, a page, and the index lists the pages.
"""

import contextlib
import itertools
import os
import shutil
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest as checksum

from millpond.sizes import MiB
from millpond.storage.intermediate.shard_files import open_shard
from millpond.storage.stores import remote
from millpond.tasks import Cause, Failure, Grant, Result, Segment, TaskError

# A block's bucket, rows, offset, size in the file, size unpacked if it is compressed, and checksum.
_ENTRY = struct.Struct("<qqqqqQ")
_Entry = tuple[int, ...]
# In place of the size unpacked.
_PAGE = -1
_TRAILER = struct.Struct("<qqQ")
# A row's position is its shard's ordinal followed by this many bits of its place in the file.
_POSITION_BITS = 36
# Sorting into buckets takes this much for each row, which is as much again as a narrow one has.
_ORDER_BYTES = 10
# Data that does not shrink to this share is left plain, and tried again only after this many blocks.
_WORTH_COMPRESSING, _RETRY_BLOCKS = 0.85, 31
# A damaged trailer must not ask for more memory than a true one could.
_LIKELY_FOOTER_BYTES, _LARGEST_FOOTER_BYTES = MiB // 16, 256 * MiB


class _Spillable:
    """A file that starts in the worker's memory and moves to disk when it outgrows its room."""

    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._in_memory = grant.shard_memory is not None
        self.file: BinaryIO = open(grant.shard_memory or grant.shard_path, "w+b")  # noqa: SIM115
        self.size = 0

    def write(self, data: bytearray | pa.Buffer) -> None:
        self.size += len(data)
        if self._in_memory and self.size > self._grant.shard_room:
            with self.file as memory:
                self.file, self._in_memory = open(self._grant.shard_path, "w+b"), False  # noqa: SIM115
                memory.seek(0)
                shutil.copyfileobj(memory, self.file)
        if not self._in_memory and self.size > self._grant.disk:
            raise TaskError(Failure(Cause.DISK, "intermediate data passed the disk budget"))
        self.file.write(data)


def write_shard(reader: pa.RecordBatchReader, buckets: int, grant: Grant, buffer_bytes: int) -> Result:
    """Store a stream. With several buckets its last column routes the rows, and their order within each is kept."""
    if remote.is_url(grant.shard_path):
        return _write_to_store(reader, buckets, grant, buffer_bytes)
    schema = reader.schema.remove(len(reader.schema) - 1) if buckets > 1 else reader.schema
    blocks = _grouped(reader, buffer_bytes) if buckets > 1 else ((0, batch) for batch in reader)
    pages, rows, column_bytes = [bytearray() for _ in range(buckets)], [0] * buckets, [0] * len(schema)
    target, plain_bytes, compresses, numbers = _Spillable(grant), 0, True, itertools.count()
    try:
        for bucket, batch in blocks:
            number = next(numbers)  # `enumerate` would hold on to the batch
            data = batch.serialize()
            plain_bytes, unpacked = plain_bytes + len(data), 0
            if target.size > grant.plain_bytes and (compresses or number % _RETRY_BLOCKS == 0):
                packed = pa.compress(data, "lz4")
                if compresses := len(packed) < len(data) * _WORTH_COMPRESSING:
                    data, unpacked = packed, len(data)
            pages[bucket] += _ENTRY.pack(bucket, batch.num_rows, target.size, len(data), unpacked, checksum(data))
            target.write(data)
            rows[bucket] += batch.num_rows
            if number < 64 or number % 16 == 0:  # the columns' shares of the total need only a sample
                column_bytes = [old + new.nbytes for old, new in zip(column_bytes, batch.columns, strict=True)]
            del batch  # it would keep its whole buffer while the next is gathered
        factor = plain_bytes / max(1, sum(column_bytes))
        if buckets > 1 and not grant.is_shard_kept and sum(map(len, pages)) > _LIKELY_FOOTER_BYTES:
            for bucket, page in enumerate(pages):
                pages[bucket] = bytearray(
                    _ENTRY.pack(bucket, rows[bucket], target.size, len(page), _PAGE, checksum(page))
                )
                target.write(page)
        target.write(_footer(schema.serialize().to_pybytes(), b"".join(pages)))
    finally:
        target.file.close()
    sizes = tuple(int(size * factor) for size in column_bytes)
    return Result(row_count=sum(rows), bucket_rows=tuple(rows), column_bytes=sizes, stored_bytes=target.size)


def _write_to_store(reader: pa.RecordBatchReader, buckets: int, grant: Grant, buffer_bytes: int) -> Result:
    written, ordered = (os.path.join(grant.folder, name) for name in ("shard", "shard-by-bucket"))
    result = write_shard(reader, buckets, replace(grant, shard_path=written, is_shard_kept=True), buffer_bytes)
    if buckets > 1:
        with contextlib.closing(ShardReader(0, written)) as shard:
            shard.copy_by_bucket(ordered)
    remote.upload(ordered if buckets > 1 else written, grant.shard_path)
    return result


def _grouped(batches: Iterable[pa.RecordBatch], buffer_bytes: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    for held in _gathered(batches, buffer_bytes, _ORDER_BYTES):
        yield from _by_bucket(held)


def _by_bucket(held: list[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A table joins and sorts one column at a time, so the rows are held only twice."""
    table, last = pa.Table.from_batches(held), held[0].num_columns - 1
    held.clear()
    routes = table.column(last).combine_chunks()
    order = pc.array_sort_indices(routes)
    runs = pc.run_end_encode(routes.take(order))
    batches, start = table.remove_column(last).take(order).combine_chunks().to_batches(), 0
    del table
    for bucket, stop in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
        yield bucket, batches[0].slice(start, stop - start)
        start = stop


def coalesce(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Join neighbouring batches into ones of about `size` bytes."""

    def joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
        batch = held[0] if len(held) == 1 else pa.concat_batches(held)
        held.clear()
        return batch

    return map(joined, _gathered(batches, size, 0))


def _gathered(batches: Iterable[pa.RecordBatch], size: int, row_bytes: int) -> Iterator[list[pa.RecordBatch]]:
    """Runs of about `size` bytes, of which each row counts `row_bytes` more. The consumer is to empty each list."""
    held: list[pa.RecordBatch] = []
    total = 0
    for batch in batches:
        held.append(batch)
        total += batch.get_total_buffer_size() + batch.num_rows * row_bytes
        del batch
        if total >= size:
            total = 0
            yield held
    if held:
        yield held


class ShardReader:
    """An open shard."""

    def __init__(self, number: int, location: str, token: str = "") -> None:
        self._number = number
        with self._reading():
            self._file = open_shard(location, token)
            self._header, self._index = self._footer()
        self.schema = pa.ipc.read_schema(pa.py_buffer(self._header))

    def close(self) -> None:
        self._file.close()

    def read(self, segment: Segment) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The segment's batches, each with the position of its first row."""
        seen, wanted, ranges = 0, [], []
        for (_, rows, offset, size, unpacked, expected), end in self._entries(segment.buckets):
            start, stop = max(segment.start - seen, 0), min(segment.stop - seen, rows)
            if start < stop:
                position = (segment.ordinal << _POSITION_BITS) + end - rows + start
                wanted.append((position, range(start, stop), unpacked, expected))
                ranges.append((offset, size))
            seen += rows
        if seen < segment.stop:
            raise self._lost("lacks rows")
        with self._reading():
            for (first, part, unpacked, expected), data in zip(wanted, self._file.blocks(ranges), strict=True):
                self._verify(data, expected)
                batch = pa.ipc.read_record_batch(
                    pa.decompress(data, unpacked, "lz4") if unpacked else data, self.schema
                )
                yield first, batch if len(part) == batch.num_rows else batch.slice(part.start, len(part))

    def _verify(self, data: pa.Buffer, expected: int) -> None:
        if checksum(data) != expected:
            raise self._lost("is damaged")

    def _entries(self, buckets: range) -> Iterator[tuple[_Entry, int]]:
        """That of each of their blocks, and the rows of the file up to its end."""
        pages, ranges = [], []
        for entry, end in self._listed(buckets):
            _, rows, offset, size, unpacked, expected = entry
            if unpacked != _PAGE:
                yield entry, end
            elif rows:
                pages.append((end - rows, expected))
                ranges.append((offset, size))
        with self._reading():
            for (reached, expected), data in zip(pages, self._file.blocks(ranges), strict=True):
                self._verify(data, expected)
                for entry in _ENTRY.iter_unpack(data):
                    reached += entry[1]
                    yield entry, reached

    def _listed(self, buckets: range) -> Iterator[tuple[_Entry, int]]:
        """The same for what the index itself lists, which may be millions of blocks."""
        count, step = len(self._index) // 8, _ENTRY.size // 8
        values = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(self._index)])
        bucket, rows = (values.take(pa.arange(field, count, step)) for field in (0, 1))
        numbers = pc.indices_nonzero(pc.is_in(bucket, pa.arange(buckets.start, buckets.stop)))
        entries = (_ENTRY.unpack_from(self._index, number * _ENTRY.size) for number in numbers.to_pylist())
        return zip(entries, pc.cumulative_sum(rows).take(numbers).to_pylist(), strict=True)

    def copy_by_bucket(self, path: str) -> None:
        """Lay each bucket's blocks side by side, so that one request reads them. The index keeps its order."""
        entries = [list(entry) for entry in _ENTRY.iter_unpack(self._index)]
        ordered = sorted(entries, key=lambda entry: entry[0])
        with open(path, "wb") as file:
            for entry, data in zip(ordered, self._file.blocks([(e[2], e[3]) for e in ordered]), strict=True):
                entry[2] = file.tell()
                file.write(data)
            file.write(_footer(self._header, b"".join(_ENTRY.pack(*entry) for entry in entries)))

    def _footer(self) -> tuple[bytes, bytes]:
        tail = self._file.tail(_LIKELY_FOOTER_BYTES)
        if len(tail) < _TRAILER.size:
            raise EOFError
        header, index, expected = _TRAILER.unpack(tail[-_TRAILER.size :])
        if not 0 < (size := header + index + _TRAILER.size) < _LARGEST_FOOTER_BYTES:
            raise EOFError
        footer = memoryview(tail if size <= len(tail) else self._file.tail(size))[-size : -_TRAILER.size]
        if checksum(footer) != expected:
            raise EOFError
        return bytes(footer[:header]), bytes(footer[header:])

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._lost("is gone") from None
        except EOFError:
            raise self._lost("is damaged") from None
        except ConnectionError as error:
            raise self._lost(f"is out of reach: {error}", is_unreachable=True) from None

    def _lost(self, how: str, *, is_unreachable: bool = False) -> TaskError:
        return TaskError(Failure(Cause.LOST, f"intermediate data {how}", self._number, is_unreachable=is_unreachable))


def _footer(header: bytes, index: bytes | bytearray) -> bytearray:
    footer = bytearray(header) + index
    footer += _TRAILER.pack(len(header), len(index), checksum(footer))
    return footer
