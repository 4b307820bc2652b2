"""Which worker takes a task, and with how much memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from millpond.scheduler.messages import Task


@dataclass
class WorkerState:
    id: int
    cpus: int
    memory: int
    #: The CPUs and memory reserved for each running task.
    running: dict[int, tuple[int, int]] = field(default_factory=dict)
    disk_bytes: int = 0
    spilled_bytes: int = 0

    @property
    def free_cpus(self) -> int:
        return self.cpus - sum(cpus for cpus, _ in self.running.values())

    @property
    def free_memory(self) -> int:
        return self.memory - sum(memory for _, memory in self.running.values())


def place(task: Task, workers: Iterable[WorkerState]) -> tuple[WorkerState, int, int] | None:
    """The emptiest worker with room for the task, and the CPUs and memory to reserve there.

    A request above a worker's size is cut to it: a prediction is no reason not to try. A task also gets its CPUs'
    share of the memory where that is free, since more memory than predicted is the cheapest insurance.
    """
    for worker in sorted(workers, key=lambda w: (-w.free_cpus, w.id)):
        cpus, need = min(task.cpus, worker.cpus), min(task.memory, worker.memory)
        if task.worker in (None, worker.id) and cpus <= worker.free_cpus and need <= worker.free_memory:
            return worker, cpus, max(need, min(worker.free_memory, worker.memory * cpus // worker.cpus))
    return None
