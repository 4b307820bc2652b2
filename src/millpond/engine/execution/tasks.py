"""The tasks of one run of one statement, and what their failures mean to the user."""

import contextlib
import math
import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import field, replace
from typing import Self

from millpond.cluster.runtime import Runtime
from millpond.config import Config
from millpond.engine.execution.runners import Submission, TaskRunner
from millpond.errors import CancelledError, DiskBudgetError, MillpondError, OutOfMemoryError, QueryError
from millpond.events import Stage, TaskEnded
from millpond.records import dataclass
from millpond.scheduler.messages import TaskRequest
from millpond.sizes import MiB, format_size
from millpond.storage.stores import remote
from millpond.tasks import Cause, Failure, FileStamp, Job, Limits, Result, ToShard
from millpond.terminal import printable
from millpond.waiting import result_of

# Reserved beside a limit of the user's, for the executor's interpreter and libraries.
_INTERPRETER_BYTES = 64 * MiB
# A limit that is advised has this much to spare over an estimate, and is rounded up.
_MARGIN, _LIMIT_STEP = 1.25, 64 * MiB


class DataLost(MillpondError):
    """Intermediate data is gone that cannot be made again the same; only a new run of the query can go on."""


@dataclass(frozen=True)
class TaskOptions:
    """By default a task takes a whole worker: DuckDB uses all threads well, and each executor costs an interpreter."""

    memory: int = 0
    cpus: int | None = None
    worker: int | None = None
    #: As in `TaskRequest`.
    reads: Mapping[int, bool] = field(default_factory=dict)
    repeatable: bool = True
    remaining: int = 1
    is_retry: bool = False
    #: Whether the job names all that its rows depend on, the session's tables aside, so that a journal may answer it.
    is_known: bool = False
    #: Whether its caller has a better answer to a lack of memory than another try.
    may_split: bool = False


_USUAL = TaskOptions()


@dataclass(frozen=True)
class NodeLimits:
    """What a node asks for the tasks of a query."""

    label: str
    #: None leaves the size of tasks to Millpond.
    limits: Limits | None
    on_task: Callable[[TaskEnded], None]


class Execution:
    """On leaving it, however that happens, its tasks have stopped and its shards are deleted."""

    def __init__(self, runtime: Runtime, runner: TaskRunner, action: int, node_limits: NodeLimits | None) -> None:
        self.runtime, self._runner = runtime, runner
        self.id, self._node_limits = runtime.new_id(), node_limits
        self.limits = node_limits.limits if node_limits else None
        self._action = action
        #: The most input that one of its plans reads, by estimate.
        self.input_bytes = 0.0
        #: Whether its shards are to outlive the statement.
        self.is_kept = False
        self.is_cancelled = False
        #: What its stages have read, so that making their rows again can be refused if that has changed.
        self.stamps: set[FileStamp] = set()
        self.has_read_catalog = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        self.runtime.end_query(self.id)

    def cancel(self) -> None:
        """End it without waiting. Takes no lock, so that the garbage collector may call it."""
        self.is_cancelled = True
        self.runtime.abandon_query(self.id)

    def submit(
        self, job: Job, stage: Stage | None = None, options: TaskOptions = _USUAL
    ) -> tuple[int, Future[Result | Failure]]:
        """Returns the task's number, which is also that of the shard it stores."""
        if self.is_cancelled:
            raise CancelledError("the query was cancelled")
        self.stamps.update(job.stamps)
        self.has_read_catalog |= bool(job.environment.databases)
        request = self._request(job, stage, options)
        on_end = self._node_limits.on_task if self._node_limits and stage else None
        job = replace(job, profiles=bool(stage) and self.runtime.is_profiling)
        return request.id, self._runner.submit(Submission(job, request, options.is_known, on_end))

    def _request(self, job: Job, stage: Stage | None, options: TaskOptions) -> TaskRequest:
        config, limits = self.runtime.config, self.limits if stage else None
        tables = job.environment.databases[0].path if job.environment.writes else None
        memory = max(options.memory, stage.predicted_bytes if stage else 0)
        if limits:
            memory = limits.memory + _INTERPRETER_BYTES if limits.memory else config.share_of(limits.cpus)
        return TaskRequest(
            id=self.runtime.new_id(),
            query=self.id,
            stage=stage and replace(stage, action=self._action),
            payload=b"",
            cpus=limits.cpus if limits else options.cpus or config.threads_per_worker,
            memory=memory,
            reads=options.reads,
            stores=isinstance(job.output, ToShard),
            repeatable=options.repeatable,
            files=(tables, f"{tables}.wal") if tables else (),
            runs_python=job.needs_python,
            limits=limits,
            is_background=self.is_kept and stage is not None and not self._node_limits and not options.is_retry,
            is_light=stage is None and options == _USUAL and not job.environment.writes,
            remaining=options.remaining,
            worker=options.worker,
            runs_once=self.runtime.is_cluster and self._changes_users_tables(job),
            may_duplicate=not job.environment.writes and options.worker is None,
        )

    def _changes_users_tables(self, job: Job) -> bool:
        """A second node could not tell whether the first had committed."""
        own = str(self.runtime.scratch.path)
        is_open = any(not (each.read_only or each.path.startswith(own)) for each in job.environment.databases)
        return is_open and job.commit_marker is not None

    def outcome(self, job: Job, stage: Stage | None = None, options: TaskOptions = _USUAL) -> Result | Failure:
        """Run a job that cannot be split. If it runs out of memory, it is tried once more with one thread."""
        outcome = result_of(self.submit(job, stage, options)[1])
        if isinstance(outcome, Failure) and outcome.cause is Cause.MEMORY and not options.may_split:
            capacity = self.runtime.config.capacity
            return result_of(self.submit(replace(job, frugal=True), stage, replace(options, memory=capacity))[1])
        return outcome

    def run_whole(self, job: Job, label: str, stage: Stage | None = None, options: TaskOptions = _USUAL) -> Result:
        outcome = self.outcome(job, stage, options)
        if isinstance(outcome, Failure):
            raise error_for(outcome, self.runtime.config, label, "it runs as one piece")
        return outcome


def too_large(config: Config, cause: str, need: float, remedy: str) -> OutOfMemoryError:
    """`need` is that of one task. An estimate of less than it had is known to be wrong."""
    has = f"{format_size(config.capacity)} under the memory limit of {format_size(config.memory_limit)}"
    if need > config.capacity:
        sizes, advice, limit = f"That takes about {format_size(need)}, and a task has {has}", "to about", need * _MARGIN
    else:
        sizes, advice, limit = (
            f"A task has {has}, and how much would do is not known",
            "at first to",
            3 * config.capacity,
        )
    advice += f" {math.ceil(config.limit_for(limit) / _LIMIT_STEP) * _LIMIT_STEP // MiB}MiB"
    fewer = ", use fewer workers" * (config.workers > 1)
    return OutOfMemoryError(
        f"out of memory: {cause}. {sizes}. Raise the limit (--memory, or memory_limit=) {advice}{fewer}, or {remedy}."
    )


def error_for(
    failure: Failure,
    config: Config,
    operator: str = "",
    reason: str = "",
    need: float = 0,
    limits: Limits | None = None,
) -> MillpondError:
    failure = replace(failure, message=printable(remote.redacted(failure.message), keep="\n\t"))
    match failure.cause:
        case Cause.MEMORY if limits:
            allowed = format_size(limits.memory or config.share_of(limits.cpus))
            return OutOfMemoryError(
                f"out of memory: {operator} needed more than its node's memory_limit of {allowed}, and cannot be split "
                f"further: {reason}. Raise that limit, or use more partitions. The last attempt said: {failure.message}"
            )
        case Cause.MEMORY:
            cause = f"{operator} needed more than it had, and cannot be split further: {reason}"
            advice = too_large(config, cause, need, "change the query so that this step has less to hold")
            return OutOfMemoryError(f"{advice} The last attempt said: {failure.message}")
        case Cause.DISK:
            if any(sign in failure.message for sign in ("budget", "max_temp_directory_size", "failed to offload")):
                problem = f"the query's scratch files passed the disk budget of {format_size(config.disk_budget)}"
            else:
                problem = f"a disk is full ({failure.message})"
            return DiskBudgetError(
                f"out of disk: {problem}. Raise the budget (--disk-budget, or disk_budget=), free some space, "
                f"or move the scratch folder from {config.scratch} (--scratch, or scratch=)."
            )
        case Cause.LOST:
            return DataLost(failure.message)
        case Cause.CANCELLED:
            return CancelledError("the query was cancelled")
    error = QueryError(failure.message)
    with contextlib.suppress(Exception):  # not every exception can be rebuilt, and the message has its text
        error.__cause__ = pickle.loads(failure.exception) if failure.exception else None
    return error
