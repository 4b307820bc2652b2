"""Joining Parquet files that have the same rows and other columns. Pages are copied as they are, and footers merged."""

import os
import shutil
from typing import BinaryIO

from millpond.storage.parquet import thrift
from millpond.storage.parquet.format import (
    MAGIC,
    FileMetaData,
    RowGroup,
    SchemaElement,
    footer_bytes,
    moved,
    read_footer,
)
from millpond.storage.parquet.leaves import row_group
from millpond.storage.parquet.thrift import I32, I64, STRUCT, Value, integer, joined, listed

_COLUMN_ORDERS = 7


class StitchedParquet:
    """Is given each band of a row group in turn, as a file of one row group; or, if there are no rows, of none."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(MAGIC)
        #: Those of the first row group's bands, without their row groups.
        self._footers: list[dict[int, Value]] = []
        self._groups: list[Value] = []
        self._chunks, self._count, self._size = bytearray(), 0, 0
        self._rows = 0

    def add_band(self, path: str, rows: int) -> None:
        shift = self._file.tell() - len(MAGIC)
        with open(path, "rb") as band:
            footer = dict(read_footer(band, os.path.getsize(path)).fields())
            band.seek(-8, os.SEEK_END)
            length = int.from_bytes(band.read(4), "little") + 8
            band.seek(len(MAGIC))
            shutil.copyfileobj(band, self._file)
        self._file.truncate(self._file.seek(-length, os.SEEK_CUR))
        groups = [dict(group.fields()) for group in footer.pop(FileMetaData.ROW_GROUPS).items()]
        if [int(group[RowGroup.NUM_ROWS]) for group in groups] != [rows] * bool(rows):
            raise RuntimeError("the bands of a row group differ in their rows")
        for group in groups:
            self._size += int(group[RowGroup.TOTAL_BYTE_SIZE])
            for chunk in group[RowGroup.COLUMNS].items():
                self._chunks += moved(dict(chunk.fields()), shift).data
                self._count += 1
        if not self._groups:
            self._footers.append({number: Value(value.kind, bytes(value.data)) for number, value in footer.items()})

    def end_group(self, rows: int) -> None:
        if rows:
            self._groups.append(row_group(joined(STRUCT, self._count, self._chunks), rows, self._size))
        self._chunks, self._count, self._size, self._rows = bytearray(), 0, 0, self._rows + rows

    def finish(self) -> None:
        schemas = [list(footer[FileMetaData.SCHEMA].items()) for footer in self._footers]
        roots = [dict(schema[0].fields()) for schema in schemas]
        columns = integer(I32, sum(int(root[SchemaElement.NUM_CHILDREN]) for root in roots))
        root = thrift.struct(roots[0] | {SchemaElement.NUM_CHILDREN: columns})
        footer = dict(self._footers[0])
        footer[FileMetaData.SCHEMA] = listed(STRUCT, [root, *(each for schema in schemas for each in schema[1:])])
        footer[FileMetaData.NUM_ROWS] = integer(I64, self._rows)
        footer[FileMetaData.ROW_GROUPS] = listed(STRUCT, self._groups)
        if _COLUMN_ORDERS in footer:
            footer[_COLUMN_ORDERS] = listed(STRUCT, (o for each in self._footers for o in each[_COLUMN_ORDERS].items()))
        self._file.write(footer_bytes(footer))
