"""Which cores a task's executor is kept on."""

from collections import Counter
from collections.abc import Iterable

from millpond import machine
from millpond.config import Config
from millpond.tasks import Grant
from millpond.worker.messages import Run


class Cores:
    def __init__(self, config: Config, slot: int) -> None:
        """Each of a machine's workers starts where the one before it ends."""
        cores = machine.physical_cores() if config.pin_cores else machine.allowed_cpus()
        first = slot * config.threads_per_worker % max(1, len(cores))
        self._pins_all = config.pin_cores
        self._cores = (cores[first:] + cores[:first])[: config.threads_per_worker if config.pin_cores else None]

    def for_task(self, order: Run, running: Iterable[Grant]) -> tuple[int, ...]:
        """The least busy; none for a task that may run anywhere."""
        if order.devices is None and not self._pins_all:
            return ()
        taken = Counter(core for grant in running for core in grant.cores)
        return tuple(sorted(self._cores, key=taken.__getitem__)[: order.cpus])
