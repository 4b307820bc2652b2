"""The tasks of one run of one statement, and what their failures mean to the user."""

import contextlib
import pickle
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Self

from millpond.cluster.runtime import Runtime
from millpond.config import Config
from millpond.engine.locks import ReadWriteLock
from millpond.errors import CancelledError, DiskBudgetError, MillpondError, OutOfMemoryError, QueryError
from millpond.events import Stage
from millpond.scheduler.messages import Task
from millpond.sizes import format_size
from millpond.tasks import Cause, Failure, FileStamp, Job, Result, ToShard

_SHOWN_CHARACTERS = 2000


class DataLost(MillpondError):
    """Intermediate data is gone that cannot be made again the same; only a new run of the query can go on."""


class Execution:
    """On leaving it, however that happens, its tasks have stopped and its shards are deleted."""

    def __init__(self, runtime: Runtime, database_files: ReadWriteLock, text: str) -> None:
        self.runtime, self._database_files, self.text = runtime, database_files, text
        self._query = runtime.new_id()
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
        self.runtime.end_query(self._query)

    def cancel(self) -> None:
        """End it without waiting. Takes no lock, so that the garbage collector may call it."""
        self.is_cancelled = True
        self.runtime.abandon_query(self._query)

    def submit(
        self,
        job: Job,
        stage: Stage | None = None,
        *,
        memory: int = 0,
        cpus: int | None = None,
        reads: Mapping[int, bool] | None = None,
        repeatable: bool = True,
        worker: int | None = None,
    ) -> tuple[int, Future[Result | Failure]]:
        """Returns the task's number, which is also that of the shard it stores.

        By default a task takes a whole worker: DuckDB uses all threads well, and each executor costs an interpreter.
        """
        if self.is_cancelled:
            raise CancelledError("the query was cancelled")
        try:
            payload = pickle.dumps(replace(job, profiles=bool(stage) and self.runtime.is_profiling))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise QueryError(f"a parameter cannot be sent to an executor: {error}") from None
        self.stamps.update(job.stamps)
        self.has_read_catalog |= bool(job.environment.databases)
        tables = job.environment.databases[0].path if job.environment.writes else None
        number = self.runtime.new_id()
        task = Task(
            number,
            self._query,
            stage and replace(stage, text=self.text[:_SHOWN_CHARACTERS]),
            payload,
            cpus or self.runtime.config.threads_per_worker,
            max(memory, stage.predicted_bytes if stage else 0),
            reads or {},
            stores=isinstance(job.output, ToShard),
            repeatable=repeatable,
            files=(tables, f"{tables}.wal") if tables else (),
            python=() if job.needs_python else None,
            worker=worker,
        )
        if not job.environment.databases:
            return number, self.runtime.submit(task)
        self._database_files.acquire(write=(writes := job.environment.writes))
        future = self.runtime.submit(task)
        future.add_done_callback(lambda _: self._database_files.release(write=writes))
        return number, future

    def run_whole(self, job: Job, label: str, stage: Stage | None = None, worker: int | None = None) -> Result:
        """Run a job that cannot be split. If it runs out of memory, it is tried once more with one thread."""
        outcome = self.submit(job, stage, worker=worker)[1].result()
        if isinstance(outcome, Failure) and outcome.cause is Cause.MEMORY:
            capacity = self.runtime.config.capacity
            outcome = self.submit(replace(job, frugal=True), stage, memory=capacity, worker=worker)[1].result()
        if isinstance(outcome, Failure):
            raise error_for(outcome, self.runtime.config, label, "it runs as one piece")
        return outcome


def error_for(failure: Failure, config: Config, operator: str = "", reason: str = "", need: float = 0) -> MillpondError:
    match failure.cause:
        case Cause.MEMORY:
            needed = f"about {format_size(need)}, more" if need > config.capacity else "more"
            return OutOfMemoryError(
                f"out of memory: {operator} needed {needed} than the {format_size(config.capacity)} that a task has "
                f"under the memory limit of {format_size(config.memory_limit)}, and cannot be split further: {reason}. "
                "Raise the limit (--memory, or memory_limit=), use fewer workers, or change the query so that each "
                f"group and value is smaller. The last attempt said: {failure.message}"
            )
        case Cause.DISK:
            if "budget" in failure.message or "max_temp_directory_size" in failure.message:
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
