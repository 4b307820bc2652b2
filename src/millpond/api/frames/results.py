"""Asking a frame for its rows: in each library's form, as files, or kept on the workers."""

import contextlib
import html
import logging
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from millpond import machine
from millpond.api.arguments.checks import whole_number
from millpond.api.arguments.extras import require
from millpond.api.frames.applying import in_order
from millpond.api.frames.value import FrameValue
from millpond.api.printing import print_result
from millpond.engine.frames.persisted import Persisted
from millpond.engine.frames.relations import Schema, Step
from millpond.engine.output import writing
from millpond.engine.output.sinks import ArrowSink, HeldSink
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import MillpondError
from millpond.executor import exports
from millpond.plan.duck import pivots
from millpond.sizes import parse_size
from millpond.sqltext import identifier
from millpond.storage.publishing.publish import Mode
from millpond.tasks import Result
from millpond.terminal import printable

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

log = logging.getLogger("millpond")

# How many times their size in Arrow the rows take in each form, with the copies made on the way.
_AS_ARROW, AS_FRAME, _AS_DICTS = 1.1, 3, 16
_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_CHARACTERS = 10, 20, 80
_TUPLES = 2048
_SHOWN_AS_TEXT = (*exports.TEXTUAL, "UHUGEINT", "INTERVAL", "TIME", "TIME_NS", "DATE", "TIMESTAMP")


def count(frame: FrameValue) -> int:
    ((rows,),) = _then(frame, f"SELECT count(*) FROM {frame.name}").rows()
    return int(rows)


def first_rows(frame: FrameValue, limit: int) -> FrameValue:
    frame = in_order(frame)
    return _then(frame, f"FROM {frame.name} LIMIT {limit}")


def persisted(frame: FrameValue) -> FrameValue:
    schema = None if callable(frame.lazy_schema) else frame.lazy_schema
    return replace(frame.over(Persisted.of(frame.engine, frame.relation), schema), is_ordered=frame.is_ordered)


def to_dicts(frame: FrameValue) -> list[dict[str, Any]]:
    from millpond.executor.arrow_values import check_for_python

    check_for_python(table := _exact(frame, _current_schema(frame), _AS_DICTS, exports.TEXTUAL))
    if twice := [name for name, times in Counter(table.column_names).items() if times > 1]:
        log.warning("a dict keeps only the last of the columns named %r; give them other names with AS", twice[0])
    rows: list[dict[str, Any]] = table.to_pylist()
    return rows


def tuples(frame: FrameValue) -> Generator[list[tuple[Any, ...]], None, None]:
    import pyarrow as pa

    from millpond.executor.arrow_values import check_for_python

    with contextlib.closing(batches(frame, exports.TEXTUAL)) as made:
        for batch in made:
            for start in range(0, batch.num_rows, _TUPLES):
                check_for_python(table := pa.Table.from_batches([batch.slice(start, _TUPLES)]))
                yield list(zip(*(values.to_pylist() for values in table.columns), strict=True))


def shaped_batches(frame: FrameValue, size: int | None, convert: Callable[[Any], Any]) -> Iterator[Any]:
    """With a size, all but the last have exactly that many rows."""
    import pyarrow as pa

    held: list[pa.RecordBatch] = []
    with contextlib.closing(batches(frame)) as made:
        if size is None:
            yield from map(convert, made)
            return
        for batch in made:
            while (room := size - sum(each.num_rows for each in held)) <= batch.num_rows:
                yield convert(pa.concat_batches([*held, batch.slice(0, room)]))
                held, batch = [], batch.slice(room)
            if batch.num_rows:
                held.append(batch)
    if held:
        yield convert(pa.concat_batches(held))


def as_arrays(batch: "pa.RecordBatch") -> dict[str, Any]:
    """Arrays of a fixed size give a further dimension."""
    import pyarrow as pa

    def array(values: pa.Array) -> Any:
        if pa.types.is_fixed_size_list(values.type) and not values.null_count:
            inner = array(values.flatten())
            return inner.reshape(len(values), values.type.list_size, *inner.shape[1:])
        return values.to_numpy(zero_copy_only=False, writable=True)

    return dict(zip(batch.schema.names, map(array, batch.columns), strict=True))


def show(frame: FrameValue, limit: int) -> None:
    with frame.working():
        print_result(first_rows(frame, limit).query, "table", frame.session._live().progress)


def described(frame: FrameValue) -> str:
    """With its columns, unless finding those would run a function or read a pivot's values."""
    state = "persisted" if isinstance(frame.relation, Persisted) else "not yet computed"
    is_sql = all(isinstance(each, Step) and not pivots.is_open(each.sql) for each in frame.relation.walk())
    schema: Schema = ()
    with contextlib.suppress(MillpondError):
        if not callable(frame.lazy_schema) and (is_sql or frame.lazy_schema is not None):
            schema = _current_schema(frame)
    columns = [f"{name} {kind}" for name, kind in schema[:_SHOWN_COLUMNS]]
    columns += [f"and {len(schema) - _SHOWN_COLUMNS} more"] * (len(schema) > _SHOWN_COLUMNS)
    return printable(f"<millpond.DataFrame, {state}{': ' * bool(columns)}{', '.join(columns)}>")


def batches(frame: FrameValue, as_text: Collection[str] = ()) -> Generator["pa.RecordBatch", None, None]:
    schema = _current_schema(frame)
    exported, names = _exported(frame, schema, as_text), [name for name, _ in schema]
    with contextlib.closing(streams(exported)) as readers:
        for reader in readers:
            yield from reader if exported is frame else (batch.rename_columns(names) for batch in reader)


def batch_reader(frame: FrameValue) -> "pa.RecordBatchReader":
    import pyarrow as pa

    # A consumer may ask for a stream only to see its schema, and the query must not start for that.
    schema = _exact(_then(frame, f"FROM {frame.name} LIMIT 0"), frame.schema, _AS_ARROW).schema
    schema = pa.schema(field.with_name(name) for field, name in zip(schema, frame.columns, strict=True))
    alike = (batch if batch.schema == schema else batch.cast(schema) for batch in batches(frame))
    return pa.RecordBatchReader.from_batches(schema, alike)


def to_arrow(frame: FrameValue) -> "pa.Table":
    from millpond.executor.arrow_values import may_be_altered

    if frame.lazy_schema is not None:
        return _exact(frame, frame.schema, _AS_ARROW)
    # Asking for the types costs as much as a small query, and the rows show whether that is needed.
    table = held(frame, _AS_ARROW)
    if not may_be_altered(table) or (exported := _exported(frame, _current_schema(frame))) is frame:
        return table
    names = table.column_names
    del table
    return held(exported, _AS_ARROW).rename_columns(names)


def to_pandas(frame: FrameValue) -> "pd.DataFrame":
    require("pandas", "to_pandas")
    from millpond.api.frames.pandas import as_pandas

    schema = _current_schema(frame)
    ((zone,),) = SnapshotInspector(frame.engine).ask("SELECT system.main.current_setting('TimeZone')")
    return as_pandas(_exact(frame, schema, AS_FRAME, exports.TEXTUAL), schema, zone)


def to_polars(frame: FrameValue) -> "pl.DataFrame":
    require("polars", "to_polars")
    import polars as pl

    from millpond.executor.arrow_values import for_polars, losses_in_frames

    table = _exact(frame, _current_schema(frame), AS_FRAME, exports.TEXTUAL)
    converted = pl.DataFrame(for_polars(table))
    for loss in losses_in_frames(table):
        log.warning("%s", loss)
    return converted


def to_html(frame: FrameValue) -> str:
    table = _exact(first_rows(frame, _SHOWN_ROWS + 1), frame.schema, _AS_DICTS, _SHOWN_AS_TEXT)
    head = "".join(f"<th>{_cell(name)}<br><small>{_cell(kind)}</small></th>" for name, kind in frame.schema)
    rows = list(zip(*(values.to_pylist() for values in table.columns), strict=True))
    body = "".join(f"<tr>{''.join(f'<td>{_cell(v)}</td>' for v in row)}</tr>" for row in rows[:_SHOWN_ROWS])
    caption = f"the first {_SHOWN_ROWS} rows" if len(rows) > _SHOWN_ROWS else f"{len(rows)} rows"
    return f"<table><caption>{caption}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def write(
    frame: FrameValue,
    path: str | os.PathLike[str],
    file_format: str,
    mode: Mode,
    partition_by: str | Sequence[str],
    compression: str | None,
    file_size: int | str | None,
    most_rows: int | None,
    *,
    escape_formulas: bool = False,
) -> None:
    with frame.working():
        writing.write(
            frame.query,
            os.fsdecode(path),
            file_format,
            mode,
            partition_by=[partition_by] if isinstance(partition_by, str) else partition_by,
            compression=compression,
            file_size=None if file_size is None else parse_size(file_size, "file size"),
            max_rows_per_file=None if most_rows is None else whole_number("max_rows_per_file", most_rows, 1),
            escape_formulas=escape_formulas,
        )


def _then(frame: FrameValue, sql: str) -> FrameValue:
    """As `derive`, for a query that cannot be wrong."""
    return frame.over(frame.step(sql), None)


def _current_schema(frame: FrameValue) -> Schema:
    """That of SQL text is not kept, since its tables may change before its rows are asked for again."""
    if frame.lazy_schema is not None:
        return frame.schema
    with frame.working():
        return frame.query.schema()


def _exported(frame: FrameValue, schema: Schema, as_text: Collection[str] = ()) -> FrameValue:
    """A frame whose values Arrow keeps, perhaps under other names. The types in `as_text` become text."""
    for name, kind in schema if exports.ZONED_TIME not in as_text else ():
        if exports.holds(kind, [exports.ZONED_TIME]):
            log.warning("Arrow's times have no offset, so the column %r loses its own; cast it to VARCHAR", name)
    columns = [identifier(str(number)) for number in range(len(schema))]
    items = [exports.exported(column, kind, as_text) for column, (_, kind) in zip(columns, schema, strict=True)]
    if items == columns:
        return frame
    return _then(frame, f"SELECT {', '.join(items)} FROM {frame.name} AS result({', '.join(columns)})")


def _exact(frame: FrameValue, schema: Schema, factor: float, as_text: Collection[str] = ()) -> "pa.Table":
    exported = _exported(frame, schema, as_text)
    table = held(exported, factor)
    return table if exported is frame else table.rename_columns([name for name, _ in schema])


def held(frame: FrameValue, factor: float) -> "pa.Table":
    import pyarrow as pa

    with frame.working(), writing.results_folder(frame.query) as folder:
        results = frame.query.collect(HeldSink(folder, int(machine.free_for_this_process() / factor)))
        return pa.concat_tables(reader.read_all() for reader in _readers(results))


def streams(frame: FrameValue) -> Generator["pa.RecordBatchReader", None, None]:
    connection = frame.session._live()
    with (
        frame.working(),
        writing.results_folder(frame.query) as folder,
        contextlib.closing(frame.query.stream(ArrowSink(folder))) as results,
    ):
        for reader in _readers(results):
            connection.progress.clear()
            yield reader


def _cell(value: object) -> str:
    text = "NULL" if value is None else printable(str(value)[: _SHOWN_CHARACTERS + 1])
    return html.escape(text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS))


def _readers(results: Iterable[Result]) -> Iterator["pa.RecordBatchReader"]:
    import pyarrow as pa

    for result in results:
        with pa.OSFile(os.path.join(str(result.folder), "rows.arrow")) as file:
            yield pa.ipc.open_stream(file)
        shutil.rmtree(str(result.folder))
