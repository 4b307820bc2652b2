"""Asking every worker what it holds."""

from dataclasses import field

from millpond.records import dataclass
from millpond.scheduler.messages import Surveyed
from millpond.scheduler.pool import GIVE_UP_SECONDS, Pool
from millpond.scheduler.records import Outbox, WorkerRecord
from millpond.worker.messages import Describe, Inventory


@dataclass
class _Survey:
    began: float
    awaited: dict[WorkerRecord, None]
    answers: dict[int, Inventory] = field(default_factory=dict)


class Surveys:
    def __init__(self, out: Outbox, pool: Pool) -> None:
        self._out, self._pool = out, pool
        self._open: dict[int, _Survey] = {}

    def begin(self, number: int) -> None:
        self._open[number] = _Survey(self._out.now, dict.fromkeys(self._pool.workers.values()))
        for worker in self._pool.workers.values():
            self._out.send(worker, Describe(number))
        self._answer_if_complete(number)

    def answered(self, worker: WorkerRecord, inventory: Inventory) -> None:
        if survey := self._open.get(inventory.survey):
            survey.awaited.pop(worker, None)
            survey.answers[worker.id] = inventory
            self._answer_if_complete(inventory.survey)

    def worker_left(self, worker: WorkerRecord) -> None:
        for number, survey in list(self._open.items()):
            survey.awaited.pop(worker, None)
            survey.answers.pop(worker.id, None)
            self._answer_if_complete(number)

    def tick(self) -> None:
        for number, survey in list(self._open.items()):
            if self._out.now - survey.began >= GIVE_UP_SECONDS:
                while survey.awaited:
                    self._pool.suspect(survey.awaited.popitem()[0])
                self._answer_if_complete(number)

    def _answer_if_complete(self, number: int) -> None:
        if not self._open[number].awaited:
            self._out.add(Surveyed(number, dict(sorted(self._open.pop(number).answers.items()))))
