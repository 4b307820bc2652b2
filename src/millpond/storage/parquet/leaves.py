"""Decoding and encoding the chunks of one Parquet leaf column, with no regard to what its values mean.

pyarrow is shown a footer of that leaf alone, without its logical type, so it converts nothing. The leaf is nested in
plain structs and lists that have the levels of its real path, so what pyarrow writes fits the original schema again.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.storage.parquet import thrift
from millpond.storage.parquet.format import (
    MAGIC,
    Codec,
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    Leaf,
    Physical,
    Repetition,
    RowGroup,
    SchemaElement,
    footer_bytes,
)
from millpond.storage.parquet.pages import DECOMPRESSORS, decompressed
from millpond.storage.parquet.thrift import I32, I64, STRUCT, Value, integer, listed, struct
from millpond.storage.stores.fetching import UrlFile
from millpond.storage.stores.remote import is_url

# Numbers of the format: two encodings and a converted type.
_PLAIN, _RLE, _LIST = 0, 3, 3
# The encodings of byte arrays that hold every byte of every value: PLAIN, DELTA_LENGTH_BYTE_ARRAY, and two for levels.
_SPELLED_OUT = {_PLAIN, 6, _RLE, 4}
_WIDTHS = {Physical.BOOLEAN: 1, Physical.INT32: 4, Physical.FLOAT: 4, Physical.INT96: 12}


@dataclass(frozen=True)
class LeafChunk:
    path: str
    footer: Mapping[int, Value]
    leaf: Leaf
    chunk: Value
    rows: int

    @cached_property
    def _facts(self) -> dict[int, Value]:
        chunk = dict(self.chunk.fields())
        if ColumnChunk.CRYPTO_METADATA in chunk:
            raise ValueError("a column is encrypted")
        return dict(chunk[ColumnChunk.META_DATA].fields())

    @property
    def size(self) -> int:
        """About how many bytes it has when decoded, unless it `hides_size`."""
        width = _WIDTHS.get(self.leaf.physical, max(8, self.leaf.length))
        facts = self._facts
        return max(int(facts[ColumnMetaData.TOTAL_UNCOMPRESSED_SIZE]), int(facts[ColumnMetaData.NUM_VALUES]) * width)

    @property
    def hides_size(self) -> bool:
        """A dictionary, or a shared prefix, holds a long value once for any number of rows."""
        encodings = set(map(int, self._facts[ColumnMetaData.ENCODINGS].items()))
        return self.leaf.physical is Physical.BYTE_ARRAY and not encodings <= _SPELLED_OUT

    @property
    def varies(self) -> bool:
        """Whether one row can be larger than another."""
        return self.leaf.physical is Physical.BYTE_ARRAY or Repetition.REPEATED in self.leaf.steps

    @property
    def spooled_size(self) -> int:
        """How much disk it takes to decompress its pages there."""
        sizes = ColumnMetaData.TOTAL_COMPRESSED_SIZE, ColumnMetaData.TOTAL_UNCOMPRESSED_SIZE
        return sum(int(self._facts[size]) for size in sizes)

    def batches(self, rows: range, length: int, spool: str | None) -> Iterator[pa.RecordBatch]:
        """Holds a batch at a time. It holds a page too, unless it is given a folder to decompress the pages in."""
        position = 0
        with self._spooled(spool) if spool and self._codec in DECOMPRESSORS else self._opened() as file:
            for batch in file.iter_batches(length, use_threads=False):
                start, position = position, position + batch.num_rows
                if position > rows.start:
                    yield batch[max(0, rows.start - start) : rows.stop - start]
                if position >= rows.stop:
                    return
        raise ValueError("a column has fewer rows than its row group")

    @property
    def _codec(self) -> int:
        return int(self._facts[ColumnMetaData.CODEC])

    def _opened(self) -> pq.ParquetFile:
        source = UrlFile(self.path) if is_url(self.path) else self.path
        return pq.ParquetFile(source, metadata=self._bare_footer(self._facts), buffer_size=MiB, pre_buffer=False)

    def _spooled(self, folder: str) -> pq.ParquetFile:
        facts = dict(self._facts)
        # Writers leave zero for an offset that they do not use.
        offsets = facts.pop(ColumnMetaData.DICTIONARY_PAGE_OFFSET, 0), facts[ColumnMetaData.DATA_PAGE_OFFSET]
        start = min(filter(None, map(int, offsets)))
        stored = range(start, start + int(facts[ColumnMetaData.TOTAL_COMPRESSED_SIZE]))
        pages = decompressed(self.path, stored, self._codec, folder)
        facts[ColumnMetaData.CODEC] = integer(I32, Codec.UNCOMPRESSED)
        facts[ColumnMetaData.DATA_PAGE_OFFSET] = integer(I64, len(MAGIC))
        facts[ColumnMetaData.TOTAL_COMPRESSED_SIZE] = integer(I64, len(pages) - len(MAGIC))
        return pq.ParquetFile(pa.BufferReader(pages), metadata=self._bare_footer(facts), pre_buffer=False)

    def _bare_footer(self, facts: Mapping[int, Value]) -> pq.FileMetaData:
        # pyarrow always makes timestamps of INT96, but its pages are also those of 12 plain bytes.
        is_int96 = self.leaf.physical is Physical.INT96
        physical = integer(I32, Physical.FIXED_LEN_BYTE_ARRAY if is_int96 else self.leaf.physical)
        length = integer(I32, 12 if is_int96 else self.leaf.length)
        without_statistics = {number: value for number, value in facts.items() if number <= max(ColumnMetaData)}
        chunk = _chunk(without_statistics | {ColumnMetaData.TYPE: physical})
        footer = {
            **{n: value for n, value in self.footer.items() if n in (FileMetaData.VERSION, FileMetaData.CREATED_BY)},
            FileMetaData.SCHEMA: listed(STRUCT, map(struct, _bare_schema(self.leaf, physical, length))),
            FileMetaData.NUM_ROWS: integer(I64, self.rows),
            FileMetaData.ROW_GROUPS: listed(STRUCT, [row_group(listed(STRUCT, [chunk]), self.rows, 0)]),
        }
        return pq.read_metadata(pa.BufferReader(MAGIC + footer_bytes(footer)))


def encoded(leaf: Leaf, rows: pa.Table, offset: int) -> tuple[pa.Buffer, Value]:
    """The pages for rows that `batches` gave, and their entry in the footer of a file that has them at `offset`."""
    sink = pa.BufferOutputStream()
    written: list[pq.FileMetaData] = []
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False, "compression": "snappy"}
    pq.write_table(rows, sink, row_group_size=rows.num_rows, metadata_collector=written, **options)
    chunk = written[0].row_group(0).column(0)
    facts: dict[int, Value] = {
        ColumnMetaData.TYPE: integer(I32, leaf.physical),
        ColumnMetaData.ENCODINGS: listed(I32, [integer(I32, _PLAIN), integer(I32, _RLE)]),
        ColumnMetaData.PATH_IN_SCHEMA: listed(thrift.BINARY, []),
        ColumnMetaData.CODEC: integer(I32, Codec.SNAPPY),
        ColumnMetaData.NUM_VALUES: integer(I64, chunk.num_values),
        ColumnMetaData.TOTAL_UNCOMPRESSED_SIZE: integer(I64, chunk.total_uncompressed_size),
        ColumnMetaData.TOTAL_COMPRESSED_SIZE: integer(I64, chunk.total_compressed_size),
        ColumnMetaData.DATA_PAGE_OFFSET: integer(I64, offset),
    }
    return sink.getvalue().slice(chunk.data_page_offset, chunk.total_compressed_size), _chunk(facts)


def row_group(chunks: Value, rows: int, size: int) -> Value:
    return struct(
        {RowGroup.COLUMNS: chunks, RowGroup.TOTAL_BYTE_SIZE: integer(I64, size), RowGroup.NUM_ROWS: integer(I64, rows)}
    )


def _chunk(facts: Mapping[int, Value]) -> Value:
    return struct({ColumnChunk.FILE_OFFSET: integer(I64, 0), ColumnChunk.META_DATA: struct(facts)})


def _bare_schema(leaf: Leaf, physical: Value, length: Value) -> Iterator[dict[int, Value]]:
    """An optional step is a nullable struct, or the leaf itself if it is the last. A repeated one is a list."""

    def element(name: str, step: Repetition) -> dict[int, Value]:
        return {SchemaElement.NAME: thrift.text(name), SchemaElement.REPETITION: integer(I32, step)}

    def group(name: str, step: Repetition) -> dict[int, Value]:
        return element(name, step) | {SchemaElement.NUM_CHILDREN: integer(I32, 1)}

    yield group("schema", Repetition.REQUIRED)
    pending = Repetition.REQUIRED
    for step in leaf.steps:
        if step is Repetition.REPEATED:
            yield group("element", pending) | {SchemaElement.CONVERTED_TYPE: integer(I32, _LIST)}
            yield group("list", step)
        elif pending is Repetition.OPTIONAL:
            yield group("element", pending)
        pending = Repetition.OPTIONAL if step is Repetition.OPTIONAL else Repetition.REQUIRED
    yield element("element", pending) | {SchemaElement.TYPE: physical, SchemaElement.TYPE_LENGTH: length}
