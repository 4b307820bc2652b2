"""The parts of a job that call users' Python: a function's rows as DuckDB's input, its schema, and lone calls."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from importlib import import_module

import cloudpickle
import duckdb
import pyarrow as pa

from millpond.executor.conversions import hints_from
from millpond.executor.inputs.arrow import ArrowSource
from millpond.executor.python.batches import Caller
from millpond.executor.python.conforming import conformed
from millpond.executor.python.functions import UserFunctions
from millpond.sizes import MiB
from millpond.sqltext import identifier
from millpond.storage.intermediate.shards import coalesce
from millpond.tasks import Code, FunctionCall, Row, Sample, SampledColumn, TaskError, TaskPlace, ToValue

# A sample goes on while it is this quick and light, since more rows tell more: a first 0 may be followed by 0.5.
_SAMPLE_SECONDS = 0.1
_SAMPLE_BYTES = 16 * MiB
_SAMPLE_FIRST_ROWS = 32


def preload(calls: Sequence[FunctionCall], threads: int, *, is_task: bool) -> None:
    """Libraries must not load under the ceiling."""
    pa.set_cpu_count(threads)
    for call in calls:
        import_module(call.batch_format if call.batch_format != "arrow" else "pyarrow")
    if is_task or any(
        call.kind not in ("batches", "groups", "runs of groups") or call.batch_format == "pandas" for call in calls
    ):
        pa.array([0]).to_pylist()  # this loads pandas, where that is installed
    if is_task:
        import_module("pyarrow.parquet")


def result_schema(connection: duckdb.DuckDBPyConnection, call: FunctionCall) -> pa.Schema:
    nulls = ", ".join(f"CAST(NULL AS {type_name}) AS {identifier(name)}" for name, type_name in call.schema)
    schema = connection.sql(f"SELECT {nulls} LIMIT 0").to_arrow_table().schema
    # An ENUM's labels go as text, which DuckDB checks.
    return pa.schema(field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field for field in schema)


def function_source(
    functions: UserFunctions, call: FunctionCall, reader: pa.RecordBatchReader, schema: pa.Schema, most_rows: int | None
) -> ArrowSource:
    def batches() -> Iterator[pa.RecordBatch]:
        for table in Caller(functions, call, most_rows, hints_from(reader.schema, schema)).results(reader):
            if table.num_rows:
                yield from conformed(table, schema, call.code.name, may_omit="rows" in call.kind).to_batches()
            del table

    return ArrowSource(
        schema, lambda: coalesce(batches(), MiB // 8) if call.kind == "groups" else batches(), None, most_rows
    )


def sample(
    connection: duckdb.DuckDBPyConnection,
    functions: UserFunctions,
    call: FunctionCall,
    reader: pa.RecordBatchReader,
    most_rows: int | None,
) -> Sample:
    caller, given = Caller(functions, call, most_rows, hints_from(reader.schema)), reader.schema
    schema, rows, sizes, began, room = pa.schema([]), 0, dict[str, int](), None, 0
    with reader:
        for table in caller.results(reader, _SAMPLE_FIRST_ROWS):
            began, room = began or time.monotonic(), room or functions.headroom()
            schema = _unified(schema, table, is_first=not rows)
            rows += table.num_rows
            sizes = {**sizes, **{name: sizes.get(name, 0) + table[name].nbytes for name in table.column_names}}
            is_costly = time.monotonic() - began > _SAMPLE_SECONDS or room - functions.headroom() > _SAMPLE_BYTES
            if rows and is_costly and not any(map(_is_open, schema.types)):
                break
    if not functions.rows and not rows and call.kind == "batches":
        for table in caller.called(given.empty_table(), 0):
            schema = table.schema
    elif not functions.rows and call.kind == "groups":
        with contextlib.suppress(TaskError):  # it may rightly count on a group having a row
            for table in caller.called(given.remove(len(given) - 1).empty_table(), 0):
                schema = table.schema
    columns = []
    for field in schema:
        same = given.field(field.name).type if given.names.count(field.name) == 1 else None
        is_kept = same is not None and (_is_like(field.type, same) or pa.types.is_null(field.type))
        width = sizes.get(field.name, 0) / max(1, rows)
        columns.append(
            SampledColumn(field.name, _type_name(connection, field.type), is_kept, _is_open(field.type), width)
        )
    return Sample(tuple(columns), functions.rows[call.code.name], rows)


def _unified(schema: pa.Schema, table: pa.Table, *, is_first: bool) -> pa.Schema:
    """The types of a table without rows are a last resort: pandas makes its empty columns floats or objects."""
    if is_first or not table.num_rows:
        return table.schema if is_first and table.num_columns else schema
    try:
        return pa.unify_schemas([schema, table.schema], promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # the run will name the column
        return schema


def _is_open(data_type: pa.DataType) -> bool:
    fields = (data_type.field(index) for index in range(data_type.num_fields))
    return bool(pa.types.is_null(data_type)) or any(_is_open(field.type) for field in fields)


def _is_like(returned: pa.DataType, given: pa.DataType) -> bool:
    """Whether a column may keep the type that it came with. Python's decimals have only the digits that they need."""
    if pa.types.is_decimal(returned) and pa.types.is_decimal(given):
        return bool(returned == given or (given.precision == 38 and returned.scale <= given.scale))
    return bool(returned == given and not pa.types.is_dictionary(given) and not pa.types.is_string(given))


def _type_name(connection: duckdb.DuckDBPyConnection, data_type: pa.DataType) -> str:
    if pa.types.is_decimal(data_type):
        return f"DECIMAL(38, {data_type.scale})"
    if pa.types.is_float16(data_type):
        return "FLOAT"
    empty = pa.Table.from_batches([], pa.schema([("value", data_type)]))  # `empty_table` would load pandas
    name = str(connection.from_arrow(empty).types[0])
    return name.replace('"NULL"', "VARCHAR")


def task_rows(
    functions: UserFunctions, code: Code, place: TaskPlace, readers: Sequence[pa.RecordBatchReader]
) -> list[Row]:
    """Each task is an object of its own, which is not kept."""
    try:
        function = functions.load(code)
        with functions.calling(code, 1, settles=False):
            return list(function(place, readers))
    finally:
        functions.forget(code)


def value(functions: UserFunctions, output: ToValue) -> bytes:
    function = functions.load(output.code)
    functions.forget(output.code)
    with functions.calling(output.code, 1):
        data: bytes = cloudpickle.dumps(function(**output.keywords))
    return data
