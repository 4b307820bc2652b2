"""Batches as users' functions take and return them."""

import contextlib
import datetime
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from millpond.errors import QueryError

#: The types that columns of these names are likely to have, for values whose type Arrow would not find by itself.
Hints = Mapping[str, pa.DataType]
_NO_HINTS: Hints = {}


def given_as(table: pa.Table, batch_format: str) -> Any:
    if batch_format == "polars":
        import polars

        return polars.from_arrow(table)
    if batch_format != "pandas":
        return table
    import pandas as pd

    frame = table.to_pandas(date_as_object=False, use_threads=False)
    for index, values in enumerate(table.columns):  # beside NULLs pandas has floats, which would round large integers
        if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
            name = "boolean" if pa.types.is_boolean(values.type) else str(values.type).title().replace("Ui", "UI")
            frame.isetitem(index, pd.api.types.pandas_dtype(name).__from_arrow__(values))
        elif values.type.num_fields and not _is_plain_list(values):
            frame.isetitem(index, pd.Series(values.to_pylist(maps_as_pydicts="lossy"), dtype=object))
    return frame


def _is_plain_list(values: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(values.type) or pa.types.is_map(values.type) or values.type.field(0).type.num_fields:
        return False
    return not any(chunk.flatten().null_count for chunk in values.chunks)


def rows_of(table: pa.Table) -> list[dict[str, Any]]:
    has_maps = any("map<" in str(data_type) for data_type in table.schema.types)
    rows: list[dict[str, Any]] = table.to_pylist(maps_as_pydicts="lossy") if has_maps else table.to_pylist()
    return rows


def hints_from(*schemas: pa.Schema) -> Hints:
    """Arrow takes a dict for a struct, and a time for one in microseconds."""
    return {f.name: f.type for schema in schemas for f in schema if "map<" in str(f.type) or "[ns" in str(f.type)}


def tables_in(value: Any, name: str, hints: Hints = _NO_HINTS) -> Iterator[pa.Table]:
    """What a function has returned: a table of any library, columns by name, rows, nothing, or an iterator of those."""
    if isinstance(value, Iterator) or (isinstance(value, list | tuple) and value and not isinstance(value[0], Mapping)):
        for part in value:
            yield from tables_in(part, name, hints)
    elif value is not None:
        yield as_table(value, name, hints)


def as_table(value: Any, name: str, hints: Hints = _NO_HINTS) -> pa.Table:
    pandas = sys.modules.get("pandas")
    is_pandas = pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)
    if not (is_pandas or isinstance(value, Mapping | list | tuple) or hasattr(value, "__arrow_c_stream__")):
        raise QueryError(f"the function {name} returned {type(value).__name__}, where a table or rows were expected")
    try:
        if is_pandas:
            return _from_pandas(value, name, hints)
        if isinstance(value, list | tuple):
            return _from_rows(value, name, hints)
        if isinstance(value, Mapping):
            count = next((len(values) for values in value.values() if _is_column(values)), 1)
            columns = {str(key): values if _is_column(values) else [values] * count for key, values in value.items()}
            return pa.table({key: _column(values, hints.get(key)) for key, values in columns.items()})
        return value if isinstance(value, pa.Table) else pa.table(value)
    except (TypeError, ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise QueryError(f"what the function {name} returned is no table: {error}") from None


def _from_pandas(value: Any, name: str, hints: Hints) -> pa.Table:
    """A series with labels is a row, as `frame.sum()` is; any other is a column."""
    if value.ndim == 1 and len(value) and value.index.name is None and all(isinstance(k, str) for k in value.index):
        return _from_rows([value.to_dict()], name, hints)
    frame = with_named_index(value if value.ndim == 2 else value.to_frame())
    pairs = [(str(key), values) for key, values in frame.items()]
    return pa.Table.from_arrays([_column(values, hints.get(key)) for key, values in pairs], [key for key, _ in pairs])


def with_named_index(frame: Any) -> Any:
    """An index that has a name becomes columns, but for those levels that are columns already."""
    levels = {number: name for number, name in enumerate(frame.index.names) if name not in frame.columns}
    return frame.reset_index(list(levels)) if any(name is not None for name in levels.values()) else frame


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _from_rows(rows: Sequence[Any], name: str, hints: Hints) -> pa.Table:
    if wrong := [row for row in rows if not isinstance(row, Mapping)][:1]:
        raise QueryError(f"the function {name} returned {type(wrong[0]).__name__}, where a row as a dict was expected")
    names = dict.fromkeys(key for row in rows for key in row)
    if rows and not names:
        raise QueryError(f"the function {name} returned rows without any column")
    return pa.table({str(key): _column([row.get(key) for row in rows], hints.get(key)) for key in names})


def _column(values: Any, hint: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if getattr(values, "ndim", 1) > 1:  # a matrix, with a row for each row
        values = list(values) if values.ndim == 2 else values.tolist()
    is_objects = isinstance(values, list) or str(getattr(values, "dtype", "")) == "object"
    if hint is not None and is_objects and isinstance(next((v for v in values if v is not None), None), _HINTED):
        with contextlib.suppress(TypeError, ValueError):
            return pa.array(values, hint)
    array = pa.array(values)
    if is_objects and pa.types.is_date(array.type) and any(isinstance(v, datetime.datetime) for v in values):
        raise TypeError("a column has both dates and times")
    return array


_HINTED = Mapping, list, datetime.datetime
