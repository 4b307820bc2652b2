"""The hard ceiling on a task's memory.

Polling cannot hold a limit: one thread fills the last 5% of 512 MiB in 30 ms. `RLIMIT_DATA` makes the allocation
itself fail. It counts mapped, not resident, memory, so the allocators are set to unmap what they free, and the
mappings that are idle when the task starts, thread stacks above all, are added to the allowance.

Users' code may need to map far more than it uses. For it the ceiling can be made soft: the same size then bounds
resident memory, and the worker's guard kills the executor there. The worker reads that size from `RLIMIT_RSS`, which
Linux keeps for each process and does not enforce.
"""

import contextlib
import ctypes
import os
import resource
import sys
import threading
from collections.abc import Iterator

import psutil

from millpond.executor.environment import USUALLY_MAPPED
from millpond.processes import anonymous_bytes
from millpond.sizes import MiB

_M_MMAP_THRESHOLD, _LEAST_MAPPED = -3, MiB // 8
_process = psutil.Process()
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)
_mallopt = getattr(_libc, "mallopt", None)
_INHERITED = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_DATA, resource.RLIMIT_RSS)}
_PR_SET_THP_DISABLE, _PR_GET_THP_DISABLE = 41, 42
_ALL_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
# Elsewhere the limit ignores mmap, and the worker's watch stands alone.
HAS_CEILING = sys.platform == "linux"
_RUNS_PYTHON = "_MILLPOND_RUNS_PYTHON" in os.environ
_HAS_HUGE_PAGES = HAS_CEILING and _libc.prctl(_PR_GET_THP_DISABLE, 0, 0, 0, 0) == 0


class _State:
    #: None while there is no ceiling.
    size: int | None = None
    is_soft = False
    #: The idle mappings that the executor has of itself.
    least_idle = sys.maxsize
    #: Users' threads change the ceiling too.
    lock = threading.RLock()


def begin_attempt(*, is_soft: bool) -> None:
    """Say which kind the attempt's ceiling is to be."""
    _State.is_soft = is_soft


def is_soft() -> bool:
    return _State.is_soft


@contextlib.contextmanager
def ceiling(size: int) -> Iterator[None]:
    _set(size)
    try:
        yield
    finally:
        lift()


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    size = _State.size
    lift()
    try:
        yield
    finally:
        _set(size)


def lift() -> None:
    _set(None)


def refit(more: int = 0) -> None:
    """Allow for what is mapped and idle now, and for `more` bytes that are about to be."""
    with _State.lock:
        if _State.size is not None and not _State.is_soft:
            _set(_State.size, max(0, more))


def soften() -> None:
    """For the rest of the attempt."""
    with _State.lock:
        if _State.size is not None and not _State.is_soft:
            _State.is_soft = True
            _set(_State.size)


def _set(size: int | None, more: int = 0) -> None:
    if not HAS_CEILING:
        return
    with _State.lock:
        _State.size, mapped, is_guarded = size, None, False
        if size is not None:
            idle = _process.memory_info().data - resident_bytes()
            _State.least_idle = min(_State.least_idle, idle)
            mapped = None if _State.is_soft else size + more + idle
            # A hard ceiling cannot keep users' code from touching what it has mapped already.
            is_guarded = _State.is_soft or (_RUNS_PYTHON and idle - _State.least_idle > size / 2)
        _limit(resource.RLIMIT_RSS, size if is_guarded else None)
        if _HAS_HUGE_PAGES:  # with these a touch takes 2 MiB, and memory fills too fast for the guard
            _libc.prctl(_PR_SET_THP_DISABLE, int(is_guarded), 0, 0, 0)
        _limit(resource.RLIMIT_DATA, mapped)


def _limit(kind: int, size: int | None) -> None:
    usual, hard = _INHERITED[kind]
    size = usual if size is None else max(1, size)
    resource.setrlimit(kind, (size if hard == resource.RLIM_INFINITY else min(size, hard), hard))


def _unlock_in_fork() -> None:
    _State.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_fork)


def pin(cores: tuple[int, ...]) -> None:
    """Keep every thread of this process on these cores; with none, on all that it started with."""
    wanted = set(cores) or _ALL_CORES
    if wanted and wanted != os.sched_getaffinity(0):
        for thread in _process.threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, wanted)


def resident_bytes() -> int:
    return anonymous_bytes(_process)


def forget_peak() -> None:
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")


def freed_since_peak() -> int:
    """How far memory has fallen from its highest point since `forget_peak`; 0 where the kernel does not say."""
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        peak, now = (int(line.split()[1]) for line in status if line.startswith(("VmHWM:", "VmRSS:")))
        return (peak - now) * 1024
    return 0


def keep_buffers_off_heap(is_on: bool) -> None:
    """For a task that fills a table, and keeps a few small objects for each row group.

    Those would split the holes that Arrow's batches leave, so that the heap grew with every row, all of it mapped.
    """
    if _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, _LEAST_MAPPED if is_on else USUALLY_MAPPED)


def trim_heap() -> None:
    if _malloc_trim:
        _malloc_trim(0)
