"""The shell around the scheduler: one thread that feeds it messages and carries out its instructions."""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from millpond.cluster.local import LocalWorker
from millpond.config import Config
from millpond.errors import CancelledError, MillpondError
from millpond.events import Event, TaskEnded
from millpond.scheduler.messages import (
    Drained,
    EndQuery,
    Instruction,
    Lost,
    Message,
    QueryEnded,
    Release,
    Resolve,
    Send,
    Submit,
    Survey,
    Surveyed,
    Task,
    WorkerJoined,
    WorkerLeft,
)
from millpond.scheduler.state import Scheduler
from millpond.storage.journal import Journal
from millpond.storage.scratch import Scratch
from millpond.tasks import Failure, Result
from millpond.worker.messages import Holdings

log = logging.getLogger("millpond")

# Workers in a row that may die without a word before the session gives up on starting any.
_MOST_STILLBORN = 8


class Runtime:
    """Safe to call from any thread."""

    def __init__(self, config: Config) -> None:
        self.config = config
        #: What a job's journal will say of this run.
        self.ending = "finished"
        with contextlib.ExitStack() as undo:
            self.journal = Journal(config.job_root, config.job_id) if config.job_root and config.job_id else None
            undo.callback(self._close_journal)
            self.scratch = Scratch(config.scratch)
            undo.pop_all()
        #: Called with every event, on the scheduler's thread.
        self.observers: list[Callable[[Event], None]] = []
        #: Called with the end of each attempt at one task, on the same thread.
        self.listeners: dict[int, Callable[[TaskEnded], None]] = {}
        #: Whether tasks are to time their operators and sample their Python.
        self.is_profiling = False
        #: The shards that are gone for good, though they were still wanted.
        self.lost_shards: set[int] = set()
        self._scheduler = Scheduler(config.disk_budget)
        self._inbox: SimpleQueue[Message | None] = SimpleQueue()
        self._numbers = itertools.count(1)
        self._workers: dict[int, LocalWorker] = {}
        self._stillborn = 0
        self._lock = threading.Lock()
        self._futures: dict[int, Future[Any]] = {}  # all requests share one numbering
        self._closed: MillpondError | None = None
        for slot in range(config.workers):
            self._start_worker(slot)
        self._thread = threading.Thread(target=self._serve, name="millpond-scheduler", daemon=True)
        self._thread.start()

    def new_id(self) -> int:
        return next(self._numbers)

    def submit(self, task: Task) -> Future[Result | Failure]:
        return self._request(task.id, Submit(task))

    def release(self, shard: int) -> None:
        """Takes no lock, so that the garbage collector may call it."""
        self._inbox.put(Release(shard))

    def end_query(self, query: int) -> None:
        """Stop the query's tasks and delete its shards. On return nothing of it is writing any more."""
        self._request(query, EndQuery(query)).exception()

    def abandon_query(self, query: int) -> None:
        """As `end_query`, but takes no lock and does not wait."""
        self._inbox.put(EndQuery(query))

    def survey(self) -> Mapping[int, Holdings]:
        number = self.new_id()
        holdings: Mapping[int, Holdings] = self._request(number, Survey(number)).result()
        return holdings

    def adopt(self, task: Task, path: str) -> None:
        """Take a shard that an earlier run of the job has stored for that of this task."""
        self._inbox.put(Submit(task, path))

    def close(self) -> None:
        self._inbox.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _request(self, number: int, message: Message) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._closed:
                future.set_exception(self._closed)
            else:
                future = self._futures.setdefault(number, future)  # two threads may end one query
                self._inbox.put(message)
        return future

    def _start_worker(self, slot: int) -> None:
        number, config = self.new_id(), self.config
        gpus = config.gpus[slot :: config.workers]
        self._inbox.put(WorkerJoined(number, config.threads_per_worker, config.capacity, gpus))
        self._workers[number] = LocalWorker(number, slot, config, self.scratch, self._inbox.put)

    def _close_journal(self) -> None:
        if self.journal:
            self.journal.close(self.ending)

    def _serve(self) -> None:
        reason: MillpondError = CancelledError("the session is closed")
        try:
            while (message := self._inbox.get()) is not None:
                if isinstance(message, WorkerLeft):
                    self._restart(message.worker)
                for instruction in self._scheduler.handle(message, time.monotonic()):
                    self._carry_out(instruction)
        except Exception as error:
            reason = MillpondError(f"the session cannot go on: {error}")
            reason.__cause__ = error
        finally:
            for worker in self._workers.values():
                worker.end()
            self.scratch.close()
            self._close_journal()
            with self._lock:
                self._closed = reason
                for future in self._futures.values():
                    future.set_exception(reason)

    def _restart(self, number: int) -> None:
        worker = self._workers.pop(number)
        worker.end()
        self._stillborn = 0 if worker.has_spoken else self._stillborn + 1
        if self._stillborn >= _MOST_STILLBORN:
            raise MillpondError("its workers die as soon as they start")
        log.warning("a worker ended unexpectedly; a new one takes over, and what it held is computed again")
        self._start_worker(worker.slot)

    def _carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case Send(worker, order):
                if worker in self._workers:
                    self._workers[worker].send(order)
            case Resolve(task, outcome):
                self._futures.pop(task).set_result(outcome)
            case QueryEnded(query):
                self._futures.pop(query, Future()).set_result(None)
            case Drained():
                pass
            case Lost(shard):
                self.lost_shards.add(shard)
            case Surveyed(number, holdings):
                self._futures.pop(number).set_result(holdings)
            case _:
                if isinstance(instruction, TaskEnded) and (listener := self.listeners.get(instruction.task)):
                    listener(instruction)
                for observer in tuple(self.observers):
                    try:
                        observer(instruction)
                    except Exception:
                        log.exception("an observer of the scheduler's events failed")
