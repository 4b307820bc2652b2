"""Turning the runs of equal keys in sorted rows into lists, which in Arrow copies none of their values."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import reduce

import _duckdb
import pyarrow as pa
import pyarrow.compute as pc

from millpond.executor.inputs.arrow import ArrowSource
from millpond.sizes import MiB
from millpond.sqltext import literal
from millpond.tasks import Cause, Failure, TaskError

# Small decimals keep their width, and nothing becomes a view or an extension type, which few of Arrow's kernels take.
_SETTINGS = {
    "arrow_output_version": "1.5",
    "arrow_lossless_conversion": "false",
    "arrow_large_buffer_size": "false",
    "arrow_output_list_view": "false",
    "produce_arrow_string_view": "false",
}
# Offsets have 32 bits. A piece with a longer run goes to DuckDB's own aggregate, as after any lack of memory.
_LONGEST_RUN_BYTES = 512 * MiB


@contextlib.contextmanager
def plain_arrow(connection: _duckdb.DuckDBPyConnection) -> Iterator[None]:
    """For opening a stream, which keeps the settings that it began with."""

    def apply(values: Iterable[str]) -> None:
        statements = (f"SET {name} = {literal(value)}" for name, value in zip(_SETTINGS, values, strict=True))
        connection.execute(";".join(statements)).fetchall()

    current = ", ".join(f"current_setting('{name}')::VARCHAR" for name in _SETTINGS)
    (before,) = connection.execute(f"SELECT {current}").fetchall()
    apply(_SETTINGS.values())
    try:
        yield
    finally:
        apply(before)


def runs_source(reader: pa.RecordBatchReader, keys: int) -> ArrowSource:
    fields = [f if n < keys else f.with_type(pa.list_(f.type)) for n, f in enumerate(reader.schema)]
    schema = pa.schema(fields)
    return ArrowSource(schema, lambda: _runs(reader, keys, schema), None, None)


def _runs(batches: Iterable[pa.RecordBatch], keys: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    unfinished: list[pa.RecordBatch] = []  # the last run so far, which the next batch may continue
    size = 0
    for batch in (batch for batch in batches if batch.num_rows):
        starts = _starts(batch, keys)
        last = starts[-1].as_py()
        continues = bool(unfinished) and len(_starts(pa.concat_batches([unfinished[-1][-1:], batch[:1]]), keys)) == 1
        if unfinished and (last or not continues):
            head = [batch[: starts[1].as_py()]] if continues else []
            yield _one_run([*unfinished, *head], keys, schema)
            unfinished, size, starts = [], 0, starts[len(head) :]
        if len(starts) > 1:
            yield _listed(batch, starts, keys, schema)
        unfinished.append(batch[last:])
        if (size := size + unfinished[-1].nbytes) > _LONGEST_RUN_BYTES:
            raise TaskError(Failure(Cause.MEMORY, "one group is too large for a list in Arrow"))
    if unfinished:
        yield _one_run(unfinished, keys, schema)


def _starts(batch: pa.RecordBatch, keys: int) -> pa.Array:
    """The first row of each run."""
    changes = reduce(pc.or_, (_differs(values[1:], values[:-1]) for values in batch.columns[:keys]))
    return pc.indices_nonzero(pa.concat_arrays([pc.is_null(pa.nulls(1)), changes])).cast(pa.int32())


def _differs(one: pa.Array, other: pa.Array) -> pa.Array:
    unequal = pc.not_equal(one, other)
    return pc.coalesce(unequal, pc.xor(one.is_null(), other.is_null())) if unequal.null_count else unequal


def _one_run(parts: list[pa.RecordBatch], keys: int, schema: pa.Schema) -> pa.RecordBatch:
    rows = pa.concat_batches(parts)
    return _listed(rows, pa.arange(0, rows.num_rows + 1, rows.num_rows).cast(pa.int32()), keys, schema)


def _listed(rows: pa.RecordBatch, offsets: pa.Array, keys: int, schema: pa.Schema) -> pa.RecordBatch:
    firsts = [values.take(offsets[:-1]) for values in rows.columns[:keys]]
    lists = [pa.ListArray.from_arrays(offsets, values) for values in rows.columns[keys:]]
    return pa.RecordBatch.from_arrays([*firsts, *lists], schema=schema)
