"""Measuring the memory of processes."""

import contextlib
import glob
import resource
from collections.abc import Iterable

import psutil


def descendants(pid: int) -> list[int]:
    """Far cheaper than psutil's, which reads every process. Empty where the kernel does not list children."""
    children: list[int] = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError), open(path) as listing:
            children += map(int, listing.read().split())
    return [*children, *(later for child in children for later in descendants(child))]


def family_bytes(pid: int, others: Iterable[int]) -> int:
    """Of a process and its descendants, with what they share counted once.

    Between `vfork` and `exec` a child has no memory of its own, and shows exactly its parent's.
    """
    own = _proportional_bytes(pid)
    return own + sum(size for size in map(_proportional_bytes, others) if size != own)


def _proportional_bytes(pid: int) -> int:
    """The anonymous memory of a process that may be a fork, and so share its parent's."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as rollup:
        return sum(int(line.split()[1]) * 1024 for line in rollup if line.startswith(("Pss_Anon:", "Pss_Shmem:")))
    return 0


def shared_bytes(pid: int) -> int:
    """The shared memory that a process has mapped."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status") as status:
        return sum(int(line.split()[1]) * 1024 for line in status if line.startswith("RssShmem:"))
    return 0


def quick_bytes(pid: int) -> int:
    """As `anonymous_bytes`, but cheap enough to read every few milliseconds; 0 where the kernel does not say."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm", "rb", buffering=0) as statm:
        _, resident, shared, *_ = statm.read(256).split()
        return (int(resident) - int(shared)) * resource.getpagesize()
    return 0


def anonymous_bytes(process: psutil.Process) -> int:
    """The resident memory that a kernel cannot reclaim; 0 for a process that has ended."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - getattr(memory, "shared", 0)
