"""The tasks of one run of one statement, and what their failures mean to the user."""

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
from millpond.tasks import Cause, Failure, Job, Result, ToShard


class DataLost(MillpondError):
    """Intermediate data is gone that cannot be made again the same; only a new run of the query can go on."""


class Execution:
    """On leaving it, however that happens, its tasks have stopped and its shards are deleted."""

    def __init__(self, runtime: Runtime, database_files: ReadWriteLock) -> None:
        self.runtime, self._database_files = runtime, database_files
        self._query = runtime.new_id()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.runtime.end_query(self._query)

    def submit(
        self,
        job: Job,
        stage: Stage | None = None,
        *,
        memory: float = 0,
        reads: Mapping[int, bool] | None = None,
        repeatable: bool = True,
    ) -> tuple[int, Future[Result | Failure]]:
        """Returns the task's number, which is also that of the shard it stores."""
        try:
            payload = pickle.dumps(job)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise QueryError(f"a parameter cannot be sent to an executor: {error}") from None
        # A task takes a whole worker: DuckDB uses all threads well, and every further executor costs an interpreter.
        cpus, stores = self.runtime.config.threads_per_worker, isinstance(job.output, ToShard)
        tables = job.environment.databases[0].path if job.environment.writes else None
        files = (tables, f"{tables}.wal") if tables else ()
        number = self.runtime.new_id()
        task = Task(number, self._query, stage, payload, cpus, int(memory), reads or {}, stores, repeatable, files)
        if not job.environment.databases:
            return number, self.runtime.submit(task)
        self._database_files.acquire(write=job.environment.writes)
        future = self.runtime.submit(task)
        future.add_done_callback(lambda _: self._database_files.release())
        return number, future

    def run_whole(self, job: Job, label: str, stage: Stage | None = None) -> Result:
        """Run a job that cannot be split. If it runs out of memory, it is tried once more with one thread."""
        capacity = self.runtime.config.capacity if stage else 0
        outcome = self.submit(job, stage, memory=capacity)[1].result()
        if isinstance(outcome, Failure) and outcome.cause is Cause.MEMORY:
            outcome = self.submit(replace(job, frugal=True), stage, memory=self.runtime.config.capacity)[1].result()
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
    return QueryError(failure.message)
