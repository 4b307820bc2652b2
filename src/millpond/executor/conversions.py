"""Batches as users' functions take and return them."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from millpond.errors import QueryError


def given_as(table: pa.Table, batch_format: str) -> Any:
    if batch_format == "polars":
        import polars

        return polars.from_arrow(table)
    if batch_format == "pandas":
        import pandas as pd

        frame = table.to_pandas(date_as_object=False, use_threads=False)
        for index, values in enumerate(table.columns):  # floats would round large integers
            if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
                name = "boolean" if pa.types.is_boolean(values.type) else str(values.type).title().replace("Ui", "UI")
                frame.isetitem(index, pd.api.types.pandas_dtype(name).__from_arrow__(values))
        return frame
    return table


def tables_in(value: Any, name: str) -> Iterator[pa.Table]:
    """What a function has returned: a table of any library, columns by name, rows, nothing, or an iterator of those."""
    if isinstance(value, Iterator) or (isinstance(value, list | tuple) and value and not isinstance(value[0], Mapping)):
        for part in value:
            yield from tables_in(part, name)
    elif value is not None:
        yield as_table(value, name)


def as_table(value: Any, name: str) -> pa.Table:
    pandas = sys.modules.get("pandas")
    is_pandas = pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)
    if not (is_pandas or isinstance(value, Mapping | list | tuple) or hasattr(value, "__arrow_c_stream__")):
        raise QueryError(f"the function {name} returned {type(value).__name__}, where a table or rows were expected")
    try:
        if is_pandas:
            frame = value if value.ndim == 2 else value.to_frame()
            keeps_index = any(level is not None and level not in frame.columns for level in frame.index.names)
            return pa.Table.from_pandas(frame.reset_index() if keeps_index else frame, preserve_index=False, nthreads=1)
        if isinstance(value, list | tuple):
            return _from_rows(value, name)
        if isinstance(value, Mapping) and not any(map(_is_column, value.values())):
            return _from_rows([value], name)
        return value if isinstance(value, pa.Table) else pa.table(value)
    except (TypeError, ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise QueryError(f"what the function {name} returned is no table: {error}") from None


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _from_rows(rows: list[Any] | tuple[Any, ...], name: str) -> pa.Table:
    if wrong := [row for row in rows if not isinstance(row, Mapping)][:1]:
        raise QueryError(f"the function {name} returned {type(wrong[0]).__name__}, where a row as a dict was expected")
    names = dict.fromkeys(key for row in rows for key in row)
    return pa.table({str(key): [row.get(key) for row in rows] for key in names})


def conformed(table: pa.Table, schema: pa.Schema, name: str, *, may_omit: bool) -> pa.Table:
    """The table with the function's schema. No value is changed to fit. Rows as dicts `may_omit` columns."""
    if table.schema.equals(schema):
        return table
    names = set(table.column_names)
    if names - set(schema.names) or (len(names) < len(schema) and not may_omit) or len(names) < table.num_columns:
        raise QueryError(
            f"the function {name} returned the columns {', '.join(table.column_names)}, "
            f"but its schema has {', '.join(schema.names)}; give all that it returns in schema="
        )
    columns = [
        _cast(table[field.name], field, name) if field.name in names else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(values: pa.ChunkedArray, field: pa.Field, name: str) -> pa.ChunkedArray | pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    try:
        if pa.types.is_map(field.type) and pa.types.is_struct(values.type):
            maps = (row and [item for item in row.items() if item[1] is not None] for row in values.to_pylist())
            return pa.array(maps, field.type)
        if lost := _dropped(values.type, field.type):
            raise pa.ArrowInvalid(lost)
        return values.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise QueryError(
            f"the function {name} returned {values.type} in the column {field.name!r}, whose type is {field.type} "
            f"({error}); declare a type that holds all of its values with schema="
        ) from None


def _dropped(given: pa.DataType, wanted: pa.DataType) -> str | None:
    """What Arrow's checked cast would lose without a word."""
    if pa.types.is_boolean(wanted) and (pa.types.is_integer(given) or pa.types.is_floating(given)):
        return "a number is no truth value"
    if pa.types.is_struct(given) and pa.types.is_struct(wanted):
        if extra := [field.name for field in given if field.name not in wanted.names]:
            return f"it has no field {extra[0]!r}"
        return next(filter(None, (_dropped(field.type, wanted[field.name].type) for field in given)), None)
    if given.num_fields == wanted.num_fields == 1:
        return _dropped(given.field(0).type, wanted.field(0).type)
    return None
