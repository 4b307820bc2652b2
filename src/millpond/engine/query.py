"""One query, from the user's text to its results.

Kernel first: a query that fits runs as the user wrote it, in one task, and costs what DuckDB costs. Only one that does
not is run from its plan.
"""

import logging
import math
import re
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from millpond.engine.analysis import Analyser, Analysis
from millpond.engine.execution import DataLost, Execution, error_for
from millpond.engine.parameters import parameters_for
from millpond.engine.sinks import RowsSink, Sink
from millpond.engine.stages import Stages, Target, describe_stage, is_long_scan, sized
from millpond.engine.state import State
from millpond.errors import QueryError
from millpond.plan.duck import dialect, pivots
from millpond.plan.duck.reader import Plan
from millpond.plan.duck.statements import read_script
from millpond.plan.explain import explain
from millpond.plan.expressions import Type
from millpond.plan.operators import Op, Scan
from millpond.plan.sources.late_values import late_value
from millpond.plan.split.goal import Goal
from millpond.plan.split.rules import is_unreadable
from millpond.sqltext import identifier
from millpond.tasks import Cause, Failure, Job, Parameters, Result

log = logging.getLogger("millpond")

# Runs of a query whose irreplaceable intermediate data was lost each time.
_MOST_RUNS = 4
# A plan this young was made for this very run, in the same line of the user's program.
_FRESH_SECONDS = 0.005
_REMEMBERED = 32


class Query:
    def __init__(self, state: State, text: str, parameters: Parameters | None) -> None:
        self._state, self._written, self._parameters = state, text, parameters
        self._analyser = Analyser(state, text, parameters, self._pivot_values)
        self._checked: Analysis | None = None

    @property
    def state(self) -> State:
        return self._state

    def check(self) -> None:
        """Raise now what is wrong with the text. The analysis is kept for the run that usually follows."""
        if pivots.is_open(self._written):
            return
        state, is_plain = self._state, self._parameters is None
        with state.statements.held(write=False):
            known = state.analyses.get(self._written) if is_plain else None
            self._checked = known if known and known.is_current(state) else self._analyser.analyse()
        if is_plain and not self._checked.is_text:
            state.analyses = {
                **dict([*state.analyses.items()][-_REMEMBERED:]),
                self._written: replace(self._checked, time=-math.inf),
            }

    def schema(self) -> Sequence[tuple[str, str]]:
        with self._state.statements.held(write=False):
            return self._analyser.schema()

    def explain(self) -> str:
        with self._state.statements.held(write=False):
            return explain(self._analyser.analyse().plan.op, self._goal())

    def collect(self, sink: Sink) -> list[Result]:
        with self._state.statements.held(write=False):
            return list(self.run(sink, streams=False))

    def stream(self, sink: Sink) -> Generator[Result, None, None]:
        """Results as they are made. A query on tables is finished first, since those may not change under it."""
        with self._state.statements.held(write=False):
            if not (self._checked and self._checked.is_current(self._state)):
                self._checked = self._analyser.analyse()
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
            except RecursionError:
                if delivered or self._analyser.is_too_deep:
                    raise
                self._analyser.is_too_deep, self._checked = True, None
            except QueryError as error:
                self._widen(error, delivered)

    def _widen(self, error: QueryError, delivered: bool) -> None:
        late, earlier = late_value(str(error)), self._analyser.late_values
        if late is None:
            raise QueryError("\n".join([str(error), *(f"Note: {value}." for value in earlier)])) from None
        if delivered or late in earlier:
            types = f"types = {{'{late.column}': '{late.wider_type}'}}"
            raise QueryError(f"{late}; declare the column's type, as in read_csv(..., {types})") from None
        log.warning("%s; starting again with it as %s", late, late.wider_type)
        earlier.append(late)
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
            analysis = self._analyser.analyse()
        failure = None
        if self._runs_as_written(analysis, sink, goal, streams):
            outcome = self._run_as_written(execution, analysis, sink, goal)
            if isinstance(outcome, Result):
                yield outcome
                return
            failure, analysis = outcome, self._analyser.analyse() if analysis is earlier else analysis
        stages, plan, items = self._prepared(execution, analysis)
        goal = stages.stricter(plan.op, goal, failure) if failure else goal

        def deliver(job: Job, piece: Op, piece_goal: Goal) -> Job:
            return sink.deliver(replace(job, sql=f"SELECT {items} FROM ({job.sql})"), piece, piece_goal)

        for _, result in stages.run(sink.arrange(plan), goal, Target(deliver, sink.is_single, streams)):
            yield result

    def _run_as_written(self, execution: Execution, analysis: Analysis, sink: Sink, goal: Goal) -> Result | Failure:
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

    def _prepared(self, execution: Execution, analysis: Analysis) -> tuple[Stages, Plan, str]:
        """The runner for a plan, and the select list that gives its rows the names and types of the user's query."""
        schema, plan = self._analyser.schema(analysis.job), analysis.plan
        rendered = replace(self._state.job("", catalog=analysis.reads_catalog), tuning=dialect.RUNNING)
        base = analysis.job if analysis.is_text else rendered
        stages = Stages(self._state, execution, base, has_collations=plan.has_collations)
        try:
            types = stages.types(plan.op)
        except QueryError as error:
            if analysis.is_text:
                raise
            return self._prepared(
                execution, self._analyser.as_text(analysis.job, f"its plan is not valid SQL ({error})")
            )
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

    def _fits(self, analysis: Analysis, goal: Goal) -> bool:
        return analysis.is_text or goal.is_met_by(analysis.plan.op)

    def _runs_as_written(self, analysis: Analysis, sink: Sink, goal: Goal, streams: bool) -> bool:
        op = analysis.plan.op
        scans = [scan for scan in op.walk() if isinstance(scan, Scan)]
        if any(s.source.needs_rendering(list(s.fields.values())) or is_unreadable(s, goal) for s in scans):
            return False
        is_rearranged = sink.arrange(analysis.plan) is not op
        return self._fits(analysis, goal) and not is_rearranged and not (streams and is_long_scan(op, goal))

    def _pivot_values(self, text: str) -> list[str]:
        query = Query(self._state, text, parameters_for(read_script(text)[0][1], self._parameters))
        return [value for result in query.run(RowsSink(), streams=False) for (value,) in result.rows]
