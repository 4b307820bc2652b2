"""The hard ceiling on a task's memory.

Polling cannot hold a limit: one thread fills the last 5% of 512 MiB in 30 ms. `RLIMIT_DATA` makes the allocation
itself fail. It counts mapped, not resident, memory, so the allocators are set to unmap what they free, and the
mappings that are idle when the task starts, thread stacks above all, are added to the allowance.
"""

import contextlib
import ctypes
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

_process = psutil.Process()
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@contextlib.contextmanager
def ceiling(size: int) -> Iterator[None]:
    if sys.platform != "linux":  # elsewhere the limit ignores mmap, and the worker's watch stands alone
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = size + _process.memory_info().data - resident_bytes()
    resource.setrlimit(resource.RLIMIT_DATA, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def resident_bytes() -> int:
    return anonymous_bytes(_process)


def trim_heap() -> None:
    if _malloc_trim:
        _malloc_trim(0)
