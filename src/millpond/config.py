"""A session's limits: what the user gave, the defaults for the rest, and the arithmetic that shares them out."""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from millpond import machine
from millpond.errors import ConfigError
from millpond.sizes import MiB, format_size, parse_size

log = logging.getLogger("millpond")

# Anonymous memory of each kind of process before it holds any data.
CLIENT_BYTES = 32 * MiB
WORKER_BYTES = 12 * MiB
EXECUTOR_BYTES = 36 * MiB
# Below this DuckDB cannot hold one thread's scan, hash table and output buffers.
SMALLEST_TASK_BYTES = 64 * MiB
# A further thread brings its own buffers; with less than this for each, threads only cause spilling.
THREAD_BYTES = 96 * MiB
# The default limit takes this share of the free memory, so that programs already running can still grow.
DEFAULT_SHARE = 0.8
DEFAULT_DISK_BUDGET = 64_000 * 10**6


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
    #: Whether the client's measured memory counts, as on the command line; otherwise only its planner's share does.
    covers_client: bool = False
    #: As `CUDA_VISIBLE_DEVICES` names them. Local workers share them out.
    gpus: tuple[str, ...] = ()
    job_root: Path | None = None
    job_id: str | None = None
    #: Where each setting came from, for `millpond doctor`.
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def worker_limit(self) -> int:
        return self.memory_limit // self.workers

    @property
    def capacity(self) -> int:
        """What one worker can grant to tasks and data, its executor's interpreter already paid for."""
        return _capacity(self.memory_limit, self.workers, self.thresholds)

    def share_of(self, cpus: int) -> int:
        """The capacity that goes with this many of a worker's CPUs."""
        return self.capacity * cpus // self.threads_per_worker


def resolve(
    *,
    memory_limit: int | str | None = None,
    workers: int | None = None,
    threads_per_worker: int | None = None,
    partitions: int | None = None,
    scratch: str | os.PathLike[str] | None = None,
    disk_budget: int | str | None = None,
    covers_client: bool = False,
    gpus: int | Sequence[int | str] | None = None,
    job_root: str | os.PathLike[str] | None = None,
    job_id: str | None = None,
) -> Config:
    """Check what was given and fill in the rest."""
    counts = {"workers": workers, "threads_per_worker": threads_per_worker, "partitions": partitions}
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ConfigError(f"{name}: {count!r} is not a whole number of at least 1")
    given = {**counts, "scratch": scratch, "disk_budget": disk_budget}
    sources = {name: "default" if value is None else "given" for name, value in given.items()}
    workers = workers or 1
    limit, sources["memory_limit"] = _memory_limit(memory_limit, workers)
    if threads_per_worker is None:
        cpus, affordable = machine.cpu_count() // workers, _capacity(limit, workers, Thresholds()) // THREAD_BYTES
        threads_per_worker = max(1, min(cpus, affordable))
        sources["threads_per_worker"] = "the CPUs" if cpus <= affordable else "what the memory limit can feed"
    budget = DEFAULT_DISK_BUDGET if disk_budget is None else parse_size(disk_budget, "disk budget")
    folder = _scratch(scratch)
    if job_id is not None and job_root is None:
        raise ConfigError("a job id needs a job root to be kept in")
    root = None if job_root is None else Path(job_root).expanduser().absolute()
    job = root, (f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}" if root and job_id is None else job_id)
    limits = limit, workers, threads_per_worker, folder, budget, partitions
    return Config(*limits, Thresholds(), covers_client, _gpus(gpus), *job, sources)


def _gpus(given: int | Sequence[int | str] | None) -> tuple[str, ...]:
    if given is None:
        return machine.gpus()
    if isinstance(given, str) or (isinstance(given, int) and given < 0):
        raise ConfigError(f"gpus: {given!r} is neither a count nor a list of devices")
    return tuple(dict.fromkeys(map(str, range(given) if isinstance(given, int) else given)))


def smallest_limit(workers: int) -> int:
    needed = CLIENT_BYTES + workers * (WORKER_BYTES + EXECUTOR_BYTES + SMALLEST_TASK_BYTES)
    return math.ceil(needed / Thresholds().budget_fraction / MiB) * MiB


def _capacity(limit: int, workers: int, thresholds: Thresholds) -> int:
    return int((limit * thresholds.budget_fraction - CLIENT_BYTES) / workers) - WORKER_BYTES - EXECUTOR_BYTES


def _memory_limit(given: int | str | None, workers: int) -> tuple[int, str]:
    rooms = machine.memory_rooms()
    if given is None:
        room = min(rooms, key=lambda r: r.free)
        limit = max(int(room.free * DEFAULT_SHARE), min(room.free, smallest_limit(workers)))
        source = f"{DEFAULT_SHARE:.0%} of the {format_size(room.free)} free in {room.source}"
    else:
        limit, source = parse_size(given, "memory limit"), "given"
        room = min(rooms, key=lambda r: r.limit)
        if limit > room.limit:
            log.warning("the memory limit is lowered to the %s of %s", format_size(room.limit), room.source)
            limit, source = room.limit, f"given, lowered to {room.source}"
    if limit < smallest_limit(workers):
        raise ConfigError(
            f"a memory limit of {format_size(limit)} ({source}) is too small to start in: "
            f"the smallest that works with {workers} worker{'s' * (workers > 1)} is {smallest_limit(workers) // MiB}MiB"
        )
    return limit, source


def _scratch(given: str | os.PathLike[str] | None) -> Path:
    if given is None:
        folder = machine.disk_folder()
        if folder is None:
            raise ConfigError("found no writable folder on real disk for scratch files: name one with --scratch")
        return folder / f"millpond-{os.getuid()}"
    folder = Path(given).expanduser().absolute()
    if machine.is_in_ram(folder):
        log.warning("the scratch folder %s is in memory (tmpfs): what spills there is outside the limit", folder)
    return folder
