"""Where a task is handed over: the protocol, and the runner that gives every task to the workers.

A job's runner, in `engine/jobs`, wraps that one.
"""

import contextlib
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Protocol

from millpond.cluster.runtime import Runtime
from millpond.engine.session.locks import ReadWriteLock
from millpond.errors import QueryError
from millpond.events import TaskEnded
from millpond.records import dataclass
from millpond.scheduler.messages import TaskRequest
from millpond.tasks import Failure, Job, Result


@dataclass(frozen=True)
class Submission:
    job: Job
    #: It has no payload yet, since a runner may still change the job.
    request: TaskRequest
    #: As in `TaskOptions`.
    is_known: bool
    on_end: Callable[[TaskEnded], None] | None

    def for_scheduler(self) -> TaskRequest:
        try:
            return replace(self.request, payload=pickle.dumps(self.job))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise QueryError(f"a parameter cannot be sent to an executor: {error}") from None


class TaskRunner(Protocol):
    def submit(self, task: Submission) -> Future[Result | Failure]: ...


class WorkerRunner:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: DuckDB lets many processes read a database's file, or one write it.
        self._database_files = ReadWriteLock()

    def submit(self, task: Submission) -> Future[Result | Failure]:
        request, environment = task.for_scheduler(), task.job.environment
        with contextlib.ExitStack() as undo:
            if environment.databases:
                self._database_files.acquire(write=environment.writes)
                undo.callback(self._database_files.release, write=environment.writes)
            if task.on_end:
                self._runtime.listeners[request.id] = task.on_end
                undo.callback(self._runtime.listeners.pop, request.id)
            future, afterwards = self._runtime.submit(request), undo.pop_all()
        future.add_done_callback(lambda _: afterwards.close())
        return future


class TaskFuture(Future[Result | Failure]):
    #: Whether the outcome is that of an earlier run, so that no task runs for it.
    is_replayed = False


def replayed(outcome: Result | Failure) -> TaskFuture:
    future = TaskFuture()
    future.is_replayed = True
    future.set_result(outcome)
    return future


def is_replayed(future: Future[Result | Failure]) -> bool:
    return isinstance(future, TaskFuture) and future.is_replayed
