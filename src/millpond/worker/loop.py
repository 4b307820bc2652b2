"""The worker's one loop: take orders, hear from executors, and climb the memory ladder between the two."""

import os
import time
from collections import deque
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from millpond import machine
from millpond.config import EXECUTOR_BYTES
from millpond.processes import anonymous_bytes
from millpond.sizes import MiB
from millpond.tasks import Cause, Failure, Grant, Measurements, Reply, Result
from millpond.worker.cgroups import Subgroups
from millpond.worker.child import ExecutorProcess, RunningAttempt
from millpond.worker.cores import Cores
from millpond.worker.executors import Executors
from millpond.worker.guard import MemoryGuard
from millpond.worker.ladder import Ladder
from millpond.worker.messages import Describe, Drop, Ended, Inventory, Keep, MemoryTaken, Order, Run, Start, Stop, Usage
from millpond.worker.store import Store, shared_path

_BUSY_SECONDS = 0.02
_CALM_SECONDS = 0.08
_IDLE_SECONDS = 0.2
# A short task's peak would slip between calm readings.
_YOUNG_SECONDS = 0.5
_REPORT_SECONDS = 0.2
_READINGS_AHEAD = 3
# An idle executor this far above its resting size has leaked or fragmented; a new one costs less than it withholds.
_IDLE_SLACK = 28 * MiB
# Linux starts to write files out once they take this share of the free memory.
_UNWRITTEN_SHARE = 0.1
_KILLED = Measurements(was_killed=True)


class OverLimit(Exception):
    """The main process itself is over the kill threshold, and only a restart frees its memory."""


class Worker:
    def __init__(self, client: Connection, start: Start) -> None:
        self._client, self._config = client, start.config
        self._folder = Path(start.folder)
        self._ladder = Ladder(start.config)
        self._store = Store()
        self._guard = MemoryGuard(self._ladder.kill, start.config.worker_limit, start.config.threads_per_worker)
        self._self, self._parent = psutil.Process(), psutil.Process(os.getppid())
        self._cores = Cores(start.config, start.slot)
        self._subgroups = Subgroups.make(start.config.cgroup, start.config.worker_limit)
        spare = min(room.free for room in machine.memory_rooms()) - start.config.memory_limit
        self._cache_room = int(min(spare, start.config.disk_budget) * _UNWRITTEN_SHARE / start.config.workers)
        self._executors = Executors(start.config, self._ladder, self._folder, self._subgroups, self._measure)
        self._waiting: deque[Run] = deque()
        self._client_share = self._taken_by_others = self._fixed = self._used = self._peak = self._spilled = 0
        self._measured = self._reported = 0.0
        self._limit, self._reported_data = start.config.worker_limit, (0, 0)

    def serve(self) -> None:
        """Run until the client closes its channel or dies."""
        try:
            self._measure()
            self._fit_subgroups()
            self._executors.start()
            while os.getppid() == self._parent.pid:  # a fork of the client can keep the channel open after it
                channels = [self._client, *(child.channel for child in self._executors.all)]
                ready = wait(channels, self._interval())
                for child in list(self._executors.all):
                    if child.channel in ready:
                        self._hear(child)
                    elif child.has_died():  # a fork that a function made keeps the channel open
                        self._bury(child)
                if self._client in ready:
                    self._obey(self._client.recv())
                self._watch()
                self._start_waiting()
        except (EOFError, ConnectionError):
            pass
        finally:
            for child in self._executors.all:
                child.end()
            if self._subgroups:
                self._subgroups.leave()

    def _interval(self) -> float:
        """Watching costs CPU time too. Far from the limit a long task is left to its ceiling for longer."""
        if not (running := self._executors.running):
            return _IDLE_SECONDS
        is_young = time.monotonic() - max(attempt.began for _, attempt in running) < _YOUNG_SECONDS
        has_python = any(child.python is not None for child, _ in running)
        is_close = is_young or has_python or self._used >= self._ladder.pause or self._config.oom_group
        return _BUSY_SECONDS if is_close else _CALM_SECONDS

    def _obey(self, order: Order) -> None:
        match order:
            case Run():
                self._waiting.append(order)
            case Drop():
                self._store.drop(order.path)
            case Keep():
                self._store.accept(order.path, None)
            case MemoryTaken():
                self._taken_by_others = order.size
            case Describe():
                self._client.send(Inventory(order.survey, self._limit, self._measure(), self._store.listing()))
            case Stop():
                cancelled = Failure(Cause.CANCELLED, "cancelled")
                for run in [run for run in self._waiting if (run.task, run.attempt) == (order.task, order.attempt)]:
                    self._waiting.remove(run)
                    self._client.send(Ended(run.task, run.attempt, cancelled))
                for child, attempt in self._executors.running:
                    if (attempt.order.task, attempt.order.attempt) == (order.task, order.attempt):
                        self._replace(child, cancelled)

    def _hear(self, child: ExecutorProcess) -> None:
        try:
            message = child.channel.recv()
        except (EOFError, OSError):
            self._bury(child)
            return
        if message is None:
            child.is_ready = True
            return
        reply: Reply = message
        child.holds_databases = reply.holds_databases
        self._measure()
        is_swollen = child.memory_bytes > reply.resting_bytes + max(_IDLE_SLACK, reply.resting_bytes // 4)
        if not reply.is_sound or is_swollen or child.killed_at:
            self._replace(child, reply.outcome, reply.measured)
        else:
            child.clear_folder()
            self._finish(child, reply.outcome, reply.measured)

    def _bury(self, child: ExecutorProcess) -> None:
        failure = child.cause_of_death()
        if not child.is_ready and self._waiting:  # it cannot start, and must not be tried for ever
            run = self._waiting.popleft()
            self._client.send(Ended(run.task, run.attempt, failure))
        self._replace(child, failure, respawn=child.is_ready)

    def _replace(
        self,
        child: ExecutorProcess,
        outcome: Result | Failure,
        measured: Measurements = _KILLED,
        *,
        respawn: bool = True,
    ) -> None:
        self._executors.end(child)
        self._finish(child, outcome, measured)
        if respawn and not self._executors.all:
            self._executors.start(child.python)

    def _finish(self, child: ExecutorProcess, outcome: Result | Failure, measured: Measurements) -> None:
        attempt, child.attempt = child.attempt, None
        if attempt is None:
            return
        order, path = attempt.order, attempt.grant.shard_path
        stored = order.stores and isinstance(outcome, Result)
        if stored and not order.folder:
            self._store.accept(path, attempt.memory_file)
        elif not stored and order.stores:
            self._store.drop(path)
            if attempt.memory_file is not None:
                os.close(attempt.memory_file)
        outcome = replace(outcome, name=order.name) if isinstance(outcome, Result) else outcome
        self._spilled += attempt.peak_disk_bytes
        self._report()
        measured = replace(measured, executor=child.number, lane=child.lane, seconds=time.monotonic() - attempt.began)
        measured = replace(measured, peak_bytes=attempt.peak_bytes, spilled_bytes=attempt.peak_disk_bytes)
        was_refused = isinstance(outcome, Failure) and attempt.was_refused(outcome, has_died=child.has_crashed)
        self._client.send(Ended(order.task, order.attempt, outcome, path if stored else None, measured, was_refused))

    def _start_waiting(self) -> None:
        while self._waiting:
            order, running = self._waiting[0], self._executors.running
            self._store.spill(self._ladder.data_room(order.need + sum(a.order.need for _, a in running)))
            # A pause never becomes a stall: with nothing running, waiting would free nothing.
            if running and self._measure() >= self._ladder.pause:
                return
            child = self._executors.for_task(order)
            if not child.is_ready:
                return
            self._begin(child, self._waiting.popleft())

    def _begin(self, child: ExecutorProcess, order: Run) -> None:
        for path in order.locations.values():
            self._store.touch(path)
        # Idle executors cost the task only what does not fit into the capacity that nobody has reserved.
        idle = sum(c.memory_bytes for c in self._executors.idle if c is not child)
        unreserved = self._config.capacity - order.memory - self._executors.reserved
        allowed = self._ladder.allowance(
            order.memory,
            order.need,
            stores=order.stores and not order.folder,
            managed=self._store.memory_bytes,
            fixed=self._fixed,
            idle=max(0, idle - max(0, unreserved)),
        )
        cached = max(0, self._cache_room - self._store.disk_bytes) * order.cpus // self._config.threads_per_worker
        memory_file = self._store.new_memory_file() if allowed.shard_room else None
        grant = Grant(
            threads=order.cpus,
            memory=allowed.memory,
            ceiling=allowed.ceiling,
            disk=self._config.disk_budget - self._store.disk_bytes,
            folder=str(child.folder),
            shard_path=os.path.join(order.folder or self._folder, order.name),
            shard_memory=None if memory_file is None else shared_path(memory_file),
            shard_room=allowed.shard_room,
            locations=order.locations,
            cores=self._cores.for_task(order, [attempt.grant for _, attempt in self._executors.running]),
            most_bytes=order.most_bytes,
            plain_bytes=0 if order.folder else allowed.shard_room + cached,
            is_shard_kept=bool(order.folder),
        )
        self._fit_subgroups()
        try:
            child.begin(RunningAttempt(order, grant, memory_file))
        except OSError:
            self._bury(child)
        if child.python is not None:
            self._measure()

    def _fit_subgroups(self) -> None:
        """The kernel's limits leave room for what the client and this process hold now."""
        if self._subgroups:
            least = self._config.capacity // 2 + EXECUTOR_BYTES
            self._subgroups.limit(max(least, self._limit - self._client_share), max(least, self._limit - self._fixed))

    def _measure(self) -> int:
        client = anonymous_bytes(self._parent) if self._config.covers_client else self._config.client_bytes
        self._client_share = client // self._config.workers
        self._fixed = anonymous_bytes(self._self) + self._client_share + self._taken_by_others
        self._used = self._fixed + self._store.memory_bytes + sum(c.measure_memory() for c in self._executors.all)
        self._peak, self._measured = max(self._peak, self._used), time.monotonic()
        self._guard.follow(self._used, (child for child, _ in self._executors.running))
        return self._used

    def _watch(self) -> None:
        ladder, store = self._ladder, self._store
        if time.monotonic() - self._measured >= _BUSY_SECONDS / 2:  # a burst of orders needs no reading each
            self._measure()
        # What grows outside every ceiling is stopped while the next readings would still be in time.
        if self._used + _READINGS_AHEAD * sum(child.outside_growth for child in self._executors.all) >= ladder.kill:
            self._kill()
        if self._used >= ladder.spill:
            store.spill(store.memory_bytes - (self._used - ladder.target))
        store.spill(ladder.target)
        is_news = self._executors.running or self._reported_data != (store.memory_bytes, store.disk_bytes)
        if is_news and time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._report()

    def _kill(self) -> None:
        if anonymous_bytes(self._self) + EXECUTOR_BYTES >= self._ladder.kill:
            raise OverLimit
        if running := self._executors.running:
            child, _ = max(running, key=lambda pair: pair[0].memory_bytes - pair[1].grant.memory)
            child.kill(child.killed_at or max(1, child.memory_bytes))
            self._replace(child, child.cause_of_death())
        elif self._executors.all and not self._store.memory_bytes:
            # A function has left a thread that goes on allocating.
            self._executors.end(max(self._executors.all, key=lambda child: child.memory_bytes))

    def _report(self) -> None:
        store, running = self._store, self._executors.running
        disk = store.disk_bytes + sum(child.measure_disk() for child in self._executors.all)
        spilled = self._spilled + store.spilled_bytes + sum(a.peak_disk_bytes for _, a in running)
        self._reported_data = store.memory_bytes, store.disk_bytes
        by_task = tuple((attempt.order.task, child.memory_bytes) for child, attempt in running)
        self._client.send(Usage(self._limit, self._used, self._peak, *self._reported_data, disk, spilled, by_task))
        self._peak, self._reported = 0, time.monotonic()
