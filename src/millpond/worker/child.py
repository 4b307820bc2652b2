"""An executor, as its worker sees it."""

import contextlib
import os
import re
import resource
import shutil
import signal
import tempfile
import time
from dataclasses import field
from pathlib import Path

import psutil

from millpond import machine
from millpond.executor.ceiling import HAS_CEILING
from millpond.executor.environment import ENVIRONMENT, PYTHON_ENVIRONMENT
from millpond.processes import (
    anonymous_bytes,
    descendants,
    family_bytes,
    quick_bytes,
    shared_bytes,
)
from millpond.records import dataclass
from millpond.sizes import format_size
from millpond.spawning import EXECUTOR, Child, claim, kill_group
from millpond.storage.intermediate.scratch import folder_bytes
from millpond.tasks import Cause, Failure, Grant
from millpond.worker import cgroups
from millpond.worker.messages import Run

# Most real-time signals have none.
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
# A function may have raised an error of its own over one of these.
_REFUSAL = re.compile(r"MemoryError|[Cc]an(not|'t) (allocate memory|start new thread)|Resource temporarily unavailable")


@dataclass
class RunningAttempt:
    order: Run
    grant: Grant
    memory_file: int | None
    began: float = field(default_factory=time.monotonic)
    peak_bytes: int = 0
    peak_disk_bytes: int = 0

    @property
    def has_neared_ceiling(self) -> bool:
        return self.peak_bytes > 0.8 * self.grant.ceiling

    def was_refused(self, failure: Failure, *, has_died: bool) -> bool:
        """Whether the hard ceiling may have stopped users' code over memory that it had only mapped."""
        if not HAS_CEILING or not self.order.runs_python or self.order.has_soft_ceiling or self.has_neared_ceiling:
            return False
        if failure.cause is Cause.MEMORY and failure.function:
            return not failure.rows_done  # that is set for a leak
        return has_died or (bool(failure.exception) and bool(_REFUSAL.search(failure.message)))


class ExecutorProcess:
    def __init__(
        self,
        folder: Path,
        number: int,
        lane: int,
        python: tuple[tuple[str, str], ...] | None,
        subgroups: cgroups.Subgroups | None,
    ) -> None:
        """`python` is None for an executor that runs only SQL."""
        self.folder, self.number, self.lane, self.python = folder, number, lane, python
        folder.mkdir()
        environment = ENVIRONMENT if python is None else {**ENVIRONMENT, **PYTHON_ENVIRONMENT, **dict(python)}
        child = claim(EXECUTOR) if python is None else None
        child = child or Child(EXECUTOR, environment, tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        assert child.log
        self._process, self.channel, self._log = child.process, child.open_channel(), child.log
        self._subgroup = subgroups.admit(number, self._process.pid) if subgroups else None
        self._charged_to = self._subgroup or machine.memory_cgroup()
        self._oom_kills = machine.oom_kills(self._charged_to)
        self.pid = self._process.pid
        self._probe, self._descendants = psutil.Process(self.pid), list[int]()
        #: Its memory when it was killed for that.
        self.killed_at = 0
        self.is_ready = self.holds_databases = False
        self.attempt: RunningAttempt | None = None
        self.memory_bytes = 0
        #: What no ceiling covers, which is shared memory and other processes, and its growth since the last reading.
        self._outside = self.outside_growth = 0

    def begin(self, attempt: RunningAttempt) -> None:
        self.attempt = attempt
        if not self._subgroup:  # the count is shared, and only a kill during this attempt says anything about it
            self._oom_kills = machine.oom_kills(self._charged_to)
        self.channel.send((attempt.order.payload, attempt.grant, attempt.order.has_soft_ceiling))

    def measure_memory(self) -> int:
        """Its own memory, and that of the shard it is writing."""
        self.memory_bytes = anonymous_bytes(self._probe)
        if self.python is not None:
            self._descendants = descendants(self.pid)
            outside = shared_bytes(self.pid)
            if self._descendants:
                outside = max(0, family_bytes(self.pid, self._descendants) - self.memory_bytes)
            self.outside_growth, self._outside = max(0, outside - self._outside), outside
            self.memory_bytes += outside
        if self.attempt:
            self.attempt.peak_bytes = max(self.attempt.peak_bytes, self.memory_bytes)
            if self.attempt.memory_file is not None:
                return self.memory_bytes + os.fstat(self.attempt.memory_file).st_size
        return self.memory_bytes

    def sizes(self) -> dict[int, int]:
        """Quick readings of its process and of those that it has started. A fork's includes what it shares."""
        return {pid: quick_bytes(pid) for pid in (self.pid, *self._descendants)}

    def soft_ceiling(self) -> int | None:
        """The resident memory that it has asked to be held to, if a hard ceiling cannot do that."""
        with contextlib.suppress(OSError):
            size, _ = resource.prlimit(self.pid, resource.RLIMIT_RSS)
            return None if size == resource.getrlimit(resource.RLIMIT_RSS)[0] else size
        return None

    def kill(self, held: int) -> None:
        """From any thread. The worker's loop then finds it dead."""
        self.killed_at = held
        if self._process.returncode is None:
            kill_group(self.pid)

    def measure_disk(self) -> int:
        """What it has spilled, and the shard or tables that it is writing."""
        if not self.attempt:
            return 0
        total = folder_bytes(self.folder)
        self.attempt.peak_disk_bytes = max(self.attempt.peak_disk_bytes, folder_bytes(self.folder / "spill"))
        for path in (self.attempt.grant.shard_path, *self.attempt.order.files):
            with contextlib.suppress(FileNotFoundError):
                total += os.path.getsize(path)
        return total

    def clear_folder(self) -> None:
        """DuckDB keeps its spill folder open, and empties it itself."""
        for entry in self.folder.iterdir():
            if entry.is_file():
                entry.unlink()

    def has_died(self) -> bool:
        return self._process.poll() is not None

    @property
    def has_crashed(self) -> bool:
        return self._process.returncode not in (None, -signal.SIGKILL)

    def cause_of_death(self) -> Failure:
        status = self._process.wait()
        if self.killed_at:
            return Failure(Cause.MEMORY, f"the executor was killed at {format_size(self.killed_at)}, to keep the limit")
        if status == -signal.SIGKILL and machine.oom_kills(self._charged_to) > self._oom_kills:
            return Failure(Cause.MEMORY, "the kernel killed the executor at its cgroup's memory limit")
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 20_000))
        log = self._log.read().decode(errors="replace")
        # Of the stacks that Python prints as it crashes, only one matters.
        said = re.sub(r"(?s)Thread 0x.*?\n\n|\nExtension modules:.*", "", log)[:2000].strip()
        how = f"signal {_SIGNAL_NAMES.get(-status, -status)}" if status < 0 else f"status {status}"
        # Not every library survives a failed allocation: some abort, or follow the null pointer.
        at_ceiling = self.attempt is not None and self.attempt.has_neared_ceiling
        if status != -signal.SIGKILL and (at_ceiling or "alloc" in said or "MemoryError" in said):
            return Failure(Cause.MEMORY, f"the executor ended with {how} at its memory ceiling")
        return Failure(Cause.CRASH, f"the executor ended with {how}" + (f": {said}" if said else ""))

    def end(self) -> None:
        kill_group(self._process.pid)
        self._process.communicate()
        self.channel.close()
        if self._subgroup:
            cgroups.remove(self._subgroup)
        shutil.rmtree(self.folder, ignore_errors=True)
        self._log.close()
