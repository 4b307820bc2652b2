"""The state machine: tasks, their numbered attempts, and the shards that they stored."""

from collections import Counter, deque
from dataclasses import dataclass
from enum import Enum, auto

from millpond.events import MemorySampled, QueryFinished, Stage, StageUpdated, TaskEnded, TaskStarted
from millpond.scheduler.admission import Reservation, WorkerState, place
from millpond.scheduler.messages import (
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
    WorkerSaid,
)
from millpond.tasks import Cause, Failure, Result
from millpond.worker.messages import Describe, Drop, Ended, Holdings, Run, Stop, Usage

# Deaths and lost inputs that one task may suffer. They are rarely its own fault, but a task that kills every
# executor it meets must not go on for ever.
MOST_MISHAPS = 6


class Phase(Enum):
    WAITING = auto()
    RUNNING = auto()
    OVER = auto()


@dataclass
class Record:
    task: Task
    repeatable: bool
    phase: Phase = Phase.OVER
    attempt: int = 0
    mishaps: int = 0
    #: The worker that runs it or holds its shard, and the shard's path while it exists.
    worker: int | None = None
    path: str | None = None
    is_resolved: bool = False
    is_released: bool = False
    #: Why a running attempt was told to stop.
    verdict: Failure | None = None


class Scheduler:
    def __init__(self, disk_budget: int) -> None:
        self._disk_budget = disk_budget
        self._workers: dict[int, WorkerState] = {}
        self._records: dict[int, Record] = {}
        self._waiting: deque[int] = deque()
        self._readers: Counter[int] = Counter()  # unfinished tasks that read each shard
        self._stages: dict[int, dict[int, tuple[Stage, frozenset[int]]]] = {}  # by query, each with those it reads
        self._surveys: dict[int, dict[int, Holdings | None]] = {}
        self._ending: set[int] = set()
        self._now = 0.0
        self._out: list[Instruction] = []

    def handle(self, message: Message, now: float) -> list[Instruction]:
        self._now, self._out = now, []
        match message:
            case Submit(task, None):
                self._submit(task)
            case Submit(task, path):
                self._records[task.id] = Record(task, task.repeatable, path=path, is_resolved=True)
            case Release(shard) if shard in self._records:
                self._records[shard].is_released = True
                self._drop_if_unused(self._records[shard])
            case EndQuery(query):
                self._ending.add(query)
                self._stop([r for r in self._records.values() if r.task.query == query], Cause.CANCELLED, "cancelled")
            case Survey(number):
                self._surveys[number] = dict.fromkeys(self._workers)
                self._out += [Send(worker, Describe(number)) for worker in self._workers]
            case WorkerSaid(worker, Holdings() as holdings) if holdings.survey in self._surveys:
                self._surveys[holdings.survey][worker] = holdings
            case WorkerJoined(worker, cpus, memory, gpus):
                self._workers[worker] = WorkerState(worker, cpus, memory, gpus)
            case WorkerLeft(worker, reason):
                self._worker_left(worker, reason)
            case WorkerSaid(worker, Ended() as ended) if worker in self._workers:
                self._attempt_ended(worker, ended)
            case WorkerSaid(worker, Usage() as usage) if worker in self._workers:
                self._usage(worker, usage)
        self._dispatch()
        for query in sorted(self._ending):
            self._forget_if_idle(query)
        for number in list(self._surveys):
            self._answer_if_complete(number)
        return self._out

    def check(self) -> None:
        """Recompute the counters from the records that they summarise."""
        active = [r for r in self._records.values() if r.phase is not Phase.OVER]
        assert +self._readers == Counter(shard for r in active for shard in r.task.reads)
        assert sorted(self._waiting) == sorted(r.task.id for r in active if r.phase is Phase.WAITING)
        running = {(r.worker, r.task.id) for r in active if r.phase is Phase.RUNNING}
        assert running == {(w.id, task) for w in self._workers.values() for task in w.running}
        assert all(w.free_cpus >= 0 and w.free_memory >= 0 for w in self._workers.values())

    def _submit(self, task: Task) -> None:
        record = self._records[task.id] = Record(task, task.repeatable)
        stages = self._stages.setdefault(task.query, {})
        producers = [self._records[shard] for shard in task.reads if shard in self._records]
        if stage := task.stage:
            known = stages.get(stage.id)
            inputs = frozenset(p.task.stage.id for p in producers if p.task.stage).union(known[1] if known else ())
            if known != (stage, inputs):
                stages[stage.id] = stage, inputs
                self._out.append(StageUpdated(self._now, stage, task.query, tuple(sorted(inputs))))
        for producer in producers:
            producer.repeatable &= not task.reads[producer.task.id]
        self._enqueue(record)

    def _enqueue(self, record: Record) -> None:
        if record.phase is Phase.OVER:
            self._readers.update(record.task.reads.keys())
        record.phase, record.worker = Phase.WAITING, None
        # Retries and the planner's questions go first: other work is waiting for them.
        urgent = record.attempt or not record.task.stage
        (self._waiting.appendleft if urgent else self._waiting.append)(record.task.id)

    def _dispatch(self) -> None:
        passed: set[int] = set()
        while record := next((self._records[task] for task in self._waiting if task not in passed), None):
            producers = [self._records.get(shard) for shard in record.task.reads]  # None once its query has ended
            missing = [producer for producer in producers if producer and producer.path is None]
            if record.task.worker is not None and record.task.worker not in self._workers:
                self._waiting.remove(record.task.id)
                self._conclude(record, Failure(Cause.CRASH, "the worker that was to run it is gone"))
            elif not all(producers) or any(not p.repeatable or p.task.query in self._ending for p in missing):
                self._waiting.remove(record.task.id)
                self._out += [Lost(producer.task.id) for producer in missing if not producer.repeatable]
                self._conclude(record, Failure(Cause.LOST, "intermediate data was lost, and cannot be made again"))
                passed.clear()  # whatever waited for this one now fails too
            elif missing:
                passed.add(record.task.id)
                for producer in missing:
                    if producer.phase is Phase.OVER:
                        self._enqueue(producer)
            elif placed := place(record.task, self._workers.values()):
                self._start(record, *placed)
            elif record.task.worker is not None or (record.task.limits and record.task.limits.gpus):
                passed.add(record.task.id)
            else:
                return  # smaller tasks do not overtake, or a large one might never start

    def _start(self, record: Record, worker: WorkerState, held: Reservation) -> None:
        task, limits = record.task, record.task.limits
        self._waiting.remove(task.id)
        record.phase, record.worker, record.attempt = Phase.RUNNING, worker.id, record.attempt + 1
        worker.running[task.id] = held
        run = Run(
            task.id,
            record.attempt,
            f"{task.id}.{task.epoch}.{record.attempt - 1}",
            task.payload,
            max(1, held.cpus),
            held.memory,
            need=min(task.memory, held.memory),
            stores=task.stores,
            locations={shard: str(self._records[shard].path) for shard in task.reads},
            files=task.files,
            folder=task.folder,
            runs_python=task.runs_python,
            devices=tuple(device for device, _ in held.gpus) if limits else None,
            most_bytes=limits.memory if limits and not limits.boosts else None,
        )
        self._out.append(Send(worker.id, run))
        if task.stage:
            self._out.append(TaskStarted(self._now, task.stage.id, task.id, record.attempt, worker.id))

    def _attempt_ended(self, worker: int, ended: Ended) -> None:
        record = self._records.get(ended.task)
        if not record or record.phase is not Phase.RUNNING or record.attempt != ended.attempt:
            if ended.path:
                self._out.append(Send(worker, Drop(ended.path)))
            return
        del self._workers[worker].running[ended.task]
        record.path = ended.path
        outcome = record.verdict or ended.outcome
        if stage := record.task.stage:
            cause, result = (outcome.cause, Result()) if isinstance(outcome, Failure) else (None, outcome)
            message = outcome.message if isinstance(outcome, Failure) else ""
            figures = result.row_count, result.stored_bytes, ended.measured
            self._out.append(
                TaskEnded(self._now, stage.id, ended.task, ended.attempt, worker, cause, message, *figures)
            )
        if isinstance(outcome, Failure) and outcome.cause in (Cause.CRASH, Cause.LOST):
            if outcome.shard in self._records:
                self._drop(self._records[outcome.shard], is_damaged=True)
            record.mishaps += 1
            if record.mishaps < MOST_MISHAPS:
                self._enqueue(record)
                return
            outcome = Failure(Cause.CRASH, f"a task failed {MOST_MISHAPS} times; the last time, {outcome.message}")
        self._conclude(record, outcome)

    def _conclude(self, record: Record, outcome: Result | Failure) -> None:
        record.phase, record.verdict = Phase.OVER, None
        if isinstance(outcome, Failure):
            record.repeatable, record.is_released = False, True
        if not record.is_resolved:
            record.is_resolved = True
            self._out.append(Resolve(record.task.id, outcome))
        self._readers.subtract(record.task.reads.keys())
        for shard in (*record.task.reads, record.task.id):
            if shard in self._records:
                self._drop_if_unused(self._records[shard])
            elif not self._readers[shard]:
                del self._readers[shard]

    def _drop_if_unused(self, record: Record) -> None:
        if record.is_released and self._readers[record.task.id] <= 0:
            self._drop(record)

    def _drop(self, record: Record, *, is_damaged: bool = False) -> None:
        if record.task.is_durable and not is_damaged:
            return
        holder = next(iter(self._workers), None) if record.task.folder else record.worker
        if record.path is not None and holder is not None and holder in self._workers:
            self._out.append(Send(holder, Drop(record.path)))
        record.path = None

    def _stop(self, records: list[Record], cause: Cause, message: str) -> None:
        for record in records:
            if record.phase is Phase.WAITING:
                self._waiting.remove(record.task.id)
                self._conclude(record, Failure(cause, message))
            elif record.phase is Phase.RUNNING and record.worker is not None and not record.verdict:
                record.verdict = Failure(cause, message)
                self._out.append(Send(record.worker, Stop(record.task.id, record.attempt)))

    def _worker_left(self, worker: int, reason: str) -> None:
        for task in list(self._workers[worker].running):
            self._attempt_ended(worker, Ended(task, self._records[task].attempt, Failure(Cause.CRASH, reason)))
        spilled = self._workers.pop(worker).spilled_bytes
        self._out.append(MemorySampled(self._now, worker, 0, 0, 0, 0, 0, 0, spilled))
        for record in self._records.values():
            if record.worker == worker and not record.task.folder:
                record.path = None

    def _usage(self, worker: int, usage: Usage) -> None:
        stages = ((self._records[task].task.stage, size) for task, size in usage.by_task if task in self._records)
        by_stage = tuple((stage.id, size) for stage, size in stages if stage)
        figures = usage.limit, usage.used, usage.peak, usage.managed, usage.managed_on_disk, usage.disk, usage.spilled
        self._out.append(MemorySampled(self._now, worker, *figures, by_stage))
        self._workers[worker].disk_bytes, self._workers[worker].spilled_bytes = usage.disk, usage.spilled
        if sum(w.disk_bytes for w in self._workers.values()) > self._disk_budget:
            running = [self._records[task] for w in self._workers.values() for task in w.running]
            self._stop([r for r in running if r.task.stage], Cause.DISK, "scratch files passed the disk budget")

    def _answer_if_complete(self, survey: int) -> None:
        answers = {worker: held for worker, held in self._surveys[survey].items() if worker in self._workers}
        if all(answers.values()):
            del self._surveys[survey]
            self._out.append(Surveyed(survey, {worker: held for worker, held in answers.items() if held}))

    def _forget_if_idle(self, query: int) -> None:
        records = [record for record in self._records.values() if record.task.query == query]
        if all(record.phase is Phase.OVER for record in records):
            for record in records:
                if record.path is not None and record.worker in self._workers:
                    self._workers[record.worker].disk_bytes = 0  # stale until its next report
                self._drop(record)
                del self._records[record.task.id]
                if not self._readers[record.task.id]:
                    del self._readers[record.task.id]
            if self._stages.pop(query, None):
                self._out.append(QueryFinished(self._now, query))
            self._ending.remove(query)
            self._out.append(QueryEnded(query))
