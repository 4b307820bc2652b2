"""A session's end of a cluster.

Ray runs in a child process, the bridge. In the user's own it would take over signals, allow one cluster at a time, and
end the program when the head node is lost.
"""

import contextlib
import importlib.util
import logging
import os
import socket
import subprocess
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from millpond.cluster.ray.protocol import Members, Notice, Renewed
from millpond.config import Config
from millpond.config.node import shortfalls
from millpond.errors import CancelledError, MillpondError
from millpond.scheduler.messages import Instruction, Message
from millpond.spawning import Child, kill_group
from millpond.storage.intermediate.scratch import Scratch
from millpond.storage.stores import credentials, remote
from millpond.storage.stores.extras import missing

log = logging.getLogger("millpond")

_GOODBYE_SECONDS = 30
_QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}


def scratch_root(config: Config) -> Path:
    """A shared shuffle folder holds the session's other files too. A lock may not be seen from another host."""
    if config.shuffle_path and not remote.is_url(config.shuffle_path):
        return Path(config.shuffle_path, f"millpond-{socket.gethostname()}-{os.getuid()}")
    return config.scratch


class Link:
    def __init__(
        self,
        config: Config,
        scratch: Scratch,
        deliver: Callable[[Instruction], None],
        on_end: Callable[[MillpondError], None],
    ) -> None:
        if importlib.util.find_spec("ray") is None:
            raise missing("ray", "Ray", "running on a cluster")
        self.config = self._own = config
        self._deliver, self._on_end = deliver, on_end
        self._members = Members({}, 0)
        self._gpus: tuple[str, ...] = ()
        self._lowered: set[str] = set()
        self._outbox: SimpleQueue[Message | Renewed | None] = SimpleQueue()
        self._variables = credentials.own()
        self._log = scratch.path / "bridge.log"
        with self._log.open("wb") as output:
            bridge = Child("millpond.cluster.ray.bridge", _QUIET_RAY, output)
        self._process, self._channel = bridge.process, bridge.open_channel()
        try:
            self._channel.send((config, str(scratch.path)))
            while not self._members.workers:
                if reason := self._hear():
                    raise reason
        except BaseException:
            self._end_bridge()
            raise
        self._reader = threading.Thread(target=self._read, name="millpond-scheduler", daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, name="millpond-link", daemon=True).start()

    @property
    def breadth(self) -> int:
        """At least two, so that work waits for a node that joins, and shows the autoscaler that one is wanted."""
        return max(2, min(self._members.nodes, self._own.max_workers or self._members.nodes))

    def name_of(self, worker: int) -> str:
        member = self._members.workers.get(worker)
        is_unique = member and [each.name for each in self._members.workers.values()].count(member.name) == 1
        return member.name if member and is_unique else f"{member.name if member else 'worker'}-{worker}"

    def post(self, message: Message) -> None:
        self._outbox.put(message)

    def close(self) -> None:
        self._outbox.put(None)
        if threading.current_thread() is not self._reader:
            self._reader.join(_GOODBYE_SECONDS)
            self._process.kill()
            self._reader.join()

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # the reader reports the end
            while True:
                batch = [self._outbox.get()]
                batch += [self._outbox.get() for _ in range(self._outbox.qsize())]
                if variables := credentials.renewal_of(self._variables):
                    self._variables = variables
                    batch.insert(0, Renewed(variables))
                self._channel.send(batch)
                if None in batch:
                    return

    def _read(self) -> None:
        reason = None
        try:
            while not (reason := self._hear()):
                pass
        except Exception as error:
            reason = MillpondError(f"the session cannot go on: {error}")
        finally:
            self._outbox.put(None)
            self._end_bridge()
            self._on_end(reason or CancelledError("the session is closed"))

    def _hear(self) -> MillpondError | None:
        """Returns why the session is over, if it is."""
        try:
            batch = self._channel.recv()
        except (EOFError, OSError):
            said = "".join(self._log.read_text(errors="replace").strip().splitlines()[-1:])[:300] or "its driver died"
            return MillpondError(f"the connection to the cluster at {self._own.address} has ended: {said}")
        for item in batch:
            match item:
                case MillpondError():
                    return item
                case Notice(text):
                    log.warning("%s", text)
                case Members():
                    self._resize(item)
                case _:
                    self._deliver(item)
        return None

    def _resize(self, members: Members) -> None:
        self._members, configs = members, [member.config for member in members.workers.values()]
        for name, warning in (each for node in configs for each in shortfalls(self._own, node).items()):
            if name not in self._lowered:
                self._lowered.add(name)
                log.warning("%s", warning)
        if configs:
            least, count = min(configs, key=lambda config: config.capacity), len(configs)
            may_grow = count < max(members.nodes, self._own.max_workers or 0)  # so a worker with GPUs can come back
            self._gpus = max([*(config.gpus for config in configs), self._gpus if may_grow else ()], key=len)
            self.config = replace(
                self._own,
                workers=count,
                memory_limit=least.memory_limit * count,
                client_bytes=least.client_bytes * count,
                thresholds=least.thresholds,
                threads_per_worker=least.threads_per_worker,
                disk_budget=least.disk_budget,
                gpus=self._gpus,
            )

    def _end_bridge(self) -> None:
        kill_group(self._process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_GOODBYE_SECONDS)
