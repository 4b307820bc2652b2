"""Tasks that are each one call of the user's code on a whole partition, and so cannot be cut."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from millpond.engine.actions.actions import titled
from millpond.engine.execution.runners import is_replayed
from millpond.engine.execution.tasks import DataLost, NodeLimits, TaskOptions, error_for
from millpond.engine.frames.code import Shipped
from millpond.engine.frames.relations import Relation, Step
from millpond.engine.frames.resolver import Resolver, Rows
from millpond.engine.jobs.task_keys import is_known
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.engine.stages.pieces import PieceTasks
from millpond.errors import QueryError
from millpond.events import Stage
from millpond.plan.operators import ROW_WISE, Scan, Union
from millpond.plan.shapes import shape
from millpond.plan.sources.base import QueryInputs
from millpond.records import dataclass
from millpond.tasks import Cause, Failure, FileStamp, Result, Stream, ToTask

_SHRINK = 8


@dataclass(frozen=True)
class NodeTask:
    function: Shipped
    #: The files that it reads by itself.
    stamps: tuple[FileStamp, ...]
    #: If set, what a job knows the function by.
    digest: str = ""


@dataclass(frozen=True)
class Batching:
    #: The rows in each batch of the inputs. By default, as many as suit their width.
    rows: int | None = None
    #: Whether a task that runs out of memory may be run again with shorter ones.
    may_shrink: bool = False


def run_tasks(
    engine: Engine,
    inputs: Sequence[Relation],
    tasks: Sequence[NodeTask],
    folder: str,
    node_limits: NodeLimits,
    batching: Batching,
) -> list[Result]:
    """Task `n` gets a stream of partition `n` of each input."""
    query = Query(engine, Step(sql="SELECT 1", inputs=tuple(inputs), is_partial=True), node_limits)
    restarts = query.restarts()
    done: dict[int, Result] = {}
    with engine.actions.doing(titled(node_limits.label)), engine.catalog.lock.held(write=False):
        while len(done) < len(tasks):
            try:
                with engine.execution(node_limits) as execution:
                    run = query.start(execution)
                    resolver = run.resolver()
                    streams = [_streamable(resolver, resolver.rows(relation)) for relation in inputs]
                    _Stage(run.tasks, streams, tasks, folder, node_limits, batching).run(done)
            except (DataLost, QueryError) as error:
                if done and not isinstance(error, DataLost):
                    raise
                restarts.prepare(error)
                done.clear()  # the input that is made anew may be divided otherwise
    return [done[number] for number in range(len(tasks))]


def _streamable(resolver: Resolver, rows: Rows) -> Rows:
    ops = (op for partition in rows.partitions for op in partition.walk())
    return rows if all(isinstance(op, (Scan, Union, *ROW_WISE)) for op in ops) else resolver.stored(rows)


class _Stage:
    def __init__(
        self,
        pieces: PieceTasks,
        inputs: Sequence[Rows],
        tasks: Sequence[NodeTask],
        folder: str,
        node_limits: NodeLimits,
        batching: Batching,
    ) -> None:
        self._pieces, self._inputs, self._tasks, self._folder = pieces, inputs, tasks, folder
        self._label, self._batching = node_limits.label, batching
        limits, config = node_limits.limits, pieces.execution.runtime.config
        memory = (limits.memory or config.share_of(limits.cpus)) if limits else config.capacity
        reason = "a node has one task for each partition"
        self._stage = Stage(pieces.execution.runtime.new_id(), self._label, len(tasks), memory, (), reason, "files")
        widths = (shape(rows.partitions[0]).batch_rows() for rows in inputs)
        self._batch_rows = batching.rows or min(widths, default=1)

    def run(self, done: dict[int, Result]) -> None:
        waiting, execution = deque(range(len(self._tasks))), self._pieces.execution
        flying: deque[tuple[int, int, Future[Result | Failure]]] = deque()
        while waiting or flying:
            while waiting and len(flying) < self._pieces.window():
                number = waiting.popleft()
                flying.append((number, self._batch_rows, self._submit(number, 1 + len(waiting))))
            number, rows, future = flying.popleft()
            if isinstance(outcome := future.result(), Result):
                done[number] = outcome
            elif outcome.cause is Cause.MEMORY and self._batching.may_shrink and rows > 1:
                self._batch_rows = min(self._batch_rows, max(1, rows // _SHRINK))
                waiting.appendleft(number)
            else:
                reason = (
                    "its batches are single rows already" if self._batching.may_shrink else "it takes a whole partition"
                )
                raise error_for(
                    outcome, execution.runtime.config, f"a task of {self._label}", reason, 0, execution.limits
                )

    def _submit(self, number: int, remaining: int) -> Future[Result | Failure]:
        pieces, task, inputs, streams = self._pieces, self._tasks[number], QueryInputs(), []
        job = replace(pieces.inspector.job("", catalog=False), stamps=task.stamps)
        for rows in self._inputs:
            read = pieces.job(rows.partitions[number], replace(inputs, named={}))
            streams.append(Stream(f"SELECT {rows.items} FROM ({read.sql})", read.inputs, self._batch_rows))
            job = replace(
                job, stamps=read.stamps, environment=read.environment if read.environment.databases else job.environment
            )
        code = replace(task.function.code, digest=task.digest or task.function.code.digest)
        job = replace(job, output=ToTask(code, self._folder, tuple(streams)))
        known = all(is_known(rows.partitions[number]) for rows in self._inputs)
        _, future = pieces.execution.submit(
            job, self._stage, TaskOptions(reads=inputs.shards, remaining=remaining, is_known=known)
        )
        if is_replayed(future):
            self._stage = replace(self._stage, pieces=max(1, self._stage.pieces - 1))
        return future
