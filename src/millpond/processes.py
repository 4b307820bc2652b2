"""Starting Millpond's own child processes, and measuring them."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import IO

import psutil


def spawn(
    module: str, environment: Mapping[str, str], log: IO[bytes] | None = None
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `module` in a new interpreter, and return it with a private channel to it.

    Nothing of the user's program is imported there, so scripts need no `__main__` guard. The child's standard input
    is a pipe that closes when this process ends, however it ends. It has a session of its own, so that a terminal's
    Ctrl-C reaches the client alone, which then ends the rest in order.
    """
    ours, theirs = socket.socketpair()
    path = os.pathsep.join(entry for entry in sys.path if entry)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno())],
            env={**os.environ, "PYTHONPATH": path, **environment},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=log or subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    ours.setblocking(True)
    return process, Connection(ours.detach())


def parent_channel() -> Connection:
    """In a process started by `spawn`, the other end of the channel."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    os.set_blocking(descriptor, True)
    return Connection(descriptor)


def anonymous_bytes(process: psutil.Process) -> int:
    """The resident memory that a kernel cannot reclaim; 0 for a process that has ended."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return memory.rss - getattr(memory, "shared", 0)
