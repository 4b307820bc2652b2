"""Iceberg's schemas, partition specs and values, as a `TableDefinition` and back."""

import itertools
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from pyiceberg import types as t
from pyiceberg.expressions.literals import literal
from pyiceberg.partitioning import PartitionField as SpecField
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import TimeTransform, parse_transform
from pyiceberg.utils import datetime as times

from millpond.datatype import INTEGER, DataType, Field
from millpond.errors import QueryError
from millpond.storage.tables.model import IDENTITY, PartitionField, TableDefinition, TableField
from millpond.storage.tables.requests import Columns
from millpond.storage.tables.values import ZONED, as_text, storable

_KINDS: dict[t.IcebergType, str] = {
    t.BooleanType(): "BOOLEAN",
    t.IntegerType(): "INTEGER",
    t.LongType(): "BIGINT",
    t.FloatType(): "FLOAT",
    t.DoubleType(): "DOUBLE",
    t.DateType(): "DATE",
    t.TimeType(): "TIME",
    t.TimestampType(): "TIMESTAMP",
    t.TimestamptzType(): ZONED.kind,
    t.StringType(): "VARCHAR",
    t.UUIDType(): "UUID",
    t.BinaryType(): "BLOB",
}
_READ_ONLY = {"timestamp_ns": "TIMESTAMP_NS", "timestamptz_ns": "TIMESTAMPTZ_NS", "unknown": "INTEGER", "fixed": "BLOB"}
_TYPES = {kind: each for each, kind in _KINDS.items()}
_FROM_NUMBERS: dict[str, Any] = {
    "DATE": times.days_to_date,
    "TIME": times.micros_to_time,
    "TIMESTAMP": times.micros_to_timestamp,
    ZONED.kind: times.micros_to_timestamptz,
}
_CALL = re.compile(r"(?i)(year|month|day|hour|bucket|truncate)s?\(\s*(?:(\d+)\s*,)?\s*(.+?)\s*\)")


def definition_of(metadata: TableMetadata, schema: Schema) -> TableDefinition:
    mapping, properties = metadata.name_mapping(), metadata.properties
    columns = tuple(table_field(each, mapping.root if mapping else ()) for each in schema.fields)
    specs = {n: tuple(_partition_field(f, columns, metadata) for f in s.fields) for n, s in metadata.specs().items()}
    refusal = next(_refusals(metadata, schema, specs[metadata.default_spec_id]), None)
    size = properties.get("write.target-file-size-bytes")
    return TableDefinition(
        columns,
        specs,
        metadata.default_spec_id,
        has_ids=True,
        has_name_mapping=mapping is not None,
        refusals={"add": refusal} if refusal else {},
        compression=properties.get("write.parquet.compression-codec", "zstd"),
        file_size=int(size) if size else None,
    )


def _refusals(metadata: TableMetadata, schema: Schema, partitioning: Sequence[PartitionField]) -> Iterator[str]:
    if metadata.format_version > 2:
        yield f"it has format version {metadata.format_version}, which pyiceberg cannot write"
    for each in map(schema.find_field, schema.field_ids):
        if isinstance(each.field_type, t.FixedType):
            yield f"Millpond cannot write its column {each.name!r}, of the type {each.field_type}"
    if any(part.type.kind == "DOUBLE" for part in partitioning):
        yield "it is partitioned by a DOUBLE, which pyiceberg rounds as it copies a manifest"
    for part in partitioning:
        if part.transform == "unknown" or (part.column is None and part.transform != "void"):
            yield f"Millpond cannot compute its partition field {part.name!r}"


def table_field(each: t.NestedField, mapped: Sequence[MappedField] = ()) -> TableField:
    own, kind = next((m for m in mapped if m.field_id == each.field_id), None), each.field_type
    inner: Sequence[t.NestedField] = ()
    if isinstance(kind, t.StructType | t.ListType):
        inner = kind.fields if isinstance(kind, t.StructType) else [kind.element_field]
    elif isinstance(kind, t.MapType):
        inner = kind.key_field, kind.value_field
    children = tuple(table_field(child, () if own is None else own.fields) for child in inner)
    if isinstance(kind, t.ListType):
        data_type = DataType.list_of(children[0].type)
    elif isinstance(kind, t.StructType | t.MapType):
        fields = tuple(Field(child.name, child.type) for child in children)
        data_type = DataType("MAP" if isinstance(kind, t.MapType) else "STRUCT", fields)
    else:
        data_type = _plain_type(each.name, kind)
    first, later = (
        None if children else text_of(value, data_type) for value in (each.initial_default, each.write_default)
    )
    names = (each.name, *(() if own is None else own.names))
    return TableField(each.name, data_type, each.field_id, names, each.required, first, later, children=children)


def _plain_type(name: str, kind: t.IcebergType) -> DataType:
    if isinstance(kind, t.DecimalType):
        return DataType.decimal(kind.precision, kind.scale)
    if found := _KINDS.get(kind) or _READ_ONLY.get(str(kind).partition("[")[0]):
        return DataType(found)
    raise QueryError(f"its column {name!r} has the type {kind}, which Millpond does not know")


def _partition_field(each: SpecField, columns: Sequence[TableField], metadata: TableMetadata) -> PartitionField:
    place = next((n for n, column in enumerate(columns) if column.id == each.source_id), None)
    transform = str(each.transform)
    if place is None or isinstance(each.transform, TimeTransform) or transform.startswith("bucket"):
        return PartitionField(each.name, place, INTEGER, transform)
    return PartitionField(each.name, place, columns[place].type, transform)


def text_of(value: object, data_type: DataType) -> str | None:
    """Of a value as pyiceberg holds it."""
    if isinstance(value, int) and data_type.kind in _FROM_NUMBERS:
        value = _FROM_NUMBERS[data_type.kind](value)
    elif isinstance(value, int) and data_type.is_timestamp:
        seconds, fraction = divmod(value, 10**9)
        return f"{times.micros_to_timestamp(seconds * 10**6)}.{fraction:09}" + "+00" * ("TZ" in data_type.kind)
    return as_text(uuid.UUID(bytes=value) if isinstance(value, bytes) and data_type.kind == "UUID" else value)


def value_of(text: str | None, data_type: DataType) -> object:
    """The reverse."""
    if text is None or data_type.kind in ("FLOAT", "DOUBLE"):
        return text and float(text)
    if data_type.kind == "BLOB":
        return bytes.fromhex(text.replace("\\x", ""))
    return int(text) if data_type.is_integer else literal(text).to(_new_type(data_type, itertools.count())).value


def new_fields(columns: Columns) -> list[t.NestedField]:
    """With ids that pyiceberg replaces."""

    def known(each: DataType) -> DataType | None:
        return each if each.kind in (*_TYPES, "DECIMAL") else INTEGER if each.kind in ("TINYINT", "SMALLINT") else None

    ids = itertools.count(1)
    return [t.NestedField(next(ids), n, _new_type(storable(n, kind, known, "Iceberg"), ids)) for n, kind in columns]


def _new_type(data_type: DataType, ids: Iterator[int]) -> t.IcebergType:
    inner = [_new_type(child, ids) for child in data_type.children]
    match data_type.kind:
        case "STRUCT":
            names = (each.name for each in data_type.fields)
            return t.StructType(*(t.NestedField(next(ids), *pair) for pair in zip(names, inner, strict=True)))
        case "LIST":
            return t.ListType(next(ids), inner[0], element_required=False)
        case "MAP":
            return t.MapType(next(ids), inner[0], next(ids), inner[1], value_required=False)
        case "DECIMAL":
            return t.DecimalType(data_type.precision, data_type.scale)
    return _TYPES[data_type.kind]


def new_spec(schema: Schema, partition_by: Sequence[str]) -> PartitionSpec:
    """Of columns, and of calls such as `day(moment)` and `bucket(16, id)`."""
    fields = []
    for number, text in enumerate(partition_by, 1000):
        call = None if text.lower() in map(str.lower, schema.column_names) else _CALL.fullmatch(text)
        source = schema.find_field(call[3] if call else text, case_sensitive=False)
        transform = parse_transform(call[1].lower() + f"[{call[2]}]" * bool(call[2]) if call else IDENTITY)
        if not transform.can_transform(source.field_type):
            raise QueryError(f"it cannot be partitioned by {text}, since {source.name} is {source.field_type}")
        name = f"{source.name}_{call[1].lower()}" if call else source.name
        fields.append(SpecField(source.field_id, number, transform, name))
    return PartitionSpec(*fields)
