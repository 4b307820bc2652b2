"""Running `millpond` as users do, and watching its processes."""

import contextlib
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import oracle

MILLPOND = [sys.executable, "-m", "millpond"]
# Logged once a run has taken ten seconds, which depends on how busy the machine is.
_PROGRESS = re.compile(r"(?m)^millpond: (\d+%, \d+ s left \| )?stage \d+ \d+/\d+ \| memory .*\n")


@dataclass
class Run:
    status: int
    out: str
    error: str
    peak_bytes: int


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*MILLPOND, *arguments, "--scratch", "scratch"], **{**pipes, **options})


def millpond(*arguments, stdin=""):
    """Run to the end, sampling the memory of the whole process tree."""
    Path("stdin.txt").write_text(stdin)
    with open("stdin.txt") as given, open("stdout.txt", "w") as out, open("stderr.txt", "w") as error:
        process, peak = start(*arguments, stdin=given, stdout=out, stderr=error), 0
        while process.poll() is None:
            peak = max(peak, tree_bytes(process.pid))
            time.sleep(0.02)
    said = [Path(f"std{name}.txt").read_text() for name in ("out", "err")]
    for name in ("in", "out", "err"):
        Path(f"std{name}.txt").unlink()
    return Run(process.returncode, said[0], _PROGRESS.sub("", said[1]), peak)


def tree_bytes(pid):
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                parent = process.parent()  # None if it has just ended
                # Between fork and exec a child shows its parent's memory, which it only borrows.
                if process.pid == pid or parent is None or process.cmdline() != parent.cmdline():
                    memory = process.memory_info()
                    total += memory.rss - memory.shared
    return total


def processes(session, kind):
    """A session's own "worker" or "executor" processes."""
    found = []
    with contextlib.suppress(psutil.Error, RuntimeError):
        workers = [
            psutil.Process(worker._process.pid) for worker in session._connection.runtime._link._workers.values()
        ]
        found = workers if kind == "worker" else [child for worker in workers for child in worker.children()]
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def make(script):
    """Write test data with DuckDB."""
    with oracle.connect() as connection:
        connection.execute(script)


def read(query):
    with oracle.connect() as connection:
        return connection.sql(query).fetchall()
