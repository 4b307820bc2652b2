"""One run of a query, within one snapshot: by stages that run, by estimates, or in words."""

from collections.abc import Iterator, Sequence

from millpond.engine.binding.queries import QueryBinding
from millpond.engine.execution.tasks import Execution
from millpond.engine.frames.resolver import Resolver, Rows
from millpond.engine.runs.as_written import run_as_written, runs_as_written
from millpond.engine.runs.goals import first_goal
from millpond.engine.stages.pieces import PieceTasks, reads_catalog
from millpond.engine.stages.runner import StageRunner
from millpond.plan.stages.backend import Backend
from millpond.plan.stages.cutting import StagePiece, is_long_scan
from millpond.plan.stages.estimator import Estimator
from millpond.plan.stages.explain import Explainer
from millpond.plan.stages.writing import RowsSink, Sink, Write
from millpond.tasks import Result


class QueryRun:
    """Its methods bind, so their caller holds the catalog's lock."""

    def __init__(self, binding: QueryBinding, execution: Execution) -> None:
        self._binding, self._inspector, self._root = binding, binding.inspector, binding.blocks.root
        self._goal = first_goal(binding.inspector.engine, execution.limits)
        self.tasks = PieceTasks(binding.inspector, execution)

    def resolver(self, backend: Backend | None = None) -> Resolver:
        """By default its stages run."""
        backend, binding = backend or StageRunner(self.tasks), self._binding
        return Resolver(backend, self._inspector, self._goal, binding.blocks, binding.analyser)

    def estimate(self) -> tuple[Rows, Sequence[Write]]:
        """The plans that it would end with, and the stages that it would run first, from estimates alone."""
        tasks = PieceTasks(self._inspector, self.tasks.execution)  # its planner's hash seeds are not the real run's
        estimator = Estimator(tasks.planner, tasks)
        return self.resolver(estimator).rows(self._root), estimator.writes

    def explain(self) -> str:
        explainer, sink, goal = Explainer(self.tasks.planner, self.tasks), RowsSink(), self._goal
        if (analyser := self._binding.plain) is None:
            rows = self.resolver(explainer).rows(self._root)
        elif runs_as_written(self._inspector, analysis := analyser.analyse(), sink, goal, streams=False):
            whole = StagePiece(0, Write(analysis.plan.op, sink), goal)
            explainer.add(whole, [whole])
            return explainer.text(goal)
        else:
            rows = self.resolver(explainer).analysed(analyser, analysis)
        explainer.drive(explainer.stage(rows.writes(sink), goal))
        return explainer.text(goal)

    def can_stream(self) -> bool:
        """Whether it has early results to give, and reads no table, which could change once the lock is released."""
        if self._binding.plain is None:
            rows, earlier = self.estimate()
            return not any(map(reads_catalog, [rows.partitions[0], *earlier]))
        op, goal = self._binding.analysis()[0].plan.op, self._goal
        is_long = is_long_scan(op, goal) or not goal.is_met_by(op) or self._inspector.snapshot.calls_python(op)
        return is_long and not reads_catalog(op)

    def results(self, sink: Sink, *, streams: bool) -> Iterator[Result]:
        """All binding is done when it returns, and the stages that are left run as results are asked for."""
        resolver, goal = self.resolver(runner := StageRunner(self.tasks)), self._goal
        if (analyser := self._binding.plain) is None:
            rows = resolver.rows(self._root)
            sink.expect(rows.together or rows.partitions[0])
            return runner.results(rows.writes(sink, streams=streams), goal)
        analysis, is_new = self._binding.analysis()
        sink.expect(analysis.plan.op)
        is_whole = runs_as_written(self._inspector, analysis, sink, goal, streams)
        outcome = run_as_written(self.tasks, analysis, sink, goal) if is_whole else None
        if isinstance(outcome, Result):
            return iter([outcome])
        rows = resolver.analysed(analyser, analysis if is_new else analyser.analyse())
        if outcome:
            sink.give_up(rows.partitions[0], goal, outcome)
            goal = self.tasks.stricter(rows.partitions[0], goal, outcome)
            self.tasks.remember(analysis.plan.op, self._goal, outcome)
        return runner.results(rows.writes(sink, streams=streams), goal)
