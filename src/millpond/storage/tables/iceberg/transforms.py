"""Partition values that are not a column's own, computed on batches as pyiceberg defines them."""

from collections.abc import Sequence

import pyarrow as pa
from pyiceberg.transforms import parse_transform

from millpond.datatype import DataType
from millpond.storage.tables.iceberg.schemas import new_fields


def with_transforms(wanted: Sequence[tuple[str, str, str, str]], rows: pa.Table) -> pa.Table:
    """Each of `wanted` is the name of a new column, a transform, and the name and type of the column that it is of."""
    for name, transform, source, type_name in wanted:
        (field,) = new_fields(((source, DataType.parse(type_name)),))
        values = rows[source].combine_chunks()
        if type_name == "UUID":  # which comes as text
            values = pa.array(
                [text and bytes.fromhex(text.replace("-", "")) for text in values.to_pylist()], pa.binary()
            )
        elif pa.types.is_timestamp(values.type) and values.type.tz:
            values = values.cast(pa.timestamp("us", "UTC"))
        values = parse_transform(transform).pyarrow_transform(field.field_type)(values)
        rows = rows.append_column(name, values if transform.startswith("truncate") else values.cast(pa.int32()))
    return rows
