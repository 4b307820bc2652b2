"""Python values as typed SQL constants. No library is imported unless its value was given."""

import datetime
import decimal
import enum
import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from millpond.api.arguments.types import type_name
from millpond.errors import QueryError
from millpond.sqltext import identifier, literal

_MICROSECOND = datetime.timedelta(microseconds=1)
_DECIMAL_DIGITS = 38


def constant(value: Any) -> str:
    """A string or a small integer stays untyped, so that it takes the type of what it is compared with."""
    library = _library(value)
    if library == "numpy" and value.shape == ():
        if value.dtype.name == "datetime64[ns]" and value == value:
            return _typed(str(value), "TIMESTAMP_NS")
        if value.dtype.kind in "iuf" and value.dtype.itemsize <= 8:
            return _typed(repr(value.item()), type_name(value.dtype))
    if library == "pandas" and type(value).__name__ == "Timestamp" and value.nanosecond:
        return _typed(value.isoformat(), "TIMESTAMP_NS" if value.tzinfo is None else "TIMESTAMPTZ_NS")
    match value := plain(value):
        case None:
            return "NULL"
        case bool():
            return "true" if value else "false"
        case int() if -(1 << 63) <= value < 1 << 63:
            return literal(int(value))
        case int():
            return _typed(format(decimal.Decimal(value), "f"), "HUGEINT" if value.bit_length() < 128 else "BIGNUM")
        case float():
            return _typed(float.__repr__(value), "DOUBLE")
        case str():
            return _text(value)
        case bytes() | bytearray() | memoryview():
            return literal(bytes(value))
        case decimal.Decimal():
            return _decimal(value)
        case datetime.datetime() if value.utcoffset() is not None:
            return _typed(value.astimezone(datetime.UTC).isoformat(), "TIMESTAMPTZ")
        case datetime.datetime():
            return _typed(value.isoformat(), "TIMESTAMP")
        case datetime.date():
            return _typed(value.isoformat(), "DATE")
        case datetime.time():
            return _typed(value.isoformat(), "TIME" if value.utcoffset() is None else "TIMETZ")
        case datetime.timedelta():
            sign, size = (-1 if value.days < 0 else 1), abs(value)
            return interval(0, sign * size.days, sign * (size.seconds * 1_000_000 + size.microseconds))
        case uuid.UUID():
            return _typed(str(value), "UUID")
        case Mapping() if value and all(isinstance(key, str) and key for key in value):
            return f"struct_pack({', '.join(f'{identifier(key)} := {constant(item)}' for key, item in value.items())})"
        case Mapping():
            return f"map({constant(list(value))}, {constant(list(value.values()))})"
        case list() | tuple() | set() | frozenset() | range():
            return f"[{', '.join(map(constant, value))}]"
    library, name = type(value).__module__.partition(".")[0], type(value).__name__
    shown = name if library in ("builtins", "millpond") else f"{library}.{name}"
    raise TypeError(f"{shown} is neither an expression nor a value that SQL has")


def plain(value: Any) -> Any:
    """The built-in form of a NumPy, pandas, Polars or pyarrow scalar or array, an enum member or a path."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    library = _library(value)
    if library == "numpy" and value.dtype.name in ("timedelta64[M]", "timedelta64[Y]"):
        raise QueryError(f"{value!r} has no exact length, which a duration must have; use dt.offset_by")
    if library == "numpy" and value.dtype.kind in "mM":
        return value.astype(f"{value.dtype.kind}8[{'D' if value.dtype.name == 'datetime64[D]' else 'us'}]").tolist()
    if library == "pandas" and type(value).__name__ in ("NAType", "NaTType"):
        return None
    if library == "pandas" and isinstance(value, datetime.timedelta):
        return _MICROSECOND * (value // _MICROSECOND)
    for method in ("as_py", "to_pylist", "to_list", "tolist") if library else ():
        if hasattr(type(value), method):
            return getattr(value, method)()
    return value


def is_array(value: Any) -> bool:
    return _library(value) is not None and isinstance(value, Iterable) and not isinstance(value, str | bytes)


def members(values: Any) -> list[Any]:
    """The values of a collection of any library."""
    values = plain(values)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"expected a collection of values, not {type(values).__name__}")
    return list(values)


def interval(months: int, days: int, microseconds: int) -> str:
    return _typed(f"{months} months {days} days {microseconds} microseconds", "INTERVAL")


def _library(value: Any) -> str | None:
    name = type(value).__module__.partition(".")[0]
    if name == "numpy" and not hasattr(value, "dtype"):
        return None
    return name if name in ("numpy", "pandas", "polars", "pyarrow") else None


def _typed(text: str, name: str) -> str:
    return f"CAST('{text}' AS {name})"


def _text(value: str) -> str:
    try:
        return literal(value.encode().decode())  # a subclass may print as something else
    except UnicodeEncodeError:
        raise QueryError(f"{value!r} is not valid Unicode; give it as bytes") from None


def _decimal(value: decimal.Decimal) -> str:
    _, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return constant(float(value))
    scale = max(0, -exponent)
    width = max(scale, len(digits) + max(0, exponent))
    if width > _DECIMAL_DIGITS:
        raise QueryError(f"{value!r} has more than the {_DECIMAL_DIGITS} digits that a DECIMAL holds")
    return _typed(format(value, "f"), f"DECIMAL({width},{scale})")
