"""Starts a worker's main process."""

import contextlib
import gc
import os
import tempfile
import time

from millpond import spawning
from millpond.executor.environment import ENVIRONMENT


def main() -> None:
    gc.disable()
    parent = os.getppid()
    with contextlib.suppress(OSError):  # with no temporary folder, it starts once the scratch folder is known
        spawning.spawn_ahead(spawning.EXECUTOR, ENVIRONMENT, tempfile.TemporaryFile())  # noqa: SIM115

    from pathlib import Path

    from millpond.storage.intermediate import scratch
    from millpond.worker.loop import OverLimit, Worker

    client = spawning.parent_channel()
    spawning.loaded()
    try:
        with contextlib.suppress(EOFError, OverLimit):
            start = client.recv()
            Worker(client, start).serve()
            # A dying client closes its channel just before it is reaped. One that lives has asked for this end itself.
            time.sleep(0.05)
            if os.getppid() != parent:
                scratch.remove(Path(start.session_folder))
    finally:
        spawning.end_unclaimed()


main()
