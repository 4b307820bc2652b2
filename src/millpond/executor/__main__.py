"""The executor's loop: receive a job and its grant, reply with a result or a failure."""

import contextlib
import os
import sys
import threading

from millpond.processes import parent_channel


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def main() -> None:
    threading.stack_size(256 * 1024)
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a query that reads /dev/stdin would wait on that pipe for ever
    # If the kernel must kill something, let it be this, not the worker with its data or the user's program.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    # pyarrow and DuckDB load these whenever they are installed: 50 MiB of the user's limit that SQL never needs.
    sys.modules.update(dict.fromkeys(("numpy", "pandas")))  # type: ignore[arg-type]

    from millpond.executor.run import Executor

    channel, executor = parent_channel(), Executor()
    channel.send(None)
    while True:
        try:
            payload, grant = channel.recv()
        except EOFError:
            os._exit(0)
        outcome = executor.run(payload, grant)
        if executor.is_sound:
            executor.release_memory()
        channel.send((outcome, executor.is_sound))


main()
