"""From a frame's relations to plans, for one run. Shuffles that the user asked for run on the way."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from millpond.datatype import DataType
from millpond.engine.binding.analysis import Analyser, Analysis
from millpond.engine.frames.relations import Blocks, Relation, Step
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import QueryError
from millpond.plan.duck.query_text import is_false, is_row_wise
from millpond.plan.duck.reader import Plan
from millpond.plan.expressions import column, sql
from millpond.plan.operators import Filter, Op, Opaque, Project, Scan, Shared, extend, union
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap, pipeline_scan
from millpond.plan.shapes import shape
from millpond.plan.sources.placeholder import Placeholder
from millpond.plan.sources.stored import Stored
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import BindTypes, Buckets, StoreRows
from millpond.plan.split.planner import stored_source
from millpond.plan.stages.backend import Backend
from millpond.plan.stages.writing import Sink, Write
from millpond.records import dataclass
from millpond.sqltext import identifier

# More partitions than this are not worked on in one task.
_LONGEST_UNION = 8

#: Makes the analyser of a step that heads a query, given the tables that it reads.
Analysers = Callable[[Step, Mapping[str, Placeholder]], Analyser]


@dataclass(frozen=True)
class Rows:
    """A relation as plans. All have the same columns, of which one may stand under several names."""

    names: tuple[str, ...]
    columns: tuple[str, ...]
    types: tuple[DataType, ...]
    partitions: tuple[Op, ...]
    #: All partitions as one plan, where there is a cheaper one than their union.
    together: Op | None = None

    def over_stored(self, scans: Sequence[Scan]) -> "Rows":
        together = replace(scans[0], source=Stored.joined([stored_source(scan) for scan in scans]))
        return replace(self, partitions=tuple(scans), together=together)

    def placeholder(self, name: str) -> Placeholder:
        first, count = shape(self.partitions[0]), sum(shape(part).rows for part in self.partitions)
        return Placeholder(name, self.names, self.types, [first.columns[c] for c in self.columns], count)

    @property
    def items(self) -> str:
        """SQL that gives the columns their names."""
        return ", ".join(f"{c} AS {identifier(name)}" for c, name in zip(self.columns, self.names, strict=True))

    def writes(self, sink: Sink, *, streams: bool = False) -> list[Write]:
        """The plans of the stage that brings these rows to a sink."""
        ops = self.partitions
        if len(ops) > 1 and (sink.is_single or sink.rearranges):
            ops = (self.together or union(ops, is_split=True),)
        items, names = self.items, tuple(zip(self.columns, self.names, strict=True))
        return [Write(sink.arrange(Plan(op, self.columns, self.names)), sink, items, streams, names) for op in ops]


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Relation, ABC):
    """Rows that come from Python, from a shuffle or from the workers' stores."""

    @abstractmethod
    def resolve(self, resolver: "Resolver") -> Rows: ...


class Resolver:
    def __init__(
        self, backend: Backend, inspector: SnapshotInspector, goal: Goal, blocks: Blocks, analysers: Analysers
    ) -> None:
        self.backend, self.inspector, self.goal = backend, inspector, goal
        self._blocks, self._analysers = blocks, analysers
        self._done: dict[Relation, Rows] = {}

    def rows(self, relation: Relation) -> Rows:
        """Asked twice, it gives plans with the same rows."""
        if relation not in self._done:
            assert isinstance(relation, Step | Table)
            rows = relation.resolve(self) if isinstance(relation, Table) else self._step(relation)
            if self._blocks.is_shared(relation) and not all(map(is_cheap, rows.partitions)):
                rows = self.stored(rows)
            self._done[relation] = rows
        return self._done[relation]

    def elsewhere(self, relation: Relation) -> Rows:
        """The rows of a relation that is no part of the frame."""
        root = Step(sql=f"FROM {relation.name}", inputs=(relation,))
        return Resolver(self.backend, self.inspector, self.goal, Blocks(root), self._analysers).rows(root)

    def stored(self, rows: Rows, *, persists: bool = False) -> Rows:
        return rows.over_stored(self.backend.drive(StoreRows(rows.partitions, self.goal, persists=persists)))

    def store(self, op: Op, buckets: Buckets | None = None) -> Scan:
        return self.backend.drive(self.backend.planner.store(op, self.goal, buckets))

    def whole(self, rows: Rows) -> Op:
        if rows.together:
            return rows.together
        if len(rows.partitions) > _LONGEST_UNION and not self.backend.planner.calls_python(rows.partitions[0]):
            return self.whole(self.stored(rows))
        return union(rows.partitions)

    def analysed(self, analyser: Analyser, analysis: Analysis) -> Rows:
        """The rows of a query, with the types of the user's text, and still with its placeholders."""
        schema, plan = analysis.schema or analyser.schema(analysis.job), analysis.plan
        try:
            found = self.backend.drive(BindTypes(plan.op))
        except QueryError as error:
            if analysis.is_text:
                raise
            return self.analysed(analyser, analyser.as_text(analysis.job, f"its plan is not valid SQL ({error})"))
        wanted = {name: type_name for name, (_, type_name) in zip(plan.columns, schema, strict=True)}
        casts = {name: DataType.parse(type_name) for name, type_name in wanted.items() if found[name].name != type_name}
        op = extend(plan.op, {name: sql(column_type.cast(name)) for name, column_type in casts.items()})
        types = tuple(casts.get(name, found[name]) for name in plan.columns)
        return Rows(tuple(name for name, _ in schema), plan.columns, types, (op,))

    def _step(self, step: Step) -> Rows:
        tables = {table.name: self.rows(table) for table in self._blocks.tables(step)}
        text = self._blocks.text(step, lambda: self.inspector.shadowed)
        placeholders = {name: rows.placeholder(name) for name, rows in tables.items()}
        analyser = self._analysers(replace(step, sql=text), placeholders)
        rows = self.analysed(analyser, analyser.analyse())
        (template,) = rows.partitions
        uses = Counter(source.name for _, source in _placeholders(template))
        # DuckDB drops the table under a condition that no row meets, though that is row-wise too.
        is_emptied = not uses and len(tables) == 1 and _has_no_rows(template)
        is_partial = step.is_partial or (is_emptied and is_row_wise(text, self.inspector.snapshot.functions.aggregates))
        tables = {name: tables[name] for name in (tables if is_partial else uses)}
        if is_partial:
            rows = replace(rows, partitions=self._for_each(template, tables))
        elif uses and pipeline_scan(template):  # row-wise work leaves each row in its partition
            ((name, read),) = tables.items()
            together = read.together and _bound(template, {name: (read, read.together)})
            rows = replace(rows, partitions=self._for_each(template, tables), together=together)
        elif uses:
            rows = replace(rows, partitions=(_bound(template, {n: (r, self.whole(r)) for n, r in tables.items()}),))
        # The user's own text has parameters, which could not be told from those of another in the same task.
        is_text = any(isinstance(op, Opaque) and op.job and op.job.parameters for op in template.walk())
        return self.stored(rows) if is_text and step is not self._blocks.root else rows

    def _for_each(self, template: Op, tables: Mapping[str, Rows]) -> tuple[Op, ...]:
        """A table of one partition is read whole beside each partition of the others."""
        counts = [len(rows.partitions) for rows in tables.values()]
        count = max(counts, default=1)
        if set(counts) - {1, count}:
            raise QueryError(
                f"the frames have {' and '.join(map(str, counts))} partitions, but need the same number, or one: "
                "repartition them alike"
            )
        repeated = {n: r for n, r in tables.items() if len(r.partitions) < count and not is_cheap(r.partitions[0])}
        tables = {**tables, **{name: self.stored(rows) for name, rows in repeated.items()}}
        return tuple(
            _bound(template, {name: (r, r.partitions[index % len(r.partitions)]) for name, r in tables.items()})
            for index in range(count)
        )


def _has_no_rows(op: Op) -> bool:
    filters = (below for below in op.walk() if isinstance(below, Filter))
    return pipeline_scan(op) is not None and any(is_false(f.condition) for f in filters)


def _placeholders(op: Op) -> list[tuple[Scan, Placeholder]]:
    return [(o, o.source) for o in op.walk() if isinstance(o, Scan) and isinstance(o.source, Placeholder)]


def _bound(template: Op, tables: Mapping[str, tuple[Rows, Op]]) -> Op:
    """The plan with each placeholder replaced."""
    scans = _placeholders(template)
    uses = Counter(source.name for _, source in scans)
    plans = {name: Shared(op) if uses[name] > 1 and not is_cheap(op) else op for name, (_, op) in tables.items()}
    done: dict[Op, Op] = {}
    for scan, source in scans:
        columns = tables[source.name][0].columns
        items = {name: column(columns[source.index(field)]) for name, field in scan.fields.items()}
        done[scan] = Project(plans[source.name], items)
    for old in template.walk():
        if old not in done:
            new = old.with_inputs(*(done[child] for child in old.inputs)) if old.inputs else old
            done[old] = Shared(prune(new.child, new.columns)) if isinstance(new, Shared) else new
    return prune(done[template], template.columns)
