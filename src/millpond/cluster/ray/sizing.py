"""A worker's size, from its node: what Ray's processes hold is left to them, and Ray's memory monitor is never met."""

import contextlib
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
from ray._private import state

from millpond import config, machine
from millpond.cluster.ray.protocol import Settings
from millpond.config import Config, layers
from millpond.processes import anonymous_bytes, descendants, shared_bytes
from millpond.sizes import MiB

# Ray's default, at which it kills its workers.
_RAY_SHARE = 0.95
# What the actor's Flight server adds to it while it sends.
_BUFFER_BYTES = 24 * MiB
_SURVEY_SECONDS = 1


class Room:
    def __init__(self) -> None:
        self._own = psutil.Process()
        self._limit = min(room.limit for room in machine.memory_rooms())
        self._share = self._monitor_share()
        self._raylet = next((parent for parent in self._own.parents() if parent.name() == "raylet"), None)
        self._servers = self._find_servers()
        self._surveyed, self._excess = time.monotonic(), 0
        # Ray offers its workers to the kernel first. That place is the executors'.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{os.getppid()}/oom_score_adj").read_text())

    def settings(self, asked: Settings, resources: Mapping[str, float]) -> Config:
        file = layers.file_in_force(None)
        own = layers.merged(file, {})
        offered: dict[str, Any] = {"cpus": math.ceil(resources["CPU"]), **({} if file else asked.defaults)}
        if not machine.gpus():  # Ray hides them from an actor that has reserved none
            offered.setdefault("gpus", int(resources.get("GPU", 0)))
        arguments = {**{name: offered[name] for name in offered.keys() - own.keys()}, **asked.arguments, "workers": 1}
        arguments |= {
            "covers_client": True,
            "client_bytes": anonymous_bytes(self._own) + _BUFFER_BYTES,
            "beside": max(1, self.rays_bytes()),
            "share": self._share,
        }
        settings = config.resolve(**arguments)
        is_default = not {"memory_limit", "kill_threshold"} & settings.given.keys()
        if is_default and 0 < resources.get("memory", 0) < settings.memory_limit:
            return config.resolve(**arguments, memory_limit=int(resources["memory"]))
        return settings

    def excess(self, limit: int) -> int | None:
        """How much of the worker's limit Ray has grown into, if that is news."""
        if time.monotonic() - self._surveyed < _SURVEY_SECONDS:
            return None
        before, self._surveyed = self._excess, time.monotonic()
        self._excess = max(0, self.rays_bytes() + limit - int(self._limit * self._share)) // MiB * MiB
        return None if self._excess == before else self._excess

    def rays_bytes(self) -> int:
        """Of its servers, its object store, and the tasks and actors of other programs."""
        ours = {self._own.pid, *descendants(self._own.pid)}
        others = {pid for server in self._servers for pid in (server, *descendants(server))} - ours
        total = shared_bytes(self._raylet.pid) if self._raylet else 0
        for pid in others:
            with contextlib.suppress(psutil.Error):
                total += anonymous_bytes(psutil.Process(pid))
        return total

    def _find_servers(self) -> list[int]:
        """The raylet, and what was started with it: all name its log folder."""
        words = self._raylet.cmdline() if self._raylet else []
        logs = next((word.partition("=")[2] for word in words if word.startswith("--session_dir=")), None)
        processes = psutil.process_iter(["cmdline"]) if logs else ()
        return [each.pid for each in processes if any(str(logs) in word for word in each.info["cmdline"] or ())]

    def _monitor_share(self) -> float:
        cluster = state.state.get_system_config()

        def setting(name: str, default: float) -> float:
            return float(cluster.get(name, os.environ.get(f"RAY_{name}", default)))

        free = setting("min_memory_free_bytes", -1)
        return max(setting("memory_usage_threshold", _RAY_SHARE), 1 - free / self._limit if free >= 0 else 0)
