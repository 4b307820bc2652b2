"""A session's way to its scheduler, here or on a cluster: requests go in, and outcomes and events come back."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from millpond.cluster.embedded import Embedded
from millpond.cluster.stage_numbers import StageNumbers
from millpond.config import Config
from millpond.errors import MillpondError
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
    TaskRequest,
)
from millpond.storage.intermediate.scratch import Scratch
from millpond.storage.jobs.journal import Journal
from millpond.tasks import Failure, Result
from millpond.worker.messages import Inventory

if TYPE_CHECKING:
    from millpond.cluster.ray.link import Link

log = logging.getLogger("millpond")


class Runtime:
    """Safe to call from any thread."""

    def __init__(self, config: Config) -> None:
        #: What a job's journal will say of this run.
        self.ending = "finished"
        self.is_cluster = bool(config.address)
        #: Called with every event: on the scheduler's thread, or on that of an action.
        self.observers: list[Callable[[Event], None]] = []
        #: Called with the end of each attempt at one task, on the same thread.
        self.listeners: dict[int, Callable[[TaskEnded], None]] = {}
        #: Whether tasks are to time their operators and sample their Python.
        self.is_profiling = False
        #: The shards that are gone for good, though they were still wanted.
        self.lost_shards: set[int] = set()
        self._numbers = itertools.count(1)
        self._stage_numbers = StageNumbers()
        self._lock = threading.Lock()
        self._futures: dict[int, Future[Any]] = {}  # all requests share one numbering
        self._closed: MillpondError | None = None
        self._link: Embedded | Link
        with contextlib.ExitStack() as undo:
            self.journal = Journal(config.job_root, config.job_id) if config.job_root and config.job_id else None
            undo.callback(self._close_journal)
            if self.is_cluster:
                from millpond.cluster.ray import link

                self.scratch = Scratch(link.scratch_root(config))
                undo.callback(self.scratch.close)
                self._link = link.Link(config, self.scratch, self._carry_out, self._end)
            else:
                self.scratch = Scratch(config.scratch)
                undo.callback(self.scratch.close)
                self._link = Embedded(config, self.scratch, self._numbers, self._carry_out, self._end)
            undo.pop_all()

    @property
    def config(self) -> Config:
        """On a cluster it changes with the workers, each of which is taken to be as small as the smallest."""
        return self._link.config

    @property
    def breadth(self) -> int:
        """How many workers a query should have work for."""
        return self._link.breadth

    def name_of(self, worker: int) -> str:
        return self._link.name_of(worker)

    def new_id(self) -> int:
        return next(self._numbers)

    def submit(self, task: TaskRequest) -> Future[Result | Failure]:
        task = replace(self._stage_numbers.applied_to(task), thread=threading.get_ident())
        return self._request(task.id, Submit(task))

    def release(self, shard: int) -> None:
        """Takes no lock, so that the garbage collector may call it."""
        self._link.post(Release(shard))

    def end_query(self, query: int) -> None:
        """Stop the query's tasks and delete its shards. On return nothing of it is writing any more."""
        self._request(query, EndQuery(query)).exception()

    def abandon_query(self, query: int) -> None:
        """As `end_query`, but takes no lock and does not wait."""
        self._link.post(EndQuery(query))

    def survey(self) -> Mapping[int, Inventory]:
        number = self.new_id()
        inventories: Mapping[int, Inventory] = self._request(number, Survey(number)).result()
        return inventories

    def adopt(self, task: TaskRequest, path: str) -> None:
        """Take a shard that an earlier run of the job has stored for that of this task."""
        self._link.post(Submit(self._stage_numbers.applied_to(task), path))

    def announce(self, event: Event) -> None:
        for observer in tuple(self.observers):
            try:
                observer(event)
            except Exception:
                log.exception("an observer of the session's events failed")

    def close(self) -> None:
        self._link.close()

    def _request(self, number: int, message: Message) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._closed:
                future.set_exception(self._closed)
            else:
                future = self._futures.setdefault(number, future)  # two threads may end one query
                self._link.post(message)
        return future

    def _close_journal(self) -> None:
        if self.journal:
            self.journal.close(self.ending)

    def _end(self, reason: MillpondError) -> None:
        """Called once no worker acts for this session any more."""
        try:
            self.scratch.close()
            self._close_journal()
        finally:
            with self._lock:
                self._closed = reason
                for future in self._futures.values():
                    future.set_exception(reason)

    def _carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case Resolve(task, outcome):
                self._futures.pop(task).set_result(outcome)
            case QueryEnded(query):
                self._stage_numbers.forget(query)
                self._futures.pop(query, Future()).set_result(None)
            case Lost(shard):
                self.lost_shards.add(shard)
            case Surveyed(number, inventories):
                self._futures.pop(number).set_result(inventories)
            case Send() | Drained():
                raise AssertionError("that is for whoever reaches the workers")
            case _:
                if isinstance(instruction, TaskEnded) and (listener := self.listeners.get(instruction.task)):
                    listener(instruction)
                self.announce(instruction)
