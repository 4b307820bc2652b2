"""The parts of Parquet's footers and page headers, by their numbers in the format's `parquet.thrift`."""

import os
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import BinaryIO

from millpond.records import dataclass
from millpond.storage.parquet import thrift
from millpond.storage.parquet.thrift import I64, Value, integer

MAGIC = b"PAR1"
# Enough for most footers, so that one request to a store fetches both the length and the footer.
_TAIL_BYTES = 16 * 1024

Physical = IntEnum("Physical", "BOOLEAN INT32 INT64 INT96 FLOAT DOUBLE BYTE_ARRAY FIXED_LEN_BYTE_ARRAY", start=0)
Repetition = IntEnum("Repetition", "REQUIRED OPTIONAL REPEATED", start=0)
Codec = IntEnum("Codec", "UNCOMPRESSED SNAPPY GZIP LZO BROTLI LZ4 ZSTD LZ4_RAW", start=0)

FileMetaData = IntEnum("FileMetaData", "VERSION SCHEMA NUM_ROWS ROW_GROUPS KEY_VALUE_METADATA CREATED_BY")
SchemaElement = IntEnum("SchemaElement", "TYPE TYPE_LENGTH REPETITION NAME NUM_CHILDREN CONVERTED_TYPE")
RowGroup = IntEnum("RowGroup", "COLUMNS TOTAL_BYTE_SIZE NUM_ROWS")
ColumnChunk = IntEnum("ColumnChunk", {"FILE_OFFSET": 2, "META_DATA": 3, "CRYPTO_METADATA": 8})
ColumnMetaData = IntEnum(
    "ColumnMetaData",
    "TYPE ENCODINGS PATH_IN_SCHEMA CODEC NUM_VALUES TOTAL_UNCOMPRESSED_SIZE TOTAL_COMPRESSED_SIZE KEY_VALUE_METADATA "
    "DATA_PAGE_OFFSET INDEX_PAGE_OFFSET DICTIONARY_PAGE_OFFSET",
)
PageHeader = IntEnum("PageHeader", {"UNCOMPRESSED_SIZE": 2, "COMPRESSED_SIZE": 3, "CRC": 4, "DATA_PAGE_V2": 8})
DataPageV2 = IntEnum("DataPageV2", "DEFINITION_BYTES REPETITION_BYTES IS_COMPRESSED", start=5)
_BLOOM_FILTER_OFFSET = 14
_OFFSETS = (ColumnMetaData.DATA_PAGE_OFFSET, ColumnMetaData.DICTIONARY_PAGE_OFFSET, _BLOOM_FILTER_OFFSET)


@dataclass(frozen=True)
class Leaf:
    """A column of physical values, with which each row group has one chunk."""

    number: int
    physical: Physical
    length: int
    #: The optional and repeated steps on its path, which alone decide what its definition and repetition levels say.
    steps: tuple[Repetition, ...]


@dataclass(frozen=True)
class SchemaField:
    """A column as users see it, with all that is nested in it."""

    name: str
    elements: list[Value]
    leaves: list[Leaf]


def read_footer(file: BinaryIO, size: int) -> Value:
    file.seek(max(0, size - _TAIL_BYTES), os.SEEK_SET)
    tail = file.read(_TAIL_BYTES)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(MAGIC) or length > size:
        raise ValueError("it does not end in a Parquet footer")
    if length > len(tail):
        file.seek(size - length)
        tail = file.read(length)
    return Value(thrift.STRUCT, tail[-length:-8])


def footer_bytes(fields: dict[int, Value]) -> bytes:
    data = bytes(thrift.struct(fields).data)
    return data + len(data).to_bytes(4, "little") + MAGIC


def moved(chunk: Mapping[int, Value], shift: int) -> Value:
    """The chunk, so many bytes later. Indexes of pages are left out, since they have offsets of their own."""
    facts = dict(chunk[ColumnChunk.META_DATA].fields())
    facts |= {number: integer(I64, int(facts[number]) + shift) for number in _OFFSETS if number in facts}
    return thrift.struct({ColumnChunk.FILE_OFFSET: integer(I64, 0), ColumnChunk.META_DATA: thrift.struct(facts)})


def fields_of(schema: Value) -> Iterator[SchemaField]:
    elements, number = schema.items(), 0
    next(elements)  # the root
    for top in elements:
        field = SchemaField(dict(top.fields())[SchemaElement.NAME].text(), [], [])
        # For each element that is still to come, the steps above it.
        awaited: list[tuple[Repetition, ...]] = [()]
        while awaited:
            field.elements.append(element := next(elements) if field.elements else top)
            facts = dict(element.fields())
            step = Repetition(int(facts.get(SchemaElement.REPETITION, 0)))
            steps = awaited.pop() + (step,) * (step is not Repetition.REQUIRED)
            if children := int(facts.get(SchemaElement.NUM_CHILDREN, 0)):
                awaited += [steps] * children
            elif SchemaElement.TYPE in facts:
                physical, length = Physical(int(facts[SchemaElement.TYPE])), facts.get(SchemaElement.TYPE_LENGTH, 0)
                field.leaves.append(Leaf(number, physical, int(length), steps))
                number += 1
        yield field
