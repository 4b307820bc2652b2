"""Values and types on their way between DuckDB and a table's metadata."""

import datetime
import struct
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

from millpond.datatype import VARCHAR, DataType
from millpond.errors import QueryError

TIMESTAMP, ZONED = DataType("TIMESTAMP"), DataType("TIMESTAMP WITH TIME ZONE")
# Types that neither format has, and those that hold their values.
_STAND_INS = {
    "UTINYINT": DataType("SMALLINT"),
    "USMALLINT": DataType("INTEGER"),
    "UINTEGER": DataType("BIGINT"),
    "UBIGINT": DataType.decimal(20, 0),
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "BIGNUM"), DataType.decimal(38, 0)),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), TIMESTAMP),
    "TIMESTAMPTZ_NS": ZONED,
    "TIME_NS": DataType("TIME"),
    **dict.fromkeys(("ENUM", "JSON", '"NULL"'), VARCHAR),
}


def as_text(value: object) -> str | None:
    match value:
        case None:
            return None
        case bool():
            return str(value).lower()
        case bytes():
            return "".join(f"\\x{byte:02X}" for byte in value)
        case datetime.datetime():
            return (value.astimezone(datetime.UTC) if value.tzinfo else value).isoformat(timespec="microseconds")
        case datetime.time():
            return value.isoformat(timespec="microseconds")
        case Decimal():
            return f"{value:f}"
    return str(value)


def text_sql(value: str, data_type: DataType) -> str:
    """What `as_text` does, as SQL."""
    match data_type.kind:
        case "BLOB":
            return rf"regexp_replace(hex({value}), '(..)', '\\x\1', 'g')"
        case ZONED.kind:
            return f"strftime(make_timestamp(epoch_us({value})), '%Y-%m-%dT%H:%M:%S.%f+00:00')"
        case "TIMESTAMP":
            return f"strftime({value}, '%Y-%m-%dT%H:%M:%S.%f')"
        case "TIME":
            return f"strftime(DATE '2000-01-01' + {value}, '%H:%M:%S.%f')"
    return f"CAST({value} AS VARCHAR)"


def comparable(texts: Sequence[str | None], types: Sequence[DataType]) -> tuple[object, ...]:
    """Equal for the same partition, however a number in it is spelled."""
    parsers: Mapping[str, Callable[[str], object]] = {
        "FLOAT": lambda text: struct.pack("f", float(text)),
        "DOUBLE": lambda text: struct.pack("d", float(text)),
        "DECIMAL": Decimal,
    }
    pairs = zip(texts, types, strict=True)
    return tuple(None if text is None else parsers.get(each.kind, str)(text) for text, each in pairs)


def storable(name: str, data_type: DataType, known: Callable[[DataType], DataType | None], format: str) -> DataType:
    """The type in which a new column is kept. `known` gives that of a plain type, if the format has one."""

    def stored(each: DataType) -> DataType:
        if each.kind in ("LIST", "ARRAY"):
            return DataType.list_of(each.children[0])
        if each.kind in ("STRUCT", "MAP"):
            return each
        if found := known(_STAND_INS.get(each.kind) or DataType.parse(each.name)):
            return found
        raise QueryError(f"{format} has no type for the column {name!r}, which holds {each}; cast it to another")

    return data_type.transformed(stored)
