"""Putting Parquet files one after another in one. Pages are copied as they are, and footers merged."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from millpond.storage.parquet import thrift
from millpond.storage.parquet.format import MAGIC, FileMetaData, RowGroup, footer_bytes, moved, read_footer
from millpond.storage.parquet.thrift import I64, STRUCT, Value, integer, listed

# Of a row group: these say where it is in its old file.
_FILE_OFFSET, _ORDINAL = 5, 7


def are_alike(paths: Sequence[Path]) -> bool:
    """Files of one query differ only if they have variants or geometry, whose layout follows from the values."""
    kinds = FileMetaData.SCHEMA, FileMetaData.KEY_VALUE_METADATA
    return len({tuple(bytes(v.data) for n, v in _footer(path).fields() if n in kinds) for path in paths}) == 1


def concatenate(paths: Sequence[Path]) -> None:
    """The first takes the rows of all, and each other is deleted once it is in there."""
    groups, rows = list[Value](), 0
    with paths[0].open("r+b") as whole:
        for path in paths:
            footer, shift = _footer(path), 0
            if path is paths[0]:
                whole.seek(0, os.SEEK_END)
            else:
                shift = whole.tell() - len(MAGIC)
                with path.open("rb") as part:
                    part.seek(len(MAGIC))
                    shutil.copyfileobj(part, whole, 1 << 20)
                path.unlink()
            whole.truncate(whole.seek(-len(footer.data) - 8, os.SEEK_CUR))
            fields = dict(footer.fields())
            groups += (_moved_group(group, shift) for group in fields[FileMetaData.ROW_GROUPS].items())
            rows += int(fields[FileMetaData.NUM_ROWS])
        fields |= {FileMetaData.NUM_ROWS: integer(I64, rows), FileMetaData.ROW_GROUPS: listed(STRUCT, groups)}
        whole.write(footer_bytes(fields))


def _footer(path: Path) -> Value:
    with path.open("rb") as file:
        return read_footer(file, path.stat().st_size)


def _moved_group(group: Value, shift: int) -> Value:
    fields = {number: value for number, value in group.fields() if number not in (_FILE_OFFSET, _ORDINAL)}
    chunks = (moved(dict(chunk.fields()), shift) for chunk in fields[RowGroup.COLUMNS].items())
    return thrift.struct(fields | {RowGroup.COLUMNS: listed(STRUCT, chunks)})
