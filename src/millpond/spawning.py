"""Starting Millpond's own child processes. This imports little, since each of them starts the next before it loads."""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

WORKER, EXECUTOR = "millpond.worker", "millpond.executor"
_ahead: dict[str, "Child"] = {}


class Child:
    def __init__(self, module: str, environment: Mapping[str, str], log: IO[bytes] | None = None) -> None:
        """Run `module` in a new interpreter, with a private channel to it.

        Nothing of the user's program is imported there, so scripts need no `__main__` guard. The child's standard input
        is a pipe that closes when this process ends, however it ends. It has a session of its own, so that a terminal's
        Ctrl-C reaches the client alone, which then ends the rest in order. With a `log` for its output, it is also
        given this process's standard error, for `parent_terminal`.
        """
        self.log = log
        self._socket, theirs = socket.socketpair()
        terminal = os.dup(2) if log else None
        path = os.pathsep.join(entry for entry in sys.path if entry and isinstance(entry, str))
        descriptors = [theirs.fileno(), *([] if terminal is None else [terminal])]
        with theirs:
            self.process = subprocess.Popen(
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

    def open_channel(self) -> "Connection":
        """Only once."""
        return _channel(self._socket.detach())


def spawn_ahead(module: str, environment: Mapping[str, str], log: IO[bytes] | None = None) -> None:
    """Start a process before it is known to be wanted, to load its modules meanwhile."""
    _ahead[module] = Child(module, environment, log)


def claim(module: str) -> Child | None:
    return _ahead.pop(module, None)


def end_unclaimed() -> None:
    """Closing its channel ends a worker, after the executor that it has started in turn."""
    while _ahead:
        module, child = _ahead.popitem()
        child.open_channel().close()
        if module != WORKER:
            child.process.kill()
        child.process.communicate()


def loaded() -> None:
    """For a process that has paused the garbage collector to import its modules, which are never garbage."""
    gc.freeze()
    gc.enable()


def parent_channel() -> "Connection":
    """In a `Child`, the other end of the channel."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    return _channel(descriptor)


def parent_terminal() -> IO[str]:
    return open(int(sys.argv[2]), "w", buffering=1, errors="backslashreplace")


def kill_group(pid: int) -> None:
    """Kill a process that is a `Child`, with any that it has started in turn."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _channel(descriptor: int) -> "Connection":
    from multiprocessing.connection import Connection

    os.set_blocking(descriptor, True)
    return Connection(descriptor)
