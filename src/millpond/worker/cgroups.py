"""Subgroups of a delegated cgroup v2, in which the kernel holds a worker to its limit and kills only executors.

    the delegated group
      millpond-others/        what was in it: a group that hands out memory may hold no process itself
      millpond-worker-PID/    the worker's limit, less its client's share
        main/
        executors/            also charged for stored data, since executors write it
          0/ 1/ ...           one each, so that a kill can be traced, and takes a function's processes along

Nothing here decides whether a group is delegated: `machine.delegated_cgroup` does.
"""

import contextlib
import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path

from millpond.machine import OTHERS_GROUP, WORKER_GROUP
from millpond.sizes import MiB

log = logging.getLogger("millpond")

# Processes may fork while they are being moved, and take a moment to die.
_TRIES, _PAUSE = 50, 0.01


class Subgroups:
    """One worker's. Making them moves this process into `main`."""

    def __init__(self, delegated: Path, main_limit: int) -> None:
        self._delegated = delegated
        self._top = delegated / f"{WORKER_GROUP}{os.getpid()}"
        self._executors = self._top / "executors"
        self._limits: dict[Path, int] = {}
        with _locked(delegated):
            _remove_dead_workers(delegated)
            _hand_out_memory(delegated)
            for group in (self._top, self._executors):
                group.mkdir()
                _write(group, "cgroup.subtree_control", "+memory")
            (self._top / "main").mkdir()
            _write(self._top / "main", "memory.max", main_limit)
            with contextlib.suppress(FileNotFoundError):  # or a runaway task would fill the swap space first
                _write(self._top, "memory.swap.max", 0)
            _write(self._top / "main", "cgroup.procs", os.getpid())

    @classmethod
    def make(cls, delegated: Path | None, main_limit: int) -> "Subgroups | None":
        if delegated is None:
            return None
        try:
            return cls(delegated, main_limit)
        except OSError as error:
            log.warning("cannot make subgroups of %s, so the watch alone holds the limit: %s", delegated, error)
            tidy(delegated)
            return None

    def limit(self, worker: int, executors: int) -> None:
        for group, size in ((self._top, worker), (self._executors, executors)):
            if abs(size - self._limits.get(group, 0)) >= MiB:
                with contextlib.suppress(OSError):
                    _write(group, "memory.max", size)
                    self._limits[group] = size

    def admit(self, number: int, pid: int) -> Path | None:
        """Give an executor its group. One that has died already gets none."""
        group = self._executors / str(number)
        try:
            group.mkdir()
            _write(group, "memory.oom.group", 1)
            _write(group, "cgroup.procs", pid)
        except OSError:
            remove(group)
            return None
        return group

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            _write(self._delegated / OTHERS_GROUP, "cgroup.procs", os.getpid())
        tidy(self._delegated)


def tidy(delegated: Path | None) -> None:
    """Remove the groups of workers that have ended. After the last, put the delegated group back as it was."""
    if delegated is None:
        return
    with contextlib.suppress(OSError), _locked(delegated):
        _remove_dead_workers(delegated)
        others = delegated / OTHERS_GROUP
        if _below(delegated) == [others]:
            _write(delegated, "cgroup.subtree_control", "-memory")
            _move_all(others, delegated)
            others.rmdir()


def remove(group: Path) -> None:
    """With whatever still runs in it."""
    with contextlib.suppress(OSError):
        _write(group, "cgroup.kill", 1)
    with contextlib.suppress(OSError):
        for below in _below(group):
            remove(below)
    for _ in range(_TRIES):
        try:
            return group.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                return
            time.sleep(_PAUSE)


def _remove_dead_workers(delegated: Path) -> None:
    for group in delegated.glob(f"{WORKER_GROUP}*"):
        if not (group / "main").exists() or not _members(group / "main"):
            remove(group)


def _hand_out_memory(delegated: Path) -> None:
    (delegated / OTHERS_GROUP).mkdir(exist_ok=True)
    _move_all(delegated, delegated / OTHERS_GROUP)
    _write(delegated, "cgroup.subtree_control", "+memory")


def _move_all(source: Path, target: Path) -> None:
    for _ in range(_TRIES):
        if not (members := _members(source)):
            return
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                _write(target, "cgroup.procs", pid)


def _members(group: Path) -> list[str]:
    """One outside this process's PID namespace is listed as 0, which when written would mean this process."""
    return [pid for pid in (group / "cgroup.procs").read_text().split() if pid != "0"]


def _below(group: Path) -> list[Path]:
    return [entry for entry in group.iterdir() if entry.is_dir()]


def _write(group: Path, name: str, value: object) -> None:
    descriptor = os.open(group / name, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _locked(group: Path) -> Iterator[None]:
    """Several workers, of several sessions, may share one delegated group."""
    descriptor = os.open(group, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
