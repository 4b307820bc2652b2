"""Copying Parquet that DuckDB cannot read in the limit into small row groups, which it can.

DuckDB holds a whole row group, and gives 2,048 rows at a time however wide they are, but never rows of two row groups.
The copy has the file's own schema and physical values, so DuckDB alone says what they mean. Leaves are copied in turn,
since a reader holds a page of each, and pages reach 100 MB.
"""

import itertools
import os
import shutil
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field

import pyarrow as pa

from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.storage.parquet import thrift
from millpond.storage.parquet.format import (
    MAGIC,
    FileMetaData,
    RowGroup,
    SchemaElement,
    SchemaField,
    fields_of,
    footer_bytes,
    read_footer,
)
from millpond.storage.parquet.leaves import LeafChunk, encoded, row_group
from millpond.storage.parquet.thrift import I32, I64, STRUCT, Value, integer, listed
from millpond.storage.stores.fetching import UrlFile, open_input
from millpond.storage.stores.remote import is_url
from millpond.tasks import Cause, Failure, RepackedInput, TaskError

_MOST_ROWS = 122_880
# Rows in a batch of a leaf whose size is not known until it has been decoded.
_CAUTIOUS_ROWS = 256
# DuckDB holds a file's footer, at about a kilobyte for each chunk. Beyond this many, the copy goes on in a new file.
_MOST_CHUNKS = 8192
_CARRIED = (FileMetaData.VERSION, FileMetaData.KEY_VALUE_METADATA, FileMetaData.CREATED_BY)
_NO_DISK = Failure(Cause.DISK, "the copy of a large row group passed the disk budget")


class Undecodable(Exception):
    """The file is damaged, or uses a part of the format that pyarrow lacks."""


@dataclass
class _Group:
    """A row group of the copy."""

    path: str
    rows: int
    size: int = 0
    #: Their entries for the footer.
    chunks: bytearray = field(default_factory=bytearray)


def repack(source: RepackedInput, folder: str, disk: int, most_rows: int | None) -> dict[str, int]:
    """Returns the files of the copy, each with the number that its first row has in the original."""
    try:
        with open_input(source.path) as file:
            footer = dict(read_footer(file, file.seek(0, os.SEEK_END)).fields())
        return _Copy(source, footer, folder, disk, most_rows).write()
    except (ValueError, LookupError, RuntimeError, pa.ArrowTypeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the system's complaint, such as a full disk
            raise
        raise Undecodable(error) from None


def linked(path: str, folder: str, disk: int) -> str:
    """A further name for the original, which may also be among the files that give the set its columns."""
    other = os.path.join(folder, "original.parquet")
    if not is_url(path):
        os.symlink(os.path.abspath(path), other)
        return other
    with UrlFile(path) as file, open(other, "wb") as copy:
        if file.size > disk:
            raise TaskError(_NO_DISK)
        shutil.copyfileobj(file, copy, 8 * MiB)
    return other


class _Copy:
    def __init__(
        self, source: RepackedInput, footer: Mapping[int, Value], folder: str, disk: int, most_rows: int | None
    ) -> None:
        self._source, self._footer, self._folder, self._disk, self._most_rows = source, footer, folder, disk, most_rows
        self._fields = _wanted(list(fields_of(footer[FileMetaData.SCHEMA])), source.columns)
        self._leaves = [leaf for wanted in self._fields for leaf in wanted.leaves]
        self._groups: list[_Group] = []

    def write(self) -> dict[str, int]:
        for chunks, rows in self._row_groups():
            sizes = [chunk.size / chunk.rows for chunk in chunks]
            usual = int(max(1, min(_MOST_ROWS, self._source.group_bytes // max(1, sum(sizes)))))
            cautious = min(usual, self._most_rows or _CAUTIOUS_ROWS)
            # After a failure for lack of memory, the mean size of a row is no longer trusted.
            measured = [chunk.hides_size or (chunk.varies and bool(self._most_rows)) for chunk in chunks]
            known = sum(size for size, is_measured in zip(sizes, measured, strict=True) if not is_measured)
            lengths = self._lengths(list(itertools.compress(chunks, measured)), known, rows, cautious)
            groups = [self._new_group(length) for length in lengths]
            for chunk, is_measured in zip(chunks, measured, strict=True):
                self._copy(chunk, self._batches(chunk, rows, cautious if is_measured else usual), groups)
        firsts, position = {}, self._source.rows.start
        for path, run in itertools.groupby(self._groups, lambda group: group.path):
            firsts[path] = position
            position += self._finish(path, list(run))
        return firsts

    def _row_groups(self) -> Iterator[tuple[list[LeafChunk], range]]:
        """The chunks of each that has wanted rows, and which of its rows those are."""
        wanted, first = self._source.rows, 0
        for group in self._footer[FileMetaData.ROW_GROUPS].items():
            facts = dict(group.fields())
            count = int(facts[RowGroup.NUM_ROWS])
            if rows := range(max(0, wanted.start - first), min(count, wanted.stop - first)):
                chunks, path = list(facts[RowGroup.COLUMNS].items()), self._source.path
                yield [LeafChunk(path, self._footer, leaf, chunks[leaf.number], count) for leaf in self._leaves], rows
            if (first := first + count) >= wanted.stop:
                return

    def _batches(self, chunk: LeafChunk, rows: range, length: int) -> Iterator[pa.RecordBatch]:
        """After a failure for lack of memory, it may be a page that did not fit."""
        is_spooled = bool(self._most_rows) and self._source.group_bytes < chunk.spooled_size < self._disk
        self._disk -= chunk.spooled_size * is_spooled
        try:
            yield from chunk.batches(rows, length, self._folder if is_spooled else None)
        finally:
            self._disk += chunk.spooled_size * is_spooled

    def _lengths(self, measured: Sequence[LeafChunk], known: float, rows: range, step: int) -> Iterator[int]:
        """How many rows each new row group gets, where each row has `known` bytes beside those of some chunks."""
        starts = range(rows.start // step * step, rows.stop, step)
        sizes = array("q", [0]) * len(starts)
        for chunk in measured:
            for number, batch in enumerate(self._batches(chunk, rows, step)):
                sizes[number] += batch.nbytes
        first, held = rows.start, 0.0
        for start, size in zip(starts, sizes, strict=True):
            more = size + known * step
            if start > first and (held + more > self._source.group_bytes or start + step - first > _MOST_ROWS):
                yield start - first
                first, held = start, 0
            held += more
        yield rows.stop - first

    def _new_group(self, rows: int) -> _Group:
        number = len(self._groups) // max(1, _MOST_CHUNKS // len(self._leaves))
        if not os.path.exists(path := os.path.join(self._folder, f"{number}.parquet")):
            self._append(path, MAGIC)
        self._groups.append(_Group(path, rows))
        return self._groups[-1]

    def _copy(self, chunk: LeafChunk, batches: Iterator[pa.RecordBatch], groups: Sequence[_Group]) -> None:
        held: list[pa.RecordBatch] = []
        for group in groups:
            count = sum(batch.num_rows for batch in held)
            while count < group.rows:
                held.append(next(batches))
                count += held[-1].num_rows
            rows = pa.Table.from_batches(held)
            pages, entry = encoded(chunk.leaf, rows[: group.rows], os.path.getsize(group.path))
            self._append(group.path, pages)
            group.chunks += entry.data
            group.size += len(pages)
            held = rows[group.rows :].to_batches() if count > group.rows else []
            del rows, pages

    def _finish(self, path: str, groups: Sequence[_Group]) -> int:
        """Returns the file's number of rows."""
        root = dict(next(self._footer[FileMetaData.SCHEMA].items()).fields())
        root[SchemaElement.NUM_CHILDREN] = integer(I32, len(self._fields))
        elements = [thrift.struct(root), *(element for wanted in self._fields for element in wanted.elements)]
        entries = (row_group(thrift.joined(STRUCT, len(self._leaves), g.chunks), g.rows, g.size) for g in groups)
        footer = {number: value for number, value in self._footer.items() if number in _CARRIED}
        footer[FileMetaData.SCHEMA] = listed(STRUCT, elements)
        footer[FileMetaData.NUM_ROWS] = integer(I64, rows := sum(group.rows for group in groups))
        footer[FileMetaData.ROW_GROUPS] = listed(STRUCT, entries)
        self._append(path, footer_bytes(footer))
        return rows

    def _append(self, path: str, data: bytes) -> None:
        self._disk -= len(data)
        if self._disk < 0:
            raise TaskError(_NO_DISK)
        with open(path, "ab") as file:
            file.write(data)


def _wanted(fields: list[SchemaField], columns: Sequence[str] | None) -> list[SchemaField]:
    """DuckDB renames columns that have no name or the same one, by what else the file has; so then all are needed."""
    names = [each.name.lower() for each in fields]
    if columns is None or "" in names or len(set(names)) < len(names):
        return fields
    wanted = set(map(str.lower, columns))
    return [each for each in fields if each.name.lower() in wanted] or fields[:1]
