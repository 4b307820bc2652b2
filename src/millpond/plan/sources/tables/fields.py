"""SQL for a table's columns: how DuckDB finds them in a file, and values that differ from file to file."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from millpond.datatype import DataType
from millpond.sqltext import identifier, literal
from millpond.storage.tables.model import TableField
from millpond.storage.tables.values import TIMESTAMP, ZONED


class FileLayout(NamedTuple):
    """How a file differs from what its table's definition says."""

    #: The names in a file that has no ids for its fields.
    names: frozenset[str] | None = None
    #: Whether its instants are stored without a zone, as Spark's INT96 are. DuckDB would take them for local times.
    is_naive: bool = False


def schema_option(columns: Sequence[TableField], layout: FileLayout, *, has_ids: bool) -> str:
    """For `read_parquet`, which then calls the columns `column0` and so on, whatever their names in each file."""

    def key(each: TableField, parent: str) -> str:
        if has_ids and layout.names is None:
            return str(each.id)
        known = (name for name in each.stored_names if name in (layout.names or ()))
        return literal("list" if parent == "LIST" else next(known, each.stored_names[0]))

    def entries(fields: Sequence[TableField], names: Sequence[str], parent: str) -> str:
        listed = []
        for each, name in zip(fields, names, strict=True):
            kind = each.type.replacing([ZONED.kind], TIMESTAMP) if layout.is_naive else each.type
            default = "NULL" if each.initial_default is None else literal(each.initial_default)
            items = f"name: {literal(name)}, type: {literal(kind.name)}, default_value: {default}"
            if each.children and not (has_ids and layout.names is None and each.children[0].id is None):
                items += f", children: {entries(each.children, [c.name for c in each.children], each.type.kind)}"
            listed.append(f"{key(each, parent)}: {{{items}}}")
        return f"MAP {{{', '.join(listed)}}}"

    return entries(columns, [f"column{n}" for n in range(len(columns))], "")


def listed(values: Sequence[str | int | None]) -> str:
    """A list of text, from one string. DuckDB would spend a kilobyte on each item of a literal list."""
    return f"system.main.from_json({literal(json.dumps(values, ensure_ascii=False))}, '[\"VARCHAR\"]')"


def for_each_file(values: Sequence[str | int | None], data_type: DataType) -> str:
    """The value of the file that a row of `source` is from."""
    if len(set(values)) == 1:
        return data_type.cast("NULL" if values[0] is None else literal(str(values[0])))
    return f"system.main.list_extract(CAST({listed(values)} AS {data_type}[]), source.file_index::BIGINT + 1)"


def rebuilt(
    value: str,
    field: TableField,
    change: Callable[[str, TableField], str],
    name: Callable[[TableField], str] = lambda each: each.name,
    depth: int = 0,
) -> str:
    """The value with `change` applied to it and to all inside it, and with that `name` for each field of a struct."""
    item, inner = f"item_{depth}_mp_", field.children
    if field.type.kind == "STRUCT":
        parts = [f"system.main.struct_extract({value}, {literal(each.name)})" for each in inner]
    elif field.type.kind == "MAP":
        parts = [f"{item}.key", f"{item}.value"]
    else:
        parts = [item] * len(inner)
    new = [rebuilt(part, each, change, name, depth + 1) for part, each in zip(parts, inner, strict=True)]
    if new == parts and (field.type.kind != "STRUCT" or all(name(each) == each.name for each in inner)):
        return change(value, field)
    if field.type.kind == "STRUCT":
        items = ", ".join(f"{identifier(name(each))} := {part}" for each, part in zip(inner, new, strict=True))
        return change(f"CASE WHEN {value} IS NOT NULL THEN system.main.struct_pack({items}) END", field)
    if field.type.kind == "LIST":
        return change(f"system.main.list_transform({value}, lambda {item}: {new[0]})", field)
    entries = (
        f"system.main.list_transform(system.main.map_entries({value}), lambda {item}: {{k: {new[0]}, v: {new[1]}}})"
    )
    return change(f"system.main.map_from_entries({entries})", field)


def with_zone(value: str, field: TableField) -> str:
    """For a file that `is_naive`."""
    return f"system.main.make_timestamptz(system.main.epoch_us({value}))" if field.type == ZONED else value
