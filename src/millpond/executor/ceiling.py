"""The hard ceiling on a task's memory.

Polling cannot hold a limit: one thread fills the last 5% of 512 MiB in 30 ms. `RLIMIT_DATA` makes the allocation
itself fail. It counts mapped, not resident, memory, so the allocators are set to unmap what they free, and the
mappings that are idle when the task starts, thread stacks above all, are added to the allowance.
"""

import contextlib
import ctypes
import os
import resource
import sys
from collections.abc import Iterator

import psutil

from millpond.processes import anonymous_bytes
from millpond.sizes import MiB

# Allocators read these once, at start, so the worker sets them for each executor that it spawns.
ENVIRONMENT = {
    "DUCKDB_JE_MALLOC_CONF": "retain:false,dirty_decay_ms:1000,muzzy_decay_ms:0",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "4",
    "MALLOC_MMAP_THRESHOLD_": str(4 * MiB),
    "MALLOC_TRIM_THRESHOLD_": str(16 * MiB),
    "OMP_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "1",
}
#: Further ones where users' Python runs. The first tells the executor so.
PYTHON_ENVIRONMENT = {
    "_MILLPOND_RUNS_PYTHON": "1",
    "PYTHONHASHSEED": "0",
    "_RJEM_MALLOC_CONF": "retain:false,dirty_decay_ms:200,muzzy_decay_ms:0",
    "POLARS_MAX_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

_process = psutil.Process()
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_UNBOUNDED = resource.getrlimit(resource.RLIMIT_DATA)
_ALL_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
# Elsewhere the limit ignores mmap, and the worker's watch stands alone.
_HAS_CEILING = sys.platform == "linux"


@contextlib.contextmanager
def ceiling(size: int) -> Iterator[None]:
    refit(size)
    try:
        yield
    finally:
        lift()


def refit(size: int) -> None:
    """Set the ceiling, allowing for what is mapped and idle now."""
    if _HAS_CEILING:
        limit, hard = size + _process.memory_info().data - resident_bytes(), _UNBOUNDED[1]
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


def lift() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, _UNBOUNDED)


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


def trim_heap() -> None:
    if _malloc_trim:
        _malloc_trim(0)
