"""Which worker takes a task, and with how much of it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from millpond.scheduler.messages import Task

# Enough for an executor that binds a query.
_LIGHT_BYTES = 80 << 20
# Fractions of a GPU are added up as floats.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Reservation:
    cpus: int
    memory: int
    #: Each device, with the share of it.
    gpus: tuple[tuple[str, float], ...] = ()


@dataclass
class WorkerState:
    id: int
    cpus: int
    memory: int
    gpus: tuple[str, ...] = ()
    running: dict[int, Reservation] = field(default_factory=dict)
    disk_bytes: int = 0
    spilled_bytes: int = 0

    @property
    def free_cpus(self) -> int:
        return self.cpus - sum(held.cpus for held in self.running.values())

    @property
    def free_memory(self) -> int:
        return self.memory - sum(held.memory for held in self.running.values())

    def free_share(self, device: str) -> float:
        return 1 + _ROUNDING - sum(dict(held.gpus).get(device, 0) for held in self.running.values())


def place(task: Task, workers: Collection[WorkerState]) -> tuple[WorkerState, Reservation] | None:
    """The emptiest worker with room for the task, and what to reserve there.

    A request above a worker's size is cut to it: a prediction is no reason not to try. A task without a limit of its
    own also gets its CPUs' share of the memory where that is free, which is the cheapest insurance.
    """
    limits = task.limits
    for worker in sorted(workers, key=lambda w: (-w.free_cpus, w.id)):
        cpus, need = min(task.cpus, worker.cpus), min(task.memory, worker.memory)
        usable = worker.memory
        if task.is_background and worker.memory >= 4 * _LIGHT_BYTES:
            usable -= _LIGHT_BYTES
            need = min(need, usable * cpus // worker.cpus)
        if task.worker not in (None, worker.id) or cpus > worker.free_cpus or need > worker.free_memory:
            continue
        gpus = _devices(worker, limits.gpus) if limits and limits.gpus else ()
        if gpus is None:
            continue
        if limits and limits.boosts:  # what is idle is shared among the tasks that the stage has left
            cpus = max(cpus, min(worker.free_cpus, sum(w.free_cpus for w in workers) // task.remaining))
        is_exact = limits and limits.memory and not limits.boosts
        memory = need if is_exact else max(need, min(worker.free_memory, usable * cpus // worker.cpus))
        return worker, Reservation(cpus, memory, gpus)
    aside = next((worker for worker in workers if task.is_light and worker.free_memory >= _LIGHT_BYTES), None)
    return (aside, Reservation(0, _LIGHT_BYTES)) if aside else None


def _devices(worker: WorkerState, wanted: float) -> tuple[tuple[str, float], ...] | None:
    """Whole devices, and a fraction of the fullest one that has room for it."""
    shares = [1.0] * math.floor(wanted) + [wanted % 1] * bool(wanted % 1)
    unused, chosen = sorted(worker.gpus, key=worker.free_share), []
    for share in shares:
        device = next((device for device in unused if worker.free_share(device) >= share), None)
        if device is None:
            return None
        unused.remove(device)
        chosen.append((device, share))
    return tuple(chosen)
