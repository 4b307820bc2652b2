"""Delta's schemas and table features, as a `TableDefinition` and back."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from deltalake import DeltaTable

from millpond.datatype import VARCHAR, DataType, Field
from millpond.errors import QueryError
from millpond.sizes import size_or_none
from millpond.storage.tables.model import PartitionField, TableDefinition, TableField
from millpond.storage.tables.requests import Columns
from millpond.storage.tables.values import ZONED, storable

Json = dict[str, Any]

_TYPES = {
    "boolean": "BOOLEAN",
    "byte": "TINYINT",
    "short": "SMALLINT",
    "integer": "INTEGER",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "string": "VARCHAR",
    "binary": "BLOB",
    "date": "DATE",
    "timestamp": ZONED.kind,
    "timestamp_ntz": "TIMESTAMP",
    "void": "INTEGER",
}
_NAMES = {kind: name for name, kind in _TYPES.items() if name != "void"}
_BOTH = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_READ = _BOTH | {"typeWidening"}
_WRITTEN = _BOTH | {
    *("appendOnly", "invariants", "checkConstraints", "changeDataFeed", "generatedColumns", "identityColumns"),
}
# As deltalake gives it, in its binary encoding.
_VARIANT: Json = {
    "type": "struct",
    "fields": [{"name": name, "type": "binary", "nullable": True, "metadata": {}} for name in ("metadata", "value")],
}
_CONSTRAINT = "delta.constraints."


class _Untranslatable(Exception):
    pass


def definition_of(table: DeltaTable) -> TableDefinition:
    protocol, metadata = table.protocol(), table.metadata()
    if unknown := [name for name in protocol.reader_features or () if name.removesuffix("-preview") not in _READ]:
        raise QueryError(f"it needs the reader feature {unknown[0]}, which Millpond does not have")
    fields, settings = json.loads(table.schema().to_json())["fields"], metadata.configuration
    definition = designed(fields, metadata.partition_columns, settings)
    refusals = dict(definition.refusals)
    if unknown := [name for name in protocol.writer_features or () if name not in _WRITTEN]:
        refusals["add"] = f"it needs the writer feature {unknown[0]}, which Millpond does not have"
    return replace(definition, refusals=refusals)


def designed(fields: list[Json], partition_by: list[str], settings: Mapping[str, str]) -> TableDefinition:
    mode = settings.get("delta.columnMapping.mode", "none").lower()
    columns = [_field(each["name"], each["type"], each["nullable"], each["metadata"], mode) for each in fields]
    refusals, constraints = dict(_refusals(fields, columns, settings)), {}
    try:
        for place, each in enumerate(fields):
            if text := each["metadata"].get("delta.generationExpression"):
                columns[place] = replace(columns[place], generation=_translated(text))
        constraints = {f"{name} ({text})": _translated(text) for name, text in _constraints(fields, settings)}
    except _Untranslatable as error:
        refusals["add"] = f"Millpond cannot evaluate its constraint or generated column {error}"
    places = [[column.name.lower() for column in columns].index(name.lower()) for name in partition_by]
    return TableDefinition(
        tuple(columns),
        {0: tuple(PartitionField(columns[n].stored_names[0], n, columns[n].type) for n in places)},
        has_ids=mode == "id" and not any(map(_has_gap, columns)),
        stores_partitions=False,
        constraints=constraints,
        refusals=refusals,
        file_size=size_or_none(settings.get("delta.targetFileSize", "")),
    )


def _has_gap(column: TableField) -> bool:
    """A list's items have no id, so DuckDB can find the fields of a struct in one only by their names."""
    return any(each.id is None and each.type.holds("STRUCT") for each in column.walk())


def _refusals(
    fields: list[Json], columns: list[TableField], settings: Mapping[str, str]
) -> Iterator[tuple[Literal["add", "remove", "rewrite"], str]]:
    for each, column in zip(fields, columns, strict=True):
        if "delta.identity.start" in each["metadata"]:
            yield "add", f"Millpond cannot number its identity column {column.name!r} (identityColumns)"
        if re.search(r'[tT]ype": "(variant|void)"', json.dumps(each)):
            yield "add", f"Millpond cannot write its column {column.name!r}, of the type variant or void"
    if settings.get("delta.appendOnly", "").lower() == "true":
        yield "remove", "it is append-only (delta.appendOnly)"
    if settings.get("delta.enableChangeDataFeed", "").lower() == "true":
        yield "rewrite", "it has a change data feed (changeDataFeed), for which Millpond cannot record changed rows"


def _constraints(fields: list[Json], settings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    yield from ((key.removeprefix(_CONSTRAINT), text) for key, text in settings.items() if key.startswith(_CONSTRAINT))
    for each in fields:
        if invariant := each["metadata"].get("delta.invariants"):
            found = json.loads(invariant) if isinstance(invariant, str) else invariant
            yield f"on {each['name']}", found["expression"]["expression"]
        if isinstance(each["type"], dict) and each["type"]["type"] == "struct":
            yield from _constraints(each["type"]["fields"], {})


def _translated(text: str) -> str:
    """From Spark's SQL, in which `"a"` is a string. deltalake writes a name so, which only the table's columns tell."""
    import sqlglot

    dialect = "duckdb" if '"' in re.sub(r"'[^']*'", "", text) and "`" not in text else "spark"
    try:
        return sqlglot.transpile(text, dialect, "duckdb", unsupported_level=sqlglot.ErrorLevel.RAISE)[0]
    except sqlglot.errors.SqlglotError:
        raise _Untranslatable(text) from None


def _field(name: str, kind: str | Json, is_nullable: bool, metadata: Json, mode: str) -> TableField:
    children: list[TableField] = []
    kind = _VARIANT if kind == "variant" else kind
    if isinstance(kind, str):
        if kind not in _TYPES and not kind.startswith("decimal"):
            raise QueryError(f"its column {name!r} has the type {kind}, which Millpond does not know")
        data_type = DataType.parse(_TYPES.get(kind) or kind.upper().replace(" ", ""))
    elif kind["type"] == "struct":
        children = [_field(f["name"], f["type"], f["nullable"], f["metadata"], mode) for f in kind["fields"]]
        data_type = DataType.struct((child.name, child.type) for child in children)
    elif kind["type"] == "array":
        children = [_field("element", kind["elementType"], kind["containsNull"], {}, mode)]
        data_type = DataType.list_of(children[0].type)
    else:
        key = _field("key", kind["keyType"], True, {}, mode)  # DuckDB allows no NULL there
        children = [key, _field("value", kind["valueType"], kind["valueContainsNull"], {}, mode)]
        data_type = DataType("MAP", tuple(Field(child.name, child.type) for child in children))
    mapping = metadata if mode != "none" else {}
    stored, number = mapping.get("delta.columnMapping.physicalName", name), mapping.get("delta.columnMapping.id")
    return TableField(name, data_type, number, (stored,), not is_nullable, children=tuple(children))


def new_fields(columns: Columns) -> list[Json]:
    def known(each: DataType) -> DataType | None:
        return each if each.kind in (*_NAMES, "DECIMAL") else VARCHAR if each.kind == "UUID" else None

    return [_new_field(name, storable(name, data_type, known, "Delta")) for name, data_type in columns]


def _new_field(name: str, data_type: DataType) -> Json:
    return {"name": name, "type": _new_type(data_type), "nullable": True, "metadata": {}}


def _new_type(data_type: DataType) -> str | Json:
    match data_type.kind:
        case "STRUCT":
            return {"type": "struct", "fields": [_new_field(each.name, each.type) for each in data_type.fields]}
        case "LIST":
            return {"type": "array", "elementType": _new_type(data_type.children[0]), "containsNull": True}
        case "MAP":
            key, value = map(_new_type, data_type.children)
            return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    return _NAMES.get(data_type.kind) or data_type.name.lower()
