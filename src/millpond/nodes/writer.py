"""A task's tables as Parquet files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

ROW_GROUP_ROWS = 122_880
_LEVELLED = ("zstd", "gzip", "brotli")
_CODECS = (*_LEVELLED, "snappy", "lz4", "uncompressed")


@dataclass(frozen=True)
class ParquetOptions:
    row_group_size: int | None = None
    dictionary_encoding: bool = False
    compression: str | None = "ZSTD"
    compression_level: int | None = 3

    def __post_init__(self) -> None:
        if self.codec not in _CODECS:
            raise ValueError(f"parquet_compression is one of {', '.join(_CODECS)} or None, not {self.compression!r}")

    @property
    def codec(self) -> str:
        name = (self.compression or "none").lower()
        return "uncompressed" if name == "none" else name

    @property
    def level(self) -> int | None:
        return self.compression_level if self.codec in _LEVELLED else None


def write_tables(tables: Iterable["pa.Table"], stem: str, options: ParquetOptions, held_bytes: int) -> None:
    """Files are `stem` and a number. A new one starts where the schema changes, as when a column was all NULL."""
    import pyarrow.parquet as pq

    writer, count, rows = None, 0, options.row_group_size or ROW_GROUP_ROWS
    codec = "none" if options.codec == "uncompressed" else options.codec
    os.makedirs(os.path.dirname(stem), exist_ok=True)
    try:
        for table in _gathered(tables, rows, held_bytes):
            if writer is None or not table.schema.equals(writer.schema):
                if writer:
                    writer.close()
                settings = {"compression_level": options.level, "use_dictionary": options.dictionary_encoding}
                writer, count = (
                    pq.ParquetWriter(f"{stem}-{count}.parquet", table.schema, compression=codec, **settings),
                    count + 1,
                )
            writer.write_table(table, rows)
            del table
    finally:
        if writer:
            writer.close()


def _gathered(tables: Iterable["pa.Table"], rows: int, size: int) -> Iterator["pa.Table"]:
    """Small tables joined into row groups. One without rows is kept only if there is no other, for its columns."""
    import pyarrow as pa

    held: list[pa.Table] = []
    held_rows, held_bytes, empty = 0, 0, None
    has_rows = False
    for table in tables:
        if not table.num_rows:
            empty = table if table.num_columns else empty
            continue
        if held and not table.schema.equals(held[0].schema):
            yield pa.concat_tables(held)
            held, held_rows, held_bytes = [], 0, 0
        held.append(table.replace_schema_metadata())
        has_rows, held_rows, held_bytes = True, held_rows + table.num_rows, held_bytes + table.nbytes
        del table
        if held_rows >= rows or held_bytes >= size:
            yield pa.concat_tables(held)
            held, held_rows, held_bytes = [], 0, 0
    if held:
        yield pa.concat_tables(held)
    elif empty is not None and not has_rows:
        yield empty.replace_schema_metadata()
