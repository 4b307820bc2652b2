"""A bounded record of the scheduler's events, from which every view is made."""

import contextlib
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from millpond.config import Config
from millpond.dashboard.attempts import OUTCOMES, AttemptEntry, AttemptHistory
from millpond.dashboard.memory import MemoryHistory, MemoryPoint
from millpond.dashboard.queries import QueryHistory, QueryList
from millpond.dashboard.stacks import Stacks
from millpond.dashboard.stages import StageHistory, add_timings, operator, title
from millpond.events import (
    ActionBegan,
    ActionEnded,
    ActionsJoined,
    Event,
    MemorySampled,
    QueryFinished,
    StageUpdated,
    TaskEnded,
    TaskStarted,
)
from millpond.tasks import Cause

MOST_STAGES = 1000
MOST_LABELS = 1000
MOST_MISHAPS = 1000
MOST_STACKS = 1000
_LONGEST_MESSAGE = 300

_OUTCOME_OF = {
    None: "done",
    Cause.MEMORY: "out of memory",
    Cause.QUERY: "failed",
    Cause.DISK: "out of disk",
    Cause.CRASH: "crashed",
    Cause.LOST: "input lost",
    Cause.CANCELLED: "cancelled",
}


class Mishap(NamedTuple):
    """What is known of a failed attempt beyond its row."""

    revision: int
    message: str
    was_split: bool = False


class _Exhausted(NamedTuple):
    """An attempt that ran out of memory, while it is unknown whether its query goes on."""

    attempt: int
    stage: int
    #: Whether no other stage of the query was under way, so that the next to begin must be the retry.
    was_alone: bool


class PersistedOnDisk(NamedTuple):
    """The moment at which the most persisted data was on disk."""

    on_disk: int = 0
    persisted: int = 0
    frames: int = 0


class History:
    """Read it only inside `held`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        #: When it began, by the events' clock and by the calendar's.
        self.origin, self.epoch = time.monotonic(), time.time()
        #: Grows with every event, so that a reader can ask for what has changed.
        self.revision = 1
        self.attempts, self.memory, self.queries = AttemptHistory(), MemoryHistory(), QueryList()
        self.stages: dict[int, StageHistory] = {}
        self.running: dict[tuple[int, int], TaskStarted] = {}  # by task and attempt
        self.names: dict[int, str] = {}
        #: Stages' titles, each with its number. Attempts and samples refer to these, and outlive their stages.
        self.labels = {"Other": 0}
        #: By the number of the attempt.
        self.mishaps: dict[int, Mishap] = {}
        self.outcomes: Counter[str] = Counter()
        self.task_seconds, self.rows, self.stored_bytes = 0.0, 0, 0
        self.operators: dict[str, tuple[float, int]] = {}
        self.stacks = Stacks(MOST_STACKS)
        self.stacks_revision = 0
        #: The bytes of each persisted frame, by its query.
        self.persisted: dict[int, int] = {}
        self.persisted_on_disk = PersistedOnDisk()
        self._exhausted: dict[int, list[_Exhausted]] = {}  # by query
        self._branches: list[History] = []
        self._arrived: deque[Event] = deque()
        self._lock = threading.Lock()

    def observe(self, event: Event) -> None:
        """Never waits. While a reader holds the history, events queue up for whoever comes next."""
        self._arrived.append(event)
        if self._lock.acquire(blocking=False):
            try:
                self._catch_up()
            finally:
                self._lock.release()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._catch_up()
            yield

    @contextlib.contextmanager
    def branch(self) -> Iterator["History"]:
        """A history of what happens during the block, beginning with the work that is under way."""
        branch = History(self.config)
        branch.names = self.names
        with self.held():
            branch.running, branch.persisted = dict(self.running), dict(self.persisted)
            branch.labels, branch.memory = dict(self.labels), self.memory.continued(branch.origin)
            branch.queries = self.queries.continued(earlier := branch.origin - self.origin)
            for number, record in self.stages.items():
                if record.is_under_way:
                    began, ended, operators = record.began - earlier, record.ended - earlier, dict(record.operators)
                    branch.stages[number] = replace(record, revision=1, began=began, ended=ended, operators=operators)
            self._branches.append(branch)
        try:
            yield branch
        finally:
            with self.held():
                self._branches.remove(branch)

    def worker_name(self, worker: int) -> str:
        return self.names.get(worker, f"worker-{worker}")

    def query_of(self, record: StageHistory) -> QueryHistory | None:
        return self.queries.by_action.get(record.action)

    def label_of(self, stage: int) -> int:
        if not (record := self.stages.get(stage)):
            return 0
        label = title(record.stage)
        if label not in self.labels and len(self.labels) >= MOST_LABELS:
            label = operator(label)
            if label not in self.labels and len(self.labels) >= 2 * MOST_LABELS:
                return 0
        return self.labels.setdefault(label, len(self.labels))

    def _catch_up(self) -> None:
        while self._arrived:
            event = self._arrived.popleft()
            self.revision += 1
            for branch in self._branches:
                branch.observe(event)
            match event:
                case ActionBegan():
                    self.queries.begin(event, event.time - self.origin)
                case ActionEnded():
                    self.queries.end(event, event.time - self.origin, self.revision)
                case ActionsJoined() if self.queries.join(event.earlier, event.later, self.revision):
                    for part in (part for part in self.stages.values() if part.action == event.earlier):
                        part.action, part.revision = event.later, self.revision
                case StageUpdated():
                    self._stage_updated(event)
                case TaskStarted():
                    self.running[event.task, event.attempt] = event
                    if record := self._changed(event.stage):
                        record.running += 1
                case TaskEnded():
                    self._task_ended(event)
                case MemorySampled():
                    self._memory_sampled(event)
                case QueryFinished():
                    self._query_finished(event.query)

    def _changed(self, stage: int) -> StageHistory | None:
        if record := self.stages.get(stage):
            record.revision = self.revision
            self.queries.changed(record.action, self.revision)
        return record

    def _stage_updated(self, event: StageUpdated) -> None:
        stage, now = event.stage, event.time - self.origin
        if not (record := self._changed(stage.id)):
            if len(self.stages) >= MOST_STAGES:
                self._forget_a_stage()
            record = self.stages[stage.id] = StageHistory(stage, event.query, now, now, revision=self.revision)
            record.retry_of, record.action = stage.retry_of, stage.action
            self.queries.changed(record.action, self.revision)
            self._note_splits(record)
        record.stage, record.inputs = stage, event.inputs
        record.predicted_bytes = max(record.predicted_bytes, stage.predicted_bytes)

    def _note_splits(self, new: StageHistory) -> None:
        """Mark the attempts that ran out of memory as split, if the new stage takes over their work."""
        for failed in self._exhausted.pop(new.query, ()):
            if not failed.was_alone and failed.stage != new.stage.retry_of:
                self._exhausted.setdefault(new.query, []).append(failed)
                continue
            new.retry_of = new.retry_of or failed.stage
            if mishap := self.mishaps.get(failed.attempt):
                self.mishaps[failed.attempt] = Mishap(self.revision, mishap.message, was_split=True)
            if earlier := self._changed(failed.stage):
                earlier.split += 1

    def _query_finished(self, query: int) -> None:
        self.persisted.pop(query, None)
        self._exhausted.pop(query, None)
        for record in self.stages.values():
            if record.query == query:
                record.is_over, record.revision = True, self.revision

    def _forget_a_stage(self) -> None:
        records = self.stages.values()
        oldest = next((r for r in records if not r.is_under_way), next(iter(records)))
        del self.stages[oldest.stage.id]

    def _task_ended(self, event: TaskEnded) -> None:
        measured, now, outcome = event.measured, event.time - self.origin, _OUTCOME_OF[event.cause]
        started, seconds = self.running.pop((event.task, event.attempt), None), measured.seconds
        if started and not seconds and event.cause is Cause.CRASH:  # its worker is gone, and measured nothing
            seconds = event.time - started.time
        if record := self._changed(event.stage):
            record.add(event, now)
            if query := self.query_of(record):
                query.add(event)
            if record.stage.persists and event.stored_bytes and not event.is_repeat:
                self.persisted[record.query] = self.persisted.get(record.query, 0) + event.stored_bytes
            if event.cause is Cause.MEMORY:
                beside = (
                    other for other in self.stages.values() if other.query == record.query and other is not record
                )
                failed = _Exhausted(self.attempts.count, event.stage, not any(other.is_under_way for other in beside))
                self._exhausted.setdefault(record.query, []).append(failed)
        if event.cause not in (None, Cause.CANCELLED):
            self.mishaps[self.attempts.count] = Mishap(self.revision, event.message[:_LONGEST_MESSAGE])
            if len(self.mishaps) > MOST_MISHAPS:
                del self.mishaps[next(iter(self.mishaps))]
        if started:
            self.memory.add_unseen(started, self.label_of(event.stage), measured.peak_bytes, self.revision)
        self.attempts.add(
            AttemptEntry(
                start=now - seconds,
                seconds=seconds,
                transfer_seconds=min(seconds, measured.transfer_seconds),
                stage=event.stage,
                task=event.task,
                attempt=event.attempt,
                worker=event.worker,
                executor=measured.executor,
                lane=measured.lane,
                label=self.label_of(event.stage),
                outcome=OUTCOMES.index(outcome),
                was_killed=measured.was_killed and event.cause is Cause.MEMORY,
                rows=event.rows,
                stored_bytes=event.stored_bytes,
                transfer_bytes=measured.transfer_bytes,
                peak_bytes=measured.peak_bytes,
                spilled_bytes=measured.spilled_bytes,
            )
        )
        self.outcomes[outcome] += 1
        self.task_seconds += seconds
        self.rows += event.rows
        self.stored_bytes += event.stored_bytes
        add_timings(self.operators, measured.profile.operators)
        if measured.profile.stacks:
            self.stacks.add(measured.profile.stacks)
            self.stacks_revision = self.revision

    def _memory_sampled(self, event: MemorySampled) -> None:
        by_label = tuple((self.label_of(stage), size) for stage, size in event.by_stage)
        self.memory.add(MemoryPoint(self.revision, replace(event, by_stage=()), by_label))
        for stage, size in event.by_stage:
            if (record := self.stages.get(stage)) and size > record.peak_bytes:
                record.peak_bytes, record.revision = size, self.revision
        peak = self.memory.total("used") - event.used + event.peak
        for task in self.running.values():
            if (record := self.stages.get(task.stage)) and (query := self.query_of(record)) and peak > query.peak_bytes:
                query.peak_bytes, query.revision = peak, self.revision
        persisted = sum(self.persisted.values())
        # Events do not say whose data is on disk, but what cannot be in memory must be.
        on_disk = min(self.memory.total("managed_on_disk"), persisted - self.memory.total("managed"))
        self.persisted_on_disk = max(
            self.persisted_on_disk,
            PersistedOnDisk(on_disk, persisted, len(self.persisted)) if on_disk > 0 else PersistedOnDisk(),
        )
