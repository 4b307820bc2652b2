"""A new file's statistics, as Delta's log has them."""

import datetime
import json
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from millpond.storage.tables.footers import footer_of
from millpond.storage.tables.model import TableDefinition, TableField

_INDEXED_COLUMNS, _TEXT_LENGTH = 32, 32


def statistics(path: str, definition: TableDefinition) -> str:
    footer, partitions = footer_of(path), {each.column for each in definition.partitioning}
    stored = [column for place, column in enumerate(definition.columns) if place not in partitions]
    found: dict[str, Any] = {"numRecords": footer.num_rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    leaves = [(place, names) for place, names in enumerate(_leaves(stored, ())) if names]
    for place, (*parents, name) in leaves[:_INDEXED_COLUMNS]:
        chunks = [footer.row_group(group).column(place) for group in range(footer.num_row_groups)]
        for kind, value in _summary(chunks):
            within = found[kind]
            for parent in parents:
                within = within.setdefault(parent, {})
            within[name] = value
    return _as_json(found)


def _leaves(fields: Sequence[TableField], above: tuple[str, ...] | None) -> Iterator[tuple[str, ...] | None]:
    """The path of each of the file's columns; None for one in a list or a map."""
    for each in fields:
        path = None if above is None else (*above, each.stored_names[0])
        yield from _leaves(each.children, path if each.type.kind == "STRUCT" else None) if each.children else [path]


def _summary(chunks: Sequence[Any]) -> Iterator[tuple[str, object]]:
    known = [chunk.statistics for chunk in chunks]
    if not all(each is not None and each.has_null_count for each in known):
        return
    yield "nullCount", sum(each.null_count for each in known)
    filled = [each for each in known if each.num_values]
    if not filled or not all(each.has_min_max for each in filled):
        return
    try:
        low, high = min(each.min for each in filled), max(each.max for each in filled)
        bounds = _bound(low, is_upper=False), _bound(high, is_upper=True)
    except (OverflowError, ValueError):  # a time outside Python's range, or text that was cut within a letter
        return
    if None not in bounds:
        yield from zip(("minValues", "maxValues"), bounds, strict=True)


def _bound(value: object, *, is_upper: bool) -> object:
    match value:
        case bytes():
            return None
        case float():
            return value if math.isfinite(value) else None
        case str():
            return value[:_TEXT_LENGTH] + chr(0x10FFFF) * (is_upper and len(value) > _TEXT_LENGTH)
        case datetime.datetime():
            moment = value + datetime.timedelta(microseconds=999 * is_upper)
            return moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z" * bool(value.tzinfo)
        case datetime.date():
            return value.isoformat()
    return value


def _as_json(value: object) -> str:
    """With all the digits of a decimal."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_as_json(item)}" for key, item in value.items()) + "}"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)
