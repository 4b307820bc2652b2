"""Starting Millpond's own child processes, and measuring them."""

import contextlib
import gc
import glob
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from multiprocessing.connection import Connection
from typing import IO

import psutil

WORKER = "millpond.worker"
_ahead: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}


def spawn(
    module: str, environment: Mapping[str, str], log: IO[bytes] | None = None
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `module` in a new interpreter, and return it with a private channel to it.

    Nothing of the user's program is imported there, so scripts need no `__main__` guard. The child's standard input
    is a pipe that closes when this process ends, however it ends. It has a session of its own, so that a terminal's
    Ctrl-C reaches the client alone, which then ends the rest in order. With a `log` for its output, it is also
    given this process's standard error, for `parent_terminal`.
    """
    ours, theirs = socket.socketpair()
    terminal = os.dup(2) if log else None
    path = os.pathsep.join(entry for entry in sys.path if entry and isinstance(entry, str))
    descriptors = [theirs.fileno(), *([] if terminal is None else [terminal])]
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, descriptors)],
            env={**os.environ, "PYTHONPATH": path, **environment},
            pass_fds=descriptors,
            stdin=subprocess.PIPE,
            stdout=log or subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    if terminal is not None:
        os.close(terminal)
    ours.setblocking(True)
    return process, Connection(ours.detach())


def spawn_ahead(module: str) -> None:
    """Start a process before it is known to be wanted, to load its modules meanwhile."""
    _ahead[module] = spawn(module, {})


def claim_or_spawn(module: str) -> tuple[subprocess.Popen[bytes], Connection]:
    return _ahead.pop(module, None) or spawn(module, {})


def end_unclaimed() -> None:
    while _ahead:
        _, (process, channel) = _ahead.popitem()
        process.kill()
        process.communicate()
        channel.close()


def loaded() -> None:
    """For a process that has paused the garbage collector to import its modules, which are never garbage."""
    gc.freeze()
    gc.enable()


def parent_channel() -> Connection:
    """In a process started by `spawn`, the other end of the channel."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    os.set_blocking(descriptor, True)
    return Connection(descriptor)


def parent_terminal() -> IO[str]:
    return open(int(sys.argv[2]), "w", buffering=1, errors="backslashreplace")


def kill_group(pid: int) -> None:
    """Kill a process that `spawn` started, with any that it has started in turn."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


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
