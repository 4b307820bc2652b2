"""From the user's text to a plan, or else to that text as one opaque operator."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from millpond.engine.parameters import as_numbers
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
from millpond.storage import stamps
from millpond.tasks import Failure, FileStamp, Job, Parameters, ToTypes


@dataclass(frozen=True)
class Analysis:
    plan: Plan
    #: Runs the user's own text.
    job: Job
    #: Whether the plan is that text, as one opaque operator.
    is_text: bool
    stamps: tuple[FileStamp, ...]
    reads_catalog: bool
    version: int
    time: float = field(default_factory=time.monotonic)

    def is_current(self, state: State) -> bool:
        try:
            stamps.verify(self.stamps)
        except QueryError:
            return False
        return self.version == state.version and self.job.environment.folder == os.getcwd()


class Analyser:
    def __init__(
        self, state: State, text: str, parameters: Parameters | None, fetch: Callable[[str], Sequence[str]]
    ) -> None:
        """`fetch` runs a query of one column, as the values of a pivot need."""
        self._state, self._written, self._parameters, self._fetch = state, text, parameters, fetch
        #: What earlier runs of the query have shown.
        self.late_values: list[LateValue] = []
        self.is_too_deep = False

    def _text(self) -> str:
        """The user's text, with pivot values listed and widened CSV columns declared."""
        text = self._written
        try:
            text = pivots.with_listed_values(text, self._fetch)
            for late in self.late_values:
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
        text = self._text()
        arrow = self._state.arrow_tables(text)
        inputs = {name: table.input for name, table in arrow.items()}
        return replace(self._state.job(text), parameters=self._parameters, inputs=inputs), arrow

    def schema(self, job: Job | None = None) -> Sequence[tuple[str, str]]:
        return self._state.answer(replace(job or self._job()[0], output=ToTypes())).rows

    def analyse(self) -> Analysis:
        state, (job, arrow) = self._state, self._job()
        if self.is_too_deep:
            return self.as_text(job, "it is nested too deeply to split")
        views = {name: table.placeholder(name) for name, table in arrow.items()}
        export = replace(job, sql=f"EXPLAIN (SQL) {job.sql}", inputs={}, views=views, tuning=dialect.PLANNING)
        with state.execution() as execution:
            exported = execution.submit(export)[1].result()
        if isinstance(exported, Failure) and "STRING_LITERAL" in exported.message and as_numbers(self._parameters):
            self._parameters = as_numbers(self._parameters)
            return self.analyse()
        if isinstance(exported, Failure):  # binding the text alone raises the error, if it is the user's
            return self.as_text(job, f"DuckDB gives no plan for it ({exported.message.splitlines()[0]})")
        widened = frozenset(late.column for late in self.late_values)
        around = Surroundings(state.functions, state, state.registry, arrow, state.has_collations, widened)
        try:
            plan = read_plan(exported.rows[0][-1], around)
            plan_need(plan.op)
        except NotUnderstood as reason:
            return self.as_text(job, f"the planner does not split {reason}")
        except (LookupError, ValueError, RecursionError) as error:
            return self.as_text(job, f"the planner cannot read its plan ({error!r})")
        except (QueryError, OutOfMemoryError) as error:  # running it tells the user what matters
            return self.as_text(job, f"its inputs could not be measured ({str(error).splitlines()[0]})")
        sources = [op.source for op in plan.op.walk() if isinstance(op, Scan)]
        files = tuple({file for source in sources for file in source.stamps})
        reads_catalog = any(isinstance(op, Opaque) for op in plan.op.walk()) or any(s.in_catalog for s in sources)
        return Analysis(plan, job, False, files, reads_catalog, state.version)

    def as_text(self, job: Job, reason: str) -> Analysis:
        names = tuple(name for name, _ in self.schema(job))
        columns = tuple(fresh() for _ in names)
        plan = Plan(Opaque(job.sql, columns, reason), columns, names)
        return Analysis(plan, job, True, (), True, self._state.version)
