"""One query, from the user's text to its results.

Kernel first: a query that fits runs as the user wrote it, in one task, and costs what DuckDB costs. Only one that does
not is run from its plan.
"""

import logging
import math
import os
import re
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from millpond.engine.execution import DataLost, Execution, error_for
from millpond.engine.sinks import RowsSink, Sink
from millpond.engine.stages import Stages, Target, describe_stage, is_long_scan, sized
from millpond.engine.state import State
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.duck import dialect, pivots
from millpond.plan.duck.reader import Plan, read_plan
from millpond.plan.duck.retype import retyped
from millpond.plan.duck.statements import read_script
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tables import Surroundings
from millpond.plan.explain import explain
from millpond.plan.expressions import Type, fresh
from millpond.plan.operators import Op, Opaque, Scan
from millpond.plan.sources.files import list_files
from millpond.plan.sources.late_values import LateValue, late_value
from millpond.plan.split.goal import Goal
from millpond.plan.split.rules import is_unreadable
from millpond.sqltext import identifier
from millpond.storage import stamps
from millpond.tasks import Cause, Failure, FileStamp, Job, Parameters, Result, ToTypes

log = logging.getLogger("millpond")

# Runs of a query whose irreplaceable intermediate data was lost each time.
_MOST_RUNS = 4
# A plan this young was made for this very run, in the same line of the user's program.
_FRESH_SECONDS = 0.005


@dataclass(frozen=True)
class _Analysis:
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


class Query:
    def __init__(self, state: State, text: str, parameters: Parameters | None) -> None:
        self._state, self._written, self._parameters = state, text, parameters
        self._late: list[LateValue] = []
        self._checked: _Analysis | None = None

    @property
    def state(self) -> State:
        return self._state

    def check(self) -> None:
        """Raise now what is wrong with the text. The analysis is kept for the run that usually follows."""
        if not pivots.is_open(self._written):
            with self._state.statements.held(write=False):
                self._checked = self._analyse(self._text())

    def schema(self) -> Sequence[tuple[str, str]]:
        with self._state.statements.held(write=False):
            return self._schema(self._job(self._text()))

    def explain(self) -> str:
        with self._state.statements.held(write=False):
            return explain(self._analyse(self._text()).plan.op, self._goal())

    def collect(self, sink: Sink) -> list[Result]:
        with self._state.statements.held(write=False):
            return list(self.run(sink, streams=False))

    def stream(self, sink: Sink) -> Generator[Result, None, None]:
        """Results as they are made. A query on tables is finished first, since those may not change under it."""
        with self._state.statements.held(write=False):
            if not (self._checked and self._checked.is_current(self._state)):
                self._checked = self._analyse(self._text())
            is_long = is_long_scan(self._checked.plan.op, self._goal()) or not self._fits(self._checked, self._goal())
            finished = None if is_long and not self._checked.reads_catalog else list(self.run(sink, streams=False))
        yield from self.run(sink, streams=True) if finished is None else finished

    def run(self, sink: Sink, *, streams: bool) -> Iterator[Result]:
        """The caller holds the statement lock. Until rows have been delivered, the query can start again."""
        runs = 1
        while True:
            delivered = False
            try:
                with self._state.execution() as execution:
                    results = self._attempt(execution, sink, streams)
                    for result in results if streams else list(results):
                        delivered = delivered or result.row_count > 0
                        yield result
                return
            except DataLost as error:
                if delivered or (runs := runs + 1) > _MOST_RUNS:
                    raise QueryError(f"{error}; run the query again") from None
            except QueryError as error:
                self._widen(error, delivered)

    def _widen(self, error: QueryError, delivered: bool) -> None:
        late = late_value(str(error))
        if late is None:
            raise QueryError("\n".join([str(error), *(f"Note: {value}." for value in self._late)])) from None
        if delivered or late in self._late:
            types = f"types = {{'{late.column}': '{late.wider_type}'}}"
            raise QueryError(f"{late}; declare the column's type, as in read_csv(..., {types})") from None
        log.warning("%s; starting again with it as %s", late, late.wider_type)
        self._late.append(late)
        self._checked = None

    def _attempt(self, execution: Execution, sink: Sink, streams: bool) -> Iterator[Result]:
        goal, earlier = self._goal(), self._checked
        self._checked = None if earlier is None else replace(earlier, time=-math.inf)
        # An old plan holds an old instant and file list. Run as written, the query uses nothing of it but the decision.
        is_fresh = earlier is not None and time.monotonic() - earlier.time < _FRESH_SECONDS
        if (
            earlier
            and earlier.is_current(self._state)
            and (is_fresh or self._runs_as_written(earlier, sink, goal, streams))
        ):
            analysis = earlier
        else:
            analysis = self._analyse(self._text())
        failure = None
        if self._runs_as_written(analysis, sink, goal, streams):
            outcome = self._run_as_written(execution, analysis, sink, goal)
            if isinstance(outcome, Result):
                yield outcome
                return
            failure, analysis = outcome, self._analyse(self._text()) if analysis is earlier else analysis
        stages, plan, items = self._prepared(execution, analysis)
        goal = stages.stricter(plan.op, goal, failure) if failure else goal

        def deliver(job: Job, piece: Op, piece_goal: Goal) -> Job:
            return sink.deliver(replace(job, sql=f"SELECT {items} FROM ({job.sql})"), piece, piece_goal)

        for _, result in stages.run(sink.arrange(plan), goal, Target(deliver, sink.is_single, streams)):
            yield result

    def _run_as_written(self, execution: Execution, analysis: _Analysis, sink: Sink, goal: Goal) -> Result | Failure:
        """A failure is returned only for lack of memory."""
        op = analysis.plan.op
        job = sink.deliver(sized(replace(analysis.job, stamps=analysis.stamps), op, goal), op, goal)
        stage = describe_stage(execution.runtime.new_id(), op, 1, goal)
        outcome = execution.submit(job, stage, memory=stage.predicted_bytes)[1].result()
        if isinstance(outcome, Failure) and outcome.cause is not Cause.MEMORY:
            above = job.sql.partition(analysis.job.sql)[0].count("\n")
            message = re.sub(r"(?m)^LINE (\d+):", lambda line: f"LINE {int(line[1]) - above}:", outcome.message)
            raise error_for(replace(outcome, message=message), execution.runtime.config)
        return outcome

    def _prepared(self, execution: Execution, analysis: _Analysis) -> tuple[Stages, Plan, str]:
        """The runner for a plan, and the select list that gives its rows the names and types of the user's query."""
        schema, plan = self._schema(analysis.job), analysis.plan
        rendered = replace(self._state.job("", catalog=analysis.reads_catalog), tuning=dialect.RUNNING)
        base = analysis.job if analysis.is_text else rendered
        stages = Stages(self._state, execution, base, has_collations=plan.has_collations)
        try:
            types = stages.types(plan.op)
        except QueryError as error:
            if analysis.is_text:
                raise
            return self._prepared(execution, self._as_text(analysis.job, f"its plan is not valid SQL ({error})"))
        casts = (
            f"{name if types[name].name == wanted else Type(wanted).cast(name)} AS {identifier(alias)}"
            for name, (alias, wanted) in zip(plan.columns, schema, strict=True)
        )
        return stages, plan, ", ".join(casts)

    def _goal(self) -> Goal:
        config = self._state.runtime.config
        forced = config.partitions is not None and config.partitions > 1
        parts = (config.partitions or 1) if forced else config.workers
        return Goal(config.capacity, config.threads_per_worker, parts, forced)

    def _fits(self, analysis: _Analysis, goal: Goal) -> bool:
        return analysis.is_text or goal.is_met_by(analysis.plan.op)

    def _runs_as_written(self, analysis: _Analysis, sink: Sink, goal: Goal, streams: bool) -> bool:
        op = analysis.plan.op
        scans = [scan for scan in op.walk() if isinstance(scan, Scan)]
        if any(s.source.needs_rendering(list(s.fields.values())) or is_unreadable(s, goal) for s in scans):
            return False
        is_rearranged = sink.arrange(analysis.plan) is not op
        return self._fits(analysis, goal) and not is_rearranged and not (streams and is_long_scan(op, goal))

    def _text(self) -> str:
        """The user's text, with pivot values listed and widened CSV columns declared."""
        text = self._written
        try:
            text = pivots.with_listed_values(text, self._pivot_values)
            for late in self._late:
                text = self._declared(text, late)
        except NotUnderstood:  # DuckDB will run it whole, or say what is wrong with it
            pass
        return text

    def _pivot_values(self, text: str) -> list[str]:
        query = Query(self._state, text, parameters_for(read_script(text)[0][1], self._parameters))
        return [value for result in query.run(RowsSink(), streams=False) for (value,) in result.rows]

    def _declared(self, text: str, late: LateValue) -> str:
        def is_scan(patterns: Sequence[str]) -> bool:
            files: Sequence[FileStamp] = list_files(patterns, ".csv", self._state)
            return bool(files) and files[0].path == late.path

        views = self._state.ask("SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal", catalog=True)
        return retyped(text, late.column, late.wider_type, is_scan, dict(views))

    def _job(self, text: str) -> Job:
        inputs = {name: table.input for name, table in self._state.arrow_tables(text).items()}
        return replace(self._state.job(text), parameters=self._parameters, inputs=inputs)

    def _schema(self, job: Job) -> Sequence[tuple[str, str]]:
        return self._state.answer(replace(job, output=ToTypes())).rows

    def _analyse(self, text: str) -> _Analysis:
        state, arrow = self._state, self._state.arrow_tables(text)
        job = replace(state.job(text), parameters=self._parameters, inputs={n: t.input for n, t in arrow.items()})
        views = {name: table.placeholder(name) for name, table in arrow.items()}
        export = replace(job, sql=f"EXPLAIN (SQL) {text}", inputs={}, views=views, tuning=dialect.PLANNING)
        with state.execution() as execution:
            exported = execution.submit(export)[1].result()
        if isinstance(exported, Failure):  # binding the text alone raises the error, if it is the user's
            return self._as_text(job, f"DuckDB gives no plan for it ({exported.message.splitlines()[0]})")
        widened = frozenset(late.column for late in self._late)
        around = Surroundings(state.functions, state, state.registry, arrow, state.has_collations, widened)
        try:
            plan = read_plan(exported.rows[0][-1], around)
        except NotUnderstood as reason:
            return self._as_text(job, f"the planner does not split {reason}")
        except (QueryError, OutOfMemoryError, RecursionError) as error:  # running it tells the user what matters
            return self._as_text(job, f"its inputs could not be measured ({str(error).splitlines()[0]})")
        sources = [op.source for op in plan.op.walk() if isinstance(op, Scan)]
        files = tuple({file for source in sources for file in source.stamps})
        reads_catalog = any(isinstance(op, Opaque) for op in plan.op.walk()) or any(s.in_catalog for s in sources)
        return _Analysis(plan, job, False, files, reads_catalog, state.version)

    def _as_text(self, job: Job, reason: str) -> _Analysis:
        names = tuple(name for name, _ in self._schema(job))
        columns = tuple(fresh() for _ in names)
        plan = Plan(Opaque(job.sql, columns, reason), columns, names)
        return _Analysis(plan, job, True, (), True, self._state.version)


def parameters_for(names: set[str], given: Parameters | None) -> Parameters | None:
    """A script's parameters, cut down to those of one statement."""
    if not names or given is None:
        return None
    return {name: value for name, value in given.items() if name in names} if isinstance(given, Mapping) else given
