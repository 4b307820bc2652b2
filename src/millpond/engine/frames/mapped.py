"""A Python function over a frame's rows, and finding out what it returns."""

import threading
from dataclasses import field, replace

from millpond.datatype import DataType
from millpond.engine.actions.actions import title_of
from millpond.engine.frames.code import Shipped
from millpond.engine.frames.relations import Relation, Schema, Step
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.errors import QueryError
from millpond.events import FOR_SCHEMA
from millpond.executor import exports
from millpond.plan.columns import HANDLE, Column, fixed_width, of_type
from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.operators import Apply, Op, Project
from millpond.plan.split.goal import Goal
from millpond.plan.stages.writing import Sink
from millpond.records import dataclass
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
    #: The action that sampled it.
    sampled_by: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mapped(Table):
    function: Shipped
    call: FunctionCall
    returns: Returns
    #: For groups, how many of the input's last columns are their keys, which the function does not see.
    keys: int = 0
    #: As in `Apply`.
    unsplit: str = ""

    def recipe(self) -> object:
        return self.call.code.digest

    def schema(self, engine: Engine) -> Schema:
        with self.returns.lock:
            if self.returns.schema is None:
                with engine.actions.doing(lambda: title_of(self), prepares=True):
                    self.returns.schema, self.returns.sampled_by = self._sampled(engine), engine.actions.current
            return self.returns.schema

    def resolve(self, resolver: Resolver) -> Rows:
        schema = self.schema(resolver.inspector.engine) if resolver.backend.samples_functions else self.returns.schema
        if resolver.backend.runs_stages:
            resolver.inspector.engine.actions.join(self.returns.sampled_by)
        rows = resolver.rows(self.inputs[0])
        if schema is None:  # `explain` takes it to return the columns that it is given
            given_types = [(name, kind.name) for name, kind in zip(rows.names, rows.types, strict=True)]
            schema = given_types[: len(given_types) - self.keys]
        call = replace(self.call, schema=tuple((name, _in_arrow(type_name)) for name, type_name in schema))
        seen = len(rows.columns) - self.keys
        names, types = tuple(name for name, _ in schema), tuple(DataType.parse(type_name) for _, type_name in schema)
        outputs = {fresh(): self._column(*each) for each in zip(names, types, strict=True)}
        typed = list(zip(rows.columns, rows.types, strict=True))
        given = {fresh(): _exported(name, kind.name) for name, kind in typed[:seen]}
        # A sort key tells apart what a collation, or the length of a month, makes equal. A hash does not.
        keys = {
            fresh(): sql(f"hash({n})") if t.has_collation or t.holds("INTERVAL") else column(n) for n, t in typed[seen:]
        }
        arguments = tuple(zip(rows.names, given, strict=False))
        restored = {
            name: _as(column(name), _in_arrow(kind), kind) for name, (_, kind) in zip(outputs, schema, strict=True)
        }

        def applied(op: Op) -> Op:
            rows, growth = Project(op, given | keys), self.returns.growth
            return Project(Apply(rows, call, arguments, outputs, tuple(keys), growth, self.unsplit), restored)

        ops = tuple(map(applied, [resolver.whole(rows)] if keys else rows.partitions))
        return Rows(names, tuple(outputs), types, ops)

    def _column(self, name: str, data_type: DataType) -> Column:
        measured = None if fixed_width(data_type) else self.returns.widths.get(name)
        return of_type(data_type) if measured is None else replace(of_type(data_type), width=HANDLE + measured)

    def _sampled(self, engine: Engine) -> Schema:
        """Call the function on the first rows, or on the first groups, whole."""
        given = Query(engine, self.inputs[0]).schema()
        sample = Sample((), -1, 0)
        for rows, groups in zip(_SAMPLE_ROWS, _SAMPLE_GROUPS, strict=True):
            query, seen = Query(engine, self._head(self.inputs[0], given, rows, groups)), sample.rows_in
            (result,) = query.collect(_SampleSink(self.call))
            ((columns, *counts),) = result.rows
            sample = Sample(tuple(SampledColumn(*each) for each in columns), *counts)
            is_all = sample.rows_in == seen or (sample.rows_in < rows and not self.keys)
            if is_all or (sample.rows_out and not any(c.is_open for c in sample.columns)):
                break
        if not sample.columns:  # it has returned nothing at all
            return given[: len(given) - self.keys]
        if len({c.name.encode().lower() for c in sample.columns}) < len(sample.columns):
            listed = ", ".join(c.name for c in sample.columns)
            raise QueryError(f"the function {self.call.code.name} returned columns of the same name: {listed}")
        self.returns.widths = {c.name: c.width for c in sample.columns}
        self.returns.growth = max(sample.rows_out / max(1, sample.rows_in), 0.1)
        return [(c.name, dict(given)[c.name] if c.is_kept else c.type) for c in sample.columns]

    def _head(self, source: Relation, given: Schema, rows: int, groups: int) -> Step:
        shown = given[: len(given) - self.keys]
        values = {identifier(name): exports.exported(identifier(name), kind, exports.ALTERED) for name, kind in shown}
        altered = [f"{value} AS {name}" for name, value in values.items() if value != name]
        keys = [identifier(name) for name, _ in given[len(shown) :]]
        seen = "*" + f" EXCLUDE ({', '.join(keys)})" * bool(keys) + f" REPLACE ({', '.join(altered)})" * bool(altered)
        if not keys:
            return Step(sql=f"SELECT {seen} FROM {source.name} LIMIT {rows}", inputs=(source,))
        first = f"SELECT DISTINCT {', '.join(keys)} FROM (FROM {source.name} LIMIT {rows}) ORDER BY ALL LIMIT {groups}"
        matches = " AND ".join(f"r.{key} IS NOT DISTINCT FROM f.{key}" for key in keys)
        order = "system.main.create_sort_key(" + ", ".join(f"{key}, 'ASC NULLS LAST'" for key in keys) + ")"
        joined = f"{source.name} AS r SEMI JOIN ({first}) AS f ON {matches}"
        return Step(sql=f"SELECT {seen}, {order} FROM {joined} ORDER BY {order} ASC", inputs=(source,))


def _in_arrow(type_name: str) -> str:
    """The type in which a function sees a column."""
    return exports.with_text_for(type_name, exports.ALTERED)


def _exported(name: str, type_name: str) -> Expression:
    value = exports.exported(name, type_name, exports.ALTERED)
    return column(name) if value == name else sql(value)


def _as(value: Expression, given: str, wanted: str) -> Expression:
    return value if given == wanted else sql(f"CAST({value.sql} AS {wanted})")


@dataclass(frozen=True)
class _SampleSink(Sink):
    call: FunctionCall
    is_single = True
    label = FOR_SCHEMA

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=ToSample(self.call))
