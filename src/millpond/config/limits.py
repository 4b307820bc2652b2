"""The settings in force, and the arithmetic that shares the limits out."""

import math
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

from millpond.records import dataclass
from millpond.sizes import MiB

# Anonymous memory of each kind of process before it holds any data.
CLIENT_BYTES = 32 * MiB
WORKER_BYTES = 12 * MiB
EXECUTOR_BYTES = 36 * MiB
# Below this DuckDB cannot hold one thread's scan, hash table and output buffers.
SMALLEST_TASK_BYTES = 64 * MiB


@dataclass(frozen=True)
class Thresholds:
    """The memory ladder, as shares of a worker's limit. `docs/memory.md` says what happens at each rung."""

    target_fraction: float = 0.60
    spill_fraction: float = 0.70
    pause_fraction: float = 0.80
    budget_fraction: float = 0.80
    kill_fraction: float = 0.95


@dataclass(frozen=True)
class Config:
    memory_limit: int
    workers: int
    threads_per_worker: int
    scratch: Path
    disk_budget: int
    partitions: int | None = None
    thresholds: Thresholds = Thresholds()
    #: Whether the client's measured memory counts, as on the command line; otherwise `client_bytes` is charged.
    covers_client: bool = False
    #: What the process that starts the workers is taken to hold.
    client_bytes: int = CLIENT_BYTES
    #: As `CUDA_VISIBLE_DEVICES` names them. Local workers share them out.
    gpus: tuple[str, ...] = ()
    job_root: str | None = None
    job_id: str | None = None
    pin_cores: bool = False
    cgroups: str = "auto"
    #: The delegated cgroup in which workers make their subgroups.
    cgroup: Path | None = None
    #: The cgroup, if any, whose processes the kernel kills all together when one of them must go.
    oom_group: Path | None = None
    address: str | None = None
    cluster_id: str = "default"
    instance_id: str | None = None
    #: A shared folder or a URL; None keeps shuffle data on the workers.
    shuffle_path: str | None = None
    min_workers: int = 1
    max_workers: int | None = None
    idle_seconds: float = 300
    connect_seconds: float = 15
    port: int = 0
    #: The configuration file that was read.
    file: Path | None = None
    #: The settings that did not come from defaults, as keywords for `resolve`.
    given: Mapping[str, Any] = field(default_factory=dict)
    #: Where each setting came from, for `millpond doctor`.
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def worker_limit(self) -> int:
        return self.memory_limit // self.workers

    @property
    def capacity(self) -> int:
        """What one worker can grant to tasks and data, its executor's interpreter already paid for."""
        budget = self.memory_limit * self.thresholds.budget_fraction
        return int((budget - self.client_bytes) / self.workers) - WORKER_BYTES - EXECUTOR_BYTES

    def limit_for(self, capacity: float) -> float:
        """The memory limit that would give each worker this capacity."""
        return self.memory_limit + (capacity - self.capacity) * self.workers / self.thresholds.budget_fraction

    def share_of(self, cpus: int) -> int:
        """The capacity that goes with this many of a worker's CPUs."""
        return self.capacity * cpus // self.threads_per_worker


def smallest_limit(
    workers: int, budget_fraction: float = Thresholds.budget_fraction, client_bytes: int = CLIENT_BYTES
) -> int:
    needed = client_bytes + workers * (WORKER_BYTES + EXECUTOR_BYTES + SMALLEST_TASK_BYTES)
    return math.ceil(needed / budget_fraction / MiB) * MiB
