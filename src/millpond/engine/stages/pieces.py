"""The tasks of single pieces: a plan as a job, how many to send at once, and what a lack of memory teaches."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace

from millpond.datatype import DataType
from millpond.engine.execution.runners import replayed
from millpond.engine.execution.tasks import Execution, TaskOptions, error_for
from millpond.engine.jobs.task_keys import is_known
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.session.tables import MARK
from millpond.engine.stages.descriptions import describe_stage, unsplit
from millpond.errors import QueryError
from millpond.events import Stage
from millpond.plan.duck import collations, dialect
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.memory import plan_need
from millpond.plan.narrow_types import narrowed
from millpond.plan.operators import JOINS_NOTHING, Op, Opaque, Scan
from millpond.plan.render import render
from millpond.plan.repeatable import is_repeatable
from millpond.plan.shapes import shape
from millpond.plan.sources.base import QueryInputs
from millpond.plan.split import python
from millpond.plan.split.goal import Goal, scanned_bytes
from millpond.plan.split.planner import Planner
from millpond.plan.split.retry import Culprit, escalate, holds_little, spill_allowance
from millpond.plan.split.rules import RULES
from millpond.plan.stages.cutting import StagePiece
from millpond.plan.tuning import tuning
from millpond.tasks import Cause, Failure, Job, Result, ToRows, ToTypes

# A task that fills a table buffers rows, compresses them and indexes them, so stored data must make room for it.
_TABLE_COPIES = 4


class PieceTasks:
    """For one run of a query. It is also the `Binder` of that run's planner."""

    def __init__(self, inspector: SnapshotInspector, execution: Execution) -> None:
        self.inspector, self.execution = inspector, execution
        self._config = execution.runtime.config
        durability = inspector.engine.durability
        self.planner = Planner(
            RULES,
            inspector.snapshot.python_functions,
            is_reproducible=durability.is_reproducible,
            piece_bytes=durability.piece_bytes,
            is_cluster=execution.runtime.is_cluster,
            catalog_collates=inspector.snapshot.has_collations,
        )

    def types(self, op: Op) -> Mapping[str, DataType]:
        job = self.job(op, QueryInputs(types_only=True))
        types = [DataType.parse(name) for _, name in self.inspector.answer(replace(job, output=ToTypes())).rows]
        if any(each.holds("VARCHAR") for each in types) and self.planner.has_collations(op):
            types = self._with_collations(types, job)
        return dict(zip(op.columns, types, strict=False))

    def _with_collations(self, types: list[DataType], job: Job) -> list[DataType]:
        question = replace(job, sql=collations.types_question(job.sql), tuning=dialect.PLANNING)
        try:
            return collations.with_collations(types, self.inspector.answer(question).rows[0][-1])
        except (QueryError, NotUnderstood):
            if job.is_generated:
                raise
            return types  # the user's text runs as it is where DuckDB prints no plan for it

    def shadowed(self) -> frozenset[str]:
        return self.inspector.shadowed

    def job(self, op: Op, inputs: QueryInputs) -> Job:
        sql = render(op if inputs.types_only else narrowed(op), inputs)
        environment = self.inspector.environment  # binding may have met a new kind of URL since the run began
        environment = environment if reads_catalog(op) else replace(environment, databases=())
        job = Job(sql, ToRows(), environment, inputs=inputs.named, stamps=tuple(inputs.stamps), tuning=dialect.RUNNING)
        job = replace(job, is_generated=True)
        for own in (below.job for below in op.walk() if isinstance(below, Opaque) and below.job):
            job = replace(job, parameters=own.parameters or job.parameters, inputs={**own.inputs, **job.inputs})
            tables = {name: view for name, view in own.views.items() if name.startswith(MARK)}
            job = replace(job, tuning={}, is_generated=False, views={**job.views, **tables})
        return job

    def submit(self, piece: StagePiece, stage: Stage, remaining: int) -> tuple[int, Future[Result | Failure]]:
        """The task's number and its outcome. `remaining` counts the stage's pieces from this one on."""
        op, goal, inputs = piece.op, piece.goal, QueryInputs()
        if failure := self.recalled(op, goal):
            return 0, replayed(failure)
        job = piece.write.completed(sized(self.job(op, inputs), op, goal), goal)
        options = TaskOptions(
            memory=min(goal.capacity, int(shape(op).bytes * _TABLE_COPIES)) if piece.write.sink.fills_table else 0,
            cpus=goal.threads if goal.lanes > 1 else None,
            reads=inputs.shards,
            # Persisted data outlives the statement, and so the tables that it was made from.
            repeatable=is_repeatable(op) and not (self.execution.is_kept and job.environment.databases),
            remaining=remaining,
            is_retry=bool(goal.failures),
            is_known=is_known(op),
        )
        return self.execution.submit(job, describe_stage(stage, self.planner, piece.write, goal), options)

    def window(self, lanes: int = 1) -> int:
        """Where one task runs at a time none is sent ahead, so that one failure is enough to resize all siblings."""
        limits = self.execution.limits
        each = self._config.threads_per_worker // limits.cpus if limits else lanes
        slots = self.execution.runtime.breadth * max(1, each)
        return 1 if slots == 1 else 2 * slots

    def stricter(self, op: Op, goal: Goal, failure: Failure, *, is_shuffled: bool = False) -> Goal:
        """The goal for the next attempt at a failed piece; raises the user's error if there is to be none."""
        if failure.cause is not Cause.MEMORY:
            raise error_for(failure, self._config)
        # A function that is only being sampled is no part of the plan.
        if self.planner.calls_python(op) or failure.rows_done == 0:
            stricter = python.escalate(self.planner, op, goal, failure)
        else:
            stricter = escalate(op, goal, failure, is_shuffled=is_shuffled)
        if isinstance(stricter, Culprit):
            raise error_for(
                failure, self._config, stricter.operator, stricter.reason, stricter.predicted, self.execution.limits
            )
        return stricter

    def remember(self, op: Op, goal: Goal, failure: Failure) -> None:
        """For a piece that is to be tried in another way."""
        if is_known(op) and not (self.planner.calls_python(op) or failure.function):
            self.inspector.engine.caches.memory_failures.note(op, goal, failure, self.execution.id)

    def recalled(self, op: Op, goal: Goal) -> Failure | None:
        return self.inspector.engine.caches.memory_failures.recall(op, goal, self.execution.id)


def reads_catalog(op: Op) -> bool:
    return any(isinstance(o, Opaque) or (isinstance(o, Scan) and o.source.in_catalog) for o in op.walk())


def sized(job: Job, op: Op, goal: Goal) -> Job:
    """The job with batches and threads that suit the width of its rows."""
    rows, threads = shape(op).batch_rows(), max(1, int(goal.capacity / 2 // (plan_need(op).buffers + 1)))
    settings = {**job.tuning, **(tuning(op, goal.room(op), goal.threads) if goal.scale == 1 else {})}
    is_watched = scanned_bytes(op) > goal.capacity / 4 and bool(plan_need(op).state)
    if is_watched and job.is_generated and all(isinstance(below, JOINS_NOTHING) for below in op.walk()):
        settings |= dialect.COUNTING_PROGRESS
    return replace(
        job,
        tuning=settings,
        output_rows=min(rows, goal.batch_rows or rows),
        input_rows=goal.batch_rows,
        most_threads=min(threads, goal.fed_threads(op)),
        most_spill=None if job.needs_python else spill_allowance(op, goal),
        watches_spill=is_watched,
        holds_little=holds_little(op, goal) and not job.needs_python,
        frugal=bool(goal.batch_rows or goal.failures > 1 or (goal.failures and unsplit(op))),
    )
