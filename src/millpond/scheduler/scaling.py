"""How many workers the work could use, and which to let go."""

import math
from collections.abc import Collection, Iterable, Mapping

from millpond.records import dataclass
from millpond.scheduler.admission import gpus_of
from millpond.scheduler.records import StageRecord, WorkerRecord

# Shares of a worker are added up as floats.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Scaling:
    #: The workers to ask for. More may stay, until they have been idle for long enough.
    wanted: int
    drain: tuple[int, ...]


def decide(
    demand: int,
    held_bytes: Mapping[int, int],
    idle_since: Mapping[int, float],
    *,
    min_workers: int,
    max_workers: int | None,
    idle_seconds: float,
    now: float,
) -> Scaling:
    """The first three come from the scheduler's methods of those names. Workers with the least data go first."""
    wanted = max(demand, min_workers, int(any(held_bytes.values())))  # data needs a worker to stay on
    wanted = wanted if max_workers is None else min(wanted, max_workers)
    rested = {worker for worker in held_bytes if now - idle_since.get(worker, math.inf) >= idle_seconds}
    order = sorted(held_bytes, key=lambda w: (w not in rested, w not in idle_since, held_bytes[w], -w))
    too_many = 0 if max_workers is None else len(held_bytes) - max_workers
    return Scaling(wanted, tuple(order[: max(0, too_many, min(len(rested), len(held_bytes) - wanted))]))


def demand(stages: Iterable[StageRecord], workers: Collection[WorkerRecord]) -> int:
    """In workers of the present average size. While there is none, a task is taken to fill one."""
    count = max(1, len(workers))
    cpus, memory = sum(w.cpus for w in workers) / count, sum(w.memory for w in workers) / count
    gpus = max((len(worker.gpus) for worker in workers), default=0)
    total = 0.0
    for stage in stages:
        if stage.unfinished:
            task = stage.latest
            sizes = (cpus, max(1, task.cpus)), (memory, task.memory), (gpus, gpus_of(task))
            at_once = max(1, min(math.floor(has / needs + _ROUNDING) for has, needs in sizes if needs))
            total += (stage.unfinished + task.remaining - 1) / at_once
    return math.ceil(total - _ROUNDING)


def gpu_demand(stages: Iterable[StageRecord], workers: Iterable[WorkerRecord]) -> tuple[int, int]:
    """The part of the demand that only workers with GPUs can meet, and the most devices that one task takes."""
    needy = [stage for stage in stages if stage.unfinished and gpus_of(stage.latest)]
    most = max((math.ceil(gpus_of(stage.latest)) for stage in needy), default=0)
    return demand(needy, [worker for worker in workers if worker.gpus]), most
