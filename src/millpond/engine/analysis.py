"""From the user's text to a plan, or else to that text as one opaque operator."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from millpond.engine.parameters import as_numbers
from millpond.engine.relations import Schema, Step
from millpond.engine.state import State
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.duck import dialect, pivots
from millpond.plan.duck.reader import Plan, read_plan
from millpond.plan.duck.retype import retyped
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tables import Surroundings
from millpond.plan.expressions import fresh
from millpond.plan.memory import plan_need
from millpond.plan.operators import Opaque, Scan
from millpond.plan.sources.files import list_files
from millpond.plan.sources.ipc import Ipc
from millpond.plan.sources.late_values import LateValue
from millpond.plan.sources.placeholder import Placeholder
from millpond.plan.sources.simple import positional
from millpond.sqltext import identifier
from millpond.storage import stamps
from millpond.tasks import Failure, FileStamp, Job, ToTypes


@dataclass(frozen=True)
class Analysis:
    plan: Plan
    #: Runs the user's own text.
    job: Job
    stamps: tuple[FileStamp, ...]
    version: int
    #: Known only where the plan is that text, as one opaque operator.
    schema: Schema | None = None

    @property
    def is_text(self) -> bool:
        return self.schema is not None

    def is_current(self, state: State) -> bool:
        try:
            stamps.verify(self.stamps)
        except QueryError:
            return False
        return self.version == state.version and self.job.environment.folder == os.getcwd()


@dataclass
class Lessons:
    """What earlier runs of a query have shown."""

    late_values: list[LateValue] = field(default_factory=list)
    is_too_deep: bool = False


class Analyser:
    def __init__(
        self,
        state: State,
        step: Step,
        tables: Mapping[str, Placeholder],
        lessons: Lessons,
        fetch: Callable[[str], Sequence[str]],
    ) -> None:
        """`fetch` runs a query of one column, as the values of a pivot need."""
        self._state, self._written, self._parameters = state, step.sql, step.parameters
        self._tables, self._lessons, self._fetch = tables, lessons, fetch

    def _text(self) -> str:
        """The user's text, with pivot values listed and widened CSV columns declared."""
        text = self._written
        try:
            text = pivots.with_listed_values(text, self._fetch)
            for late in self._lessons.late_values:
                text = self._declared(text, late)
        except NotUnderstood:  # DuckDB will run it whole, or say what is wrong with it
            pass
        return text

    def _declared(self, text: str, late: LateValue) -> str:
        def is_scan(patterns: Sequence[str]) -> bool:
            files: Sequence[FileStamp] = list_files(patterns, ".csv", self._state)
            return bool(files) and files[0].path == late.path

        views = self._state.ask("SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal", catalog=True)
        return retyped(text, late.column, late.wider_type, is_scan, dict(views))

    def _job(self) -> tuple[Job, Mapping[str, Ipc]]:
        job, arrow = self._state.text_job(self._text(), self._parameters)
        return replace(job, views={name: table.view for name, table in self._tables.items()}), arrow

    def schema(self, job: Job | None = None) -> Schema:
        return self._state.answer(replace(job or self._job()[0], output=ToTypes())).rows

    def analyse(self) -> Analysis:
        state, (job, arrow) = self._state, self._job()
        if self._lessons.is_too_deep:
            return self.as_text(job, "it is nested too deeply to split")
        views = {**job.views, **{name: table.placeholder(name) for name, table in arrow.items()}}
        export = replace(job, sql=f"EXPLAIN (SQL) {job.sql}", inputs={}, views=views, tuning=dialect.PLANNING)
        with state.execution() as execution:
            exported = execution.outcome(export)
        if isinstance(exported, Failure) and (numbers := as_numbers(self._parameters, exported.message)):
            self._parameters = numbers
            return self.analyse()
        if isinstance(exported, Failure):  # binding the text alone raises the error, if it is the user's
            return self.as_text(job, f"DuckDB gives no plan for it ({exported.message.splitlines()[0]})")
        widened = frozenset(late.column for late in self._lessons.late_values)
        bound = {**arrow, **self._tables}
        around = Surroundings(state.functions, state, state.registry, bound, state.has_collations, widened)
        try:
            plan = read_plan(exported.rows[0][-1], around)
            plan_need(plan.op)
        except NotUnderstood as reason:
            return self.as_text(job, f"the planner does not split {reason}")
        except (LookupError, ValueError, RecursionError) as error:
            return self.as_text(job, f"the planner cannot read its plan ({error!r})")
        except (QueryError, OutOfMemoryError) as error:  # running it tells the user what matters
            return self.as_text(job, f"its inputs could not be measured ({str(error).splitlines()[0]})")
        files = tuple({file for op in plan.op.walk() if isinstance(op, Scan) for file in op.source.stamps})
        return Analysis(plan, job, files, state.version)

    def as_text(self, job: Job, reason: str) -> Analysis:
        schema, tables = self.schema(job), self._tables.values()
        columns = tuple(fresh() for _ in schema)
        parts = tuple(Scan(table, {fresh(): field for field in positional(len(table.names))}) for table in tables)
        names = tuple(f"{table.name}({', '.join(map(identifier, table.names))})" for table in tables)
        plan = Plan(Opaque(job.sql, columns, reason, parts, names, job), columns, tuple(name for name, _ in schema))
        return Analysis(plan, job, (), self._state.version, schema)
