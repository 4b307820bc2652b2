"""The executor's loop: receive a job and its grant, reply with a result or a failure."""

import contextlib
import gc
import os
import signal
import sys
import threading
from importlib import import_module

from millpond.executor import ceiling
from millpond.spawning import loaded, parent_channel, parent_terminal
from millpond.threads import small_stacks


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)  # its group is its own, and holds any processes that a function has started


def main() -> None:
    gc.disable()
    with small_stacks():
        threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a query that reads /dev/stdin would wait on that pipe for ever
    # If the kernel must kill something, let it be this, not the worker with its data or the user's program.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if os.environ.pop("_MILLPOND_RUNS_PYTHON", None):
        sys.stdout = sys.stderr = parent_terminal()
        import_module("millpond.executor.python.exemptions").install()
    else:  # pyarrow and DuckDB load these whenever they are installed: 50 MiB of the limit that SQL never needs
        sys.modules.update(dict.fromkeys(("numpy", "pandas")))  # type: ignore[arg-type]

    from millpond.executor.run import Executor

    channel, executor = parent_channel(), Executor()
    loaded()
    channel.send(None)
    while True:
        try:
            payload, grant, is_soft = channel.recv()
        except EOFError:
            os._exit(0)
        ceiling.begin_attempt(is_soft=is_soft)
        channel.send(executor.run(payload, grant))


main()
