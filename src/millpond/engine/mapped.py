"""A Python function over a frame's rows, and finding out what it returns."""

import threading
from dataclasses import dataclass, field, replace

from millpond.engine.code import Shipped
from millpond.engine.query import Query
from millpond.engine.relations import Relation, Schema, Step, Table
from millpond.engine.resolver import Resolver, Rows
from millpond.engine.sinks import Sink
from millpond.engine.state import State
from millpond.errors import QueryError
from millpond.plan.columns import HANDLE, Column, fixed_width, of_type
from millpond.plan.expressions import Type, fresh
from millpond.plan.operators import Apply, Op
from millpond.plan.split.goal import Goal
from millpond.sqltext import identifier
from millpond.tasks import FunctionCall, Job, Sample, SampledColumn, ToSample

# The rows of each try at a sample. A later one is made only if the function has returned no rows, or only NULLs.
_SAMPLE_ROWS = (4096, 262_144, 16_777_216)
_SAMPLE_GROUPS = (8, 512, 32_768)


@dataclass
class Returns:
    """What a function returns, once that is known."""

    schema: Schema | None
    widths: dict[str, float] = field(default_factory=dict)
    growth: float = 1
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mapped(Table):
    function: Shipped
    call: FunctionCall
    returns: Returns
    #: For groups, how many of the input's last columns are their keys, which the function does not see.
    keys: int = 0

    def schema(self, state: State) -> Schema:
        with self.returns.lock:
            if self.returns.schema is None:
                self.returns.schema = self._sampled(state)
            return self.returns.schema

    def resolve(self, resolver: Resolver) -> Rows:
        schema, rows = self.schema(resolver.stages.state), resolver.rows(self.inputs[0])
        call, seen = replace(self.call, schema=tuple(schema)), len(rows.columns) - self.keys
        outputs = {fresh(): self._column(name, type_name) for name, type_name in schema}
        arguments, keys = tuple(zip(rows.names[:seen], rows.columns, strict=False)), rows.columns[seen:]
        inputs = [resolver.whole(rows)] if keys else rows.partitions
        ops = tuple(Apply(op, call, arguments, outputs, keys, self.returns.growth) for op in inputs)
        return Rows(tuple(name for name, _ in schema), tuple(outputs), tuple(Type(t) for _, t in schema), ops)

    def _column(self, name: str, type_name: str) -> Column:
        measured = None if fixed_width(type_name) else self.returns.widths.get(name)
        return of_type(type_name) if measured is None else replace(of_type(type_name), width=HANDLE + measured)

    def _sampled(self, state: State) -> Schema:
        """Call the function on the first rows, or on the first groups, whole."""
        given = Query(state, self.inputs[0]).schema()
        names, sample = [identifier(name) for name, _ in given], Sample((), -1, 0)
        for rows, groups in zip(_SAMPLE_ROWS, _SAMPLE_GROUPS, strict=True):
            query, seen = Query(state, self._head(self.inputs[0], names, rows, groups)), sample.rows_in
            (result,) = query.collect(_SampleSink(self.call))
            ((columns, *counts),) = result.rows
            sample = Sample(tuple(SampledColumn(*column) for column in columns), *counts)
            is_all = sample.rows_in == seen or (sample.rows_in < rows and not self.keys)
            if is_all or (sample.rows_out and not any(column.is_open for column in sample.columns)):
                break
        if not sample.columns:  # it has returned nothing at all
            return given[: len(given) - self.keys]
        if len({column.name.lower() for column in sample.columns}) < len(sample.columns):
            listed = ", ".join(column.name for column in sample.columns)
            raise QueryError(f"the function {self.call.code.name} returned columns of the same name: {listed}")
        self.returns.widths = {column.name: column.width for column in sample.columns}
        self.returns.growth = max(sample.rows_out / max(1, sample.rows_in), 0.1)
        return [(c.name, dict(given)[c.name] if c.is_kept else c.type) for c in sample.columns]

    def _head(self, source: Relation, names: list[str], rows: int, groups: int) -> Step:
        if not self.keys:
            return Step(sql=f"FROM {source.name} LIMIT {rows}", inputs=(source,))
        seen, keys = ", ".join(names[: -self.keys]), names[-self.keys :]
        first = f"SELECT DISTINCT {', '.join(keys)} FROM (FROM {source.name} LIMIT {rows}) ORDER BY ALL LIMIT {groups}"
        matches = " AND ".join(f"r.{key} IS NOT DISTINCT FROM f.{key}" for key in keys)
        order = "create_sort_key(" + ", ".join(f"{key}, 'ASC NULLS LAST'" for key in keys) + ")"
        joined = f"{source.name} AS r SEMI JOIN ({first}) AS f ON {matches}"
        return Step(sql=f"SELECT {seen}, {order} FROM {joined} ORDER BY {order} ASC", inputs=(source,))


@dataclass(frozen=True)
class _SampleSink(Sink):
    call: FunctionCall
    is_single = True
    label = "a sample of what a function returns"

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=ToSample(self.call))
