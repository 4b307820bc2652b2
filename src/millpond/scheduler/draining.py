"""Moving a worker's shards to the others, so that it can leave at no cost.

Without a deadline its tasks end first. With one the shards move at once, since they are finished work.
"""

import math
from collections import Counter, deque
from dataclasses import field

from millpond.records import dataclass
from millpond.scheduler.attempts import Attempts
from millpond.scheduler.messages import Drained
from millpond.scheduler.pool import Pool
from millpond.scheduler.records import Outbox, TaskRecord, WorkerRecord
from millpond.scheduler.shards import Shards
from millpond.tasks import Cause, Failure
from millpond.worker.messages import Fetch, Fetched

MOST_MOVES = 4
# After this many failures a shard that can be made again is given up. Any other is tried again after a rest.
MOST_FAILURES = 3
_REST_SECONDS = 10.0
# An idle worker reports nothing, so one that freezes in a fetch shows only by the time that this takes.
_FETCH_SECONDS, _SLOWEST_BYTES = 30.0, 5 << 20
# Each shard goes to the emptiest of this many workers, taken in turn.
_CHOICES = 8
# Tasks get this share of the time until a deadline. The rest is for moving what they have stored.
_TASKS_SHARE = 0.5
# The worker needs this long to delete its files and end.
_LEAVING_SECONDS = 3.0
_OUT_OF_TIME = Failure(Cause.CRASH, "its node is about to end")


@dataclass(eq=False)
class _Move:
    record: TaskRecord
    copy: int
    source: WorkerRecord
    target: WorkerRecord
    path: str
    deadline: float


@dataclass
class _Drain:
    queue: deque[TaskRecord] = field(default_factory=deque)
    moves: dict[TaskRecord, _Move] = field(default_factory=dict)
    #: The workers that have failed to fetch each shard, and until when it is left alone.
    failures: dict[TaskRecord, Counter[WorkerRecord]] = field(default_factory=dict)
    resting: dict[TaskRecord, float] = field(default_factory=dict)
    #: The old copies of moved shards.
    leftovers: list[str] = field(default_factory=list)
    #: When its node ends, and when its tasks are sent elsewhere.
    deadline: float = math.inf
    tasks_deadline: float = math.inf


class Draining:
    def __init__(self, out: Outbox, pool: Pool, shards: Shards, attempts: Attempts) -> None:
        self._out, self._pool, self._shards, self._attempts = out, pool, shards, attempts
        self._drains: dict[WorkerRecord, _Drain] = {}
        self._fetches: dict[WorkerRecord, dict[str, _Move]] = {}  # by target and path, until answered, wanted or not
        self._turns: deque[WorkerRecord] = deque()

    @property
    def needs_a_worker(self) -> bool:
        return any(worker.shards for worker in self._drains)

    def begin(self, worker: WorkerRecord, seconds: float | None) -> None:
        if not worker.is_draining:
            self._drains[worker] = _Drain()
            self._pool.close(worker)
        if seconds is not None and (drain := self._drains.get(worker)):
            drain.deadline, drain.tasks_deadline = self._out.now + seconds, self._out.now + seconds * _TASKS_SHARE
            self._pool.nudge_drain(worker)

    def worker_joined(self, worker: WorkerRecord) -> None:
        self._turns.appendleft(worker)
        self._pool.drains_to_advance.update(dict.fromkeys(self._drains))

    def worker_left(self, worker: WorkerRecord) -> None:
        self._turns.remove(worker)
        self._drains.pop(worker, None)
        for move in self._fetches.pop(worker, {}).values():
            self._finish(move)

    def fetched(self, target: WorkerRecord, fetched: Fetched) -> None:
        if not (move := self._fetches.get(target, {}).pop(fetched.source, None)):
            return
        drain, record = self._finish(move), move.record
        self._pool.nudge_drain(move.source)
        if drain and fetched.path is not None and not target.is_drained:
            self._shards.move(record, fetched.path, target)
            drain.leftovers.append(move.path)
        elif fetched.path is not None:
            self._shards.delete(fetched.path, target)
        elif drain:
            self._failed(drain, move)

    def tick(self) -> None:
        now = self._out.now
        for worker, drain in self._drains.items():
            drain.resting = {record: until for record, until in drain.resting.items() if until > now}
            for move in [move for move in drain.moves.values() if move.deadline <= now or move.target.is_silent]:
                self._pool.suspect(move.target)
                if self._finish(move):
                    self._failed(drain, move)
            self._hurry(worker, drain)
            self._pool.nudge_drain(worker)

    def advance(self) -> None:
        while self._pool.drains_to_advance:
            worker, _ = self._pool.drains_to_advance.popitem()
            if (drain := self._drains.get(worker)) and (drain.deadline < math.inf or not _is_busy(worker)):
                self._step(worker, drain)

    def _hurry(self, worker: WorkerRecord, drain: _Drain) -> None:
        """Give up what can be done again elsewhere. Anything else may yet be saved while the node lasts."""
        is_last_call = self._out.now >= drain.deadline - _LEAVING_SECONDS
        if is_last_call or (self._out.now >= drain.tasks_deadline and any(self._pool.levels())):
            for attempt in worker.running.values():
                if not attempt.record.task.runs_once and attempt.record.task.worker is None:
                    self._attempts.stop(attempt, _OUT_OF_TIME)
        for record in list(worker.shards) if is_last_call else ():
            if _can_be_remade(record):
                self._shards.drop(record)

    def _step(self, worker: WorkerRecord, drain: _Drain) -> None:
        _refill(drain, worker)
        while drain.queue and len(drain.moves) < MOST_MOVES:
            record = drain.queue[0]
            if record.holder is worker:
                if not (target := self._target(drain, record)):
                    break
                self._fetch(drain, record, worker, target)
            drain.queue.popleft()
            _refill(drain, worker)
        # Readers are redirected once, not for each shard: a shuffle's locations are large.
        if not worker.shards:
            self._shards.stop_reading(worker)
        if worker.read_through:
            return
        while drain.leftovers:
            self._shards.delete(drain.leftovers.pop(), worker)
        if not worker.shards and not drain.moves and not _is_busy(worker):
            worker.is_drained = True
            del self._drains[worker]
            self._out.add(Drained(worker.id))

    def _target(self, drain: _Drain, record: TaskRecord) -> WorkerRecord | None:
        choices: list[WorkerRecord] = []
        for _ in range(len(self._turns)):
            self._turns.rotate(-1)
            worker = self._turns[-1]
            if not worker.is_draining and not worker.is_silent and record.path not in self._fetches.get(worker, ()):
                choices.append(worker)
                if len(choices) == _CHOICES:
                    break
        failures = drain.failures.get(record, Counter())
        return min(choices, key=lambda w: (failures[w], w.is_suspect, self._bytes_bound_for(w)), default=None)

    def _bytes_bound_for(self, worker: WorkerRecord) -> int:
        return worker.held_bytes + sum(move.record.size for move in self._fetches.get(worker, {}).values())

    def _fetch(self, drain: _Drain, record: TaskRecord, source: WorkerRecord, target: WorkerRecord) -> None:
        deadline = self._out.now + _FETCH_SECONDS + record.size / _SLOWEST_BYTES
        move = _Move(record, record.copy, source, target, str(record.path), deadline)
        drain.moves[record] = self._fetches.setdefault(target, {})[move.path] = move
        self._out.send(target, Fetch(move.path))

    def _finish(self, move: _Move) -> _Drain | None:
        """Returns its drain if the shard is still to be moved."""
        drain = self._drains.get(move.source)
        if not drain or drain.moves.get(move.record) is not move:
            return None
        del drain.moves[move.record]
        self._pool.nudge_drain(move.source)
        return drain if move.record.holder is move.source and move.record.copy == move.copy else None

    def _failed(self, drain: _Drain, move: _Move) -> None:
        record = move.record
        failures = drain.failures.setdefault(record, Counter())
        failures[move.target] += 1
        if failures.total() < MOST_FAILURES:
            drain.queue.appendleft(record)
        elif _can_be_remade(record):
            self._shards.drop(record)
        else:
            drain.resting[record] = self._out.now + _REST_SECONDS


def _is_busy(worker: WorkerRecord) -> bool:
    return not all(attempt.is_abandoned for attempt in worker.running.values())


def _refill(drain: _Drain, worker: WorkerRecord) -> None:
    """Shards that could not be made the same again go first."""
    if not drain.queue and not drain.moves:
        waiting = (record for record in worker.shards if record not in drain.resting)
        drain.queue.extend(sorted(waiting, key=lambda record: record.repeatable))


def _can_be_remade(record: TaskRecord) -> bool:
    """Whether every task that would have to run again for it can."""
    pending, seen = [record], {record}
    while pending:
        record = pending.pop()
        inputs = record.inputs
        if not record.repeatable or (inputs and len(inputs.producers) < len(inputs.reads)):
            return False
        missing = [p for p in (inputs.producers if inputs else ()) if p.path is None and p not in seen]
        seen.update(missing)
        pending += missing
    return True
