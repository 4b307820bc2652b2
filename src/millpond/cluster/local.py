"""A worker on this machine: a child process and the channel to it."""

import contextlib
import shutil
import threading
import time
from collections.abc import Callable

import psutil

from millpond.config import Config
from millpond.scheduler.messages import Message, WorkerLeft, WorkerSaid
from millpond.spawning import WORKER, Child, claim, kill_group
from millpond.storage.intermediate.scratch import Scratch
from millpond.worker import cgroups
from millpond.worker.messages import Order, Start


class LocalWorker:
    def __init__(
        self, number: int, slot: int, config: Config, scratch: Scratch, post: Callable[[Message], None]
    ) -> None:
        self._number, self.slot, self._post = number, slot, post
        self._cgroup = config.cgroup
        self.folder = scratch.new_folder("worker")
        child = claim(WORKER) or Child(WORKER, {})
        self._process, self._channel = child.process, child.open_channel()
        self.has_spoken = False
        self.send(Start(config, str(scratch.path), str(self.folder), slot))
        self._listener = threading.Thread(target=self._listen, name=f"millpond-worker-{number}", daemon=True)
        self._listener.start()

    def send(self, order: Order | Start) -> None:
        with contextlib.suppress(OSError):  # the listener reports the death
            self._channel.send(order)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                report = self._channel.recv()
                self.has_spoken = True
                self._post(WorkerSaid(self._number, report))
        self._post(WorkerLeft(self._number, "its worker's main process ended"))

    def end(self) -> None:
        """Kill the worker and its executors, and delete their files."""
        children = []
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                worker = psutil.Process(self._process.pid)
                worker.suspend()  # or it would replace the executors as they die
                children = worker.children()
        for child in children:
            kill_group(child.pid)
            with contextlib.suppress(psutil.Error):
                child.kill()  # it may be too young to have a group
        self._process.kill()
        self._process.communicate()
        self._listener.join()
        self._channel.close()
        for child in children:
            _await_death(child)
        cgroups.tidy(self._cgroup)
        shutil.rmtree(self.folder, ignore_errors=True)


def _await_death(process: psutil.Process) -> None:
    """Not our child, so it cannot be waited for; and in a container nothing may ever reap it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(500):
            # Its files, and its lock on an attached database, stay open until its last thread has gone.
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return
            time.sleep(0.002)
