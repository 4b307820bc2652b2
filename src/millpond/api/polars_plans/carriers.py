"""The SQL type that carries each of Polars' types through DuckDB unchanged, and keeps its equality and order."""

from typing import Any

import polars as pl
import pyarrow as pa

from millpond.api.polars_plans.dsl import Unsupported
from millpond.sqltext import identifier

Dtype = Any
_SAME: dict[Dtype, str] = {
    pl.Boolean: "BOOLEAN",
    pl.Int8: "TINYINT",
    pl.Int16: "SMALLINT",
    pl.Int32: "INTEGER",
    pl.Int64: "BIGINT",
    pl.UInt8: "UTINYINT",
    pl.UInt16: "USMALLINT",
    pl.UInt32: "UINTEGER",
    pl.UInt64: "UBIGINT",
    pl.Float32: "FLOAT",
    pl.Float64: "DOUBLE",
    pl.String: "VARCHAR",
    pl.Binary: "BLOB",
    pl.Date: "DATE",
}
_MOMENTS = {("us", None): "TIMESTAMP", ("us", "UTC"): "TIMESTAMP WITH TIME ZONE", ("ns", None): "TIMESTAMP_NS"}
_STAND_INS: dict[Dtype, Dtype] = {
    **dict.fromkeys((pl.Datetime, pl.Duration, pl.Time), pl.Int64()),
    pl.Float16: pl.Float32(),
    pl.Categorical: pl.String(),
    pl.Enum: pl.UInt32(),
    pl.Null: pl.Boolean(),
    pl.Int128: pl.Struct({"high": pl.Int64(), "low": pl.UInt64()}),
    pl.UInt128: pl.Struct({"high": pl.UInt64(), "low": pl.UInt64()}),
}


def carrier(dtype: Dtype) -> Dtype:
    """As a type of Polars'."""
    kind = dtype.base_type()
    if dtype.is_extension():
        return carrier(dtype.ext_storage())
    if kind in _SAME or kind is pl.Decimal or (kind is pl.Datetime and (dtype.time_unit, dtype.time_zone) in _MOMENTS):
        return dtype
    if kind is pl.Datetime and dtype.time_unit == "us":
        return pl.Datetime("us", "UTC")
    if kind in (pl.List, pl.Array):
        return pl.List(carrier(dtype.inner))
    if kind is pl.Struct and dtype.fields:
        names = [each.name for each in dtype.fields]
        is_plain = all(names) and len({name.lower() for name in names}) == len(names)
        return pl.Struct({f.name if is_plain else f"f{n}": carrier(f.dtype) for n, f in enumerate(dtype.fields)})
    if kind is pl.Struct or kind in _STAND_INS:
        return _STAND_INS.get(kind, pl.Boolean())
    raise Unsupported(f"SQL has no type for {dtype}")


def is_native(dtype: Dtype) -> bool:
    """Whether SQL has the very same type."""
    return bool(carrier(dtype) == dtype)


def sql_type(dtype: Dtype) -> str:
    own = carrier(dtype)
    match own:
        case pl.Decimal():
            return f"DECIMAL({own.precision},{own.scale})"
        case pl.Datetime():
            return _MOMENTS[own.time_unit, own.time_zone]
        case pl.List():
            return f"{sql_type(own.inner)}[]"
        case pl.Struct():
            return f"STRUCT({', '.join(f'{identifier(each.name)} {sql_type(each.dtype)}' for each in own.fields)})"
    return _SAME[own.base_type()]


def encoded(value: pl.Expr, dtype: Dtype) -> pl.Expr:
    if (own := carrier(dtype)) == dtype:
        return value
    match dtype:
        case pl.BaseExtension():
            return encoded(value.ext.storage(), dtype.ext_storage())
        case pl.List() | pl.Array():
            items = value.arr.to_list() if isinstance(dtype, pl.Array) else value
            return items if is_native(dtype.inner) else items.list.eval(encoded(pl.element(), dtype.inner))
        case pl.Struct() if dtype.fields:
            fields = (encoded(value.struct[n], each.dtype) for n, each in enumerate(dtype.fields))
            return _struct(value, dict(zip(own.to_schema(), fields, strict=True)))
        case pl.Struct():
            return pl.when(value.is_not_null()).then(True)
        case pl.Int128() | pl.UInt128():
            unit, (high, low) = pl.lit(1 << 64, dtype), own.to_schema().values()
            return _struct(value, {"high": (value // unit).cast(high), "low": (value % unit).cast(low)})
        case pl.Categorical() | pl.Null():
            return value.cast(own)
    return value.to_physical().cast(own)


def decoded(value: pl.Expr, dtype: Dtype) -> pl.Expr:
    """DuckDB may have given a decimal another precision, and an instant the session's zone."""
    if dtype.base_type() in _SAME:
        return value
    match dtype:
        case pl.BaseExtension():
            return decoded(value, dtype.ext_storage()).ext.to(dtype)
        case pl.List() | pl.Array():
            is_plain = is_native(dtype.inner) and "time_zone='" not in repr(dtype.inner)
            return (value if is_plain else value.list.eval(decoded(pl.element(), dtype.inner))).cast(dtype)
        case pl.Struct() if dtype.fields:
            return _struct(value, {f.name: decoded(value.struct[n], f.dtype) for n, f in enumerate(dtype.fields)})
        case pl.Struct():
            return pl.when(value).then(pl.lit({}, dtype))
        case pl.Int128() | pl.UInt128():
            high, low = (value.struct[n].cast(dtype) for n in range(2))
            return high * pl.lit(1 << 64, dtype) + low
        case pl.Enum():
            return value.cast(pl.Series(dtype=dtype).to_physical().dtype).cat.to(dtype)
        case pl.Datetime():
            return value.to_physical().cast(dtype)
    return value.cast(dtype)


def _struct(source: pl.Expr, fields: dict[str, pl.Expr]) -> pl.Expr:
    return pl.when(source.is_not_null()).then(pl.struct(value.alias(name) for name, value in fields.items()))


def collected(plan: pl.LazyFrame) -> pl.DataFrame:
    """By Polars itself, whichever engine has been set."""
    return plan.collect(engine=pl.InMemoryEngine())


def to_arrow(frame: pl.DataFrame, names: dict[str, str]) -> pa.Table:
    """The columns that are keys of `names`, as their carriers, under its values."""
    plain = frame.lazy().select(
        encoded(pl.nth(frame.get_column_index(old)), frame.schema[old]).alias(new) for old, new in names.items()
    )
    return collected(plain).to_arrow(compat_level=pl.CompatLevel.oldest())


def from_arrow(rows: pa.Table, columns: dict[str, tuple[str, Dtype]]) -> pl.DataFrame:
    """Each of `columns` has its name in `rows`, and its type."""
    if not columns:
        return pl.DataFrame(height=rows.num_rows)
    frame = pl.from_arrow(rows.select(list(dict.fromkeys(old for old, _ in columns.values()))), rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    return collected(
        frame.lazy().select(decoded(pl.col(old), dtype).alias(new) for new, (old, dtype) in columns.items())
    )
