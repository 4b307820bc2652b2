"""Bringing a translated plan's rows to where they are wanted: the program, a frame of Millpond's, or Polars' sinks."""

import contextlib
import functools
import os
import pickle
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa

from millpond.api.connection import Connected
from millpond.api.frames import mapping, results
from millpond.api.frames.value import FrameValue
from millpond.api.polars_plans import carriers, dsl, kernels
from millpond.api.polars_plans.dsl import Tree
from millpond.api.polars_plans.graph import SqlStep, order_by
from millpond.api.polars_plans.view import View
from millpond.engine.execution.tasks import TaskOptions
from millpond.engine.frames.code import Shipped, ship
from millpond.engine.frames.relations import Relation
from millpond.engine.output import writing
from millpond.engine.session.inspector import SnapshotInspector
from millpond.events import FITS, Stage
from millpond.executor import conversions
from millpond.plan.operators import Op
from millpond.plan.split.goal import Goal
from millpond.plan.stages.writing import Sink
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.storage.publishing.publish import Mode
from millpond.storage.stores.remote import is_url
from millpond.tasks import Job, Result, Stream, ToTask

_COMPRESSIONS = {
    "Uncompressed": "uncompressed",
    "Snappy": "snappy",
    "Lz4Raw": "lz4_raw",
    "Zstd": "zstd",
    "Gzip": "gzip",
}


def last_step(view: View, *, keeps_order: bool) -> SqlStep:
    order = order_by(view.order if keeps_order and not view.is_sorted else ())
    return SqlStep(
        (view.step,), {each: each.typed for each in view.columns.values()}, lambda rows: f"FROM {rows}{order}"
    )


@dataclass(frozen=True)
class TranslatedRows:
    frame: FrameValue
    columns: kernels.Columns

    @staticmethod
    def of(session: Connected, view: View, relation: Relation) -> "TranslatedRows":
        return TranslatedRows(FrameValue.of(session, relation), {n: (c.name, c.dtype) for n, c in view.columns.items()})

    @property
    def schema(self) -> dict[str, carriers.Dtype]:
        return {name: dtype for name, (_, dtype) in self.columns.items()}

    def collected(self) -> pl.DataFrame:
        return carriers.from_arrow(results.held(self.frame, results.AS_FRAME), self.columns)

    def batches(self) -> Iterator[pl.DataFrame]:
        for reader in results.streams(self.frame):
            yield from (carriers.from_arrow(pa.Table.from_batches([batch]), self.columns) for batch in reader)

    def named(self) -> FrameValue:
        """With Polars' names, and the types that `from_polars` would give."""
        if not all(map(carriers.is_native, self.schema.values())):
            return mapping.mapped(self.frame, "batches", functools.partial(_as_arrow, self.columns), schema=None)
        items = ", ".join(f"{column} AS {identifier(name)}" for name, (column, _) in self.columns.items())
        return self.frame.over(self.frame.step(f"SELECT {items} FROM {self.frame.name}"), None)

    def sink(self, node: Tree) -> None:
        if compression := self._plain_parquet(node["Sink"]["payload"]):
            with self.frame.working():
                path = node["Sink"]["payload"]["File"]["target"]["inner"]
                writing.write(self.named().query, path, "parquet", Mode.OVERWRITE, compression=compression)
            return
        source = dsl.read(kernels.streamed(None, self.schema).serialize())
        with (
            _as_task(dsl.with_inputs(node, lambda _: source), self.columns) as task,
            self.frame.working(),
            writing.results_folder(self.frame.query) as folder,
        ):
            self.frame.query.collect(_PolarsSink(ship(self.frame.engine, task, name="Polars sink"), folder))

    def _plain_parquet(self, payload: Tree) -> str | None:
        """Its compression, if DuckDB can write a file that Polars reads as it would its own. That is much faster."""
        file = payload.get("File", {}) if isinstance(payload, dict) else {}
        if (options := file.get("file_format", {}).get("Parquet")) is None or not self.columns:
            return None
        path, (compression, level) = file["target"]["inner"], dsl.parts(options["compression"])
        usual = _usual_parquet() | {"compression": options["compression"]}
        is_here = not is_url(path) and (
            file["unified_sink_args"]["mkdir"] or os.path.isdir(os.path.dirname(path) or ".")
        )
        is_named = path.endswith(".parquet") and len({name.lower() for name in self.columns} - {""}) == len(
            self.columns
        )
        is_plain = options == usual and level is None and all(map(carriers.is_native, self.schema.values()))
        return _COMPRESSIONS.get(compression) if is_here and is_named and is_plain else None


@functools.cache
def _usual_parquet() -> Tree:
    sink = dsl.read(pl.LazyFrame().sink_parquet("any.parquet", lazy=True).serialize())
    return sink["Sink"]["payload"]["File"]["file_format"]["Parquet"]


def _as_arrow(columns: kernels.Columns, rows: pa.Table) -> pa.Table:
    return conversions.from_polars(carriers.from_arrow(rows, columns))


@contextlib.contextmanager
def _as_task(node: Tree, streams: kernels.Columns | None = None) -> Iterator[kernels.InOneTask]:
    """A sink to one local file writes it in a hidden folder first, so that a failure leaves no half of it."""
    payload = node["Sink"]["payload"] if "Sink" in node else None
    file = payload.get("File") if isinstance(payload, dict) else None
    path = file["target"]["inner"] if file else ""
    if (
        not file
        or is_url(path)
        or not os.path.isdir(os.path.dirname(path) or ".")
        or (os.path.lexists(path) and not os.path.isfile(path))
    ):
        yield kernels.InOneTask(dsl.written(node), streams)
        return
    folder = tempfile.mkdtemp(prefix=".millpond-", dir=os.path.dirname(path := os.path.realpath(path)))
    draft = os.path.join(folder, os.path.basename(path))
    file = file | {"target": {"inner": draft}, "unified_sink_args": file["unified_sink_args"] | {"mkdir": False}}
    try:
        yield kernels.InOneTask(dsl.written({"Sink": node["Sink"] | {"payload": {"File": file}}}), streams)
        os.replace(draft, path)
    finally:
        os.rename(folder, f"{folder}-done")  # after an error, a thread of Polars' may yet be about to create the file
        shutil.rmtree(f"{folder}-done")


@dataclass(frozen=True)
class _PolarsSink(Sink):
    function: Shipped
    folder: str
    is_single = True
    label = "a sink of Polars'"

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        rows = Stream(job.sql, job.inputs, job.output_rows)
        # The journal cannot tell whether the files that it wrote in an earlier run are still there.
        code = replace(self.function.code, digest=os.urandom(16).hex())
        return replace(job, sql="", inputs={}, output=ToTask(code, self.folder, (rows,)))


def in_one_task(session: Connected, root: Tree, unsplit: Sequence[tuple[str, str]] = ()) -> pl.DataFrame:
    """Polars runs the whole plan, under the limit."""
    connection = session._live()
    engine, runtime = connection.engine, connection.runtime
    stage = Stage(runtime.new_id(), "Polars", 1, runtime.config.capacity, tuple(unsplit), FITS)
    with _as_task(root) as task, connection.working(), engine.execution() as execution:
        shipped, folder = ship(engine, task, name="Polars"), runtime.scratch.new_folder("result")
        runtime.scratch.tie(folder, shipped)
        job = SnapshotInspector(engine).job("", ToTask(shipped.code, str(folder)), catalog=False)
        result: Result = execution.run_whole(job, "Polars' plan", stage, TaskOptions(may_split=not unsplit))
    for (warning,) in result.rows:
        warnings.warn(pickle.loads(warning), stacklevel=1)
    return pl.DataFrame.deserialize(os.path.join(str(result.folder), kernels.RESULT))
