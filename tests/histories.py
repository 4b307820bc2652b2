"""Histories made from invented events, for sizes and mishaps that a real job would take too long to reach."""

import random
from dataclasses import replace
from pathlib import Path

from millpond.config import Config
from millpond.dashboard.history import History
from millpond.events import (
    ActionBegan,
    ActionEnded,
    MemorySampled,
    QueryFinished,
    Stage,
    StageUpdated,
    TaskEnded,
    TaskStarted,
)
from millpond.sizes import GiB, MiB
from millpond.tasks import Cause, Measurements, Profile

LABELS = ("Scan events.parquet", "Join (inner)", "Aggregate (median)", "Sort", "Python (score)", "Window (lag)")


class Invented:
    def __init__(self, workers=1):
        self.history = History(Config(workers * GiB, workers, 2, Path(), 64 * GiB))
        self.now = self.history.origin
        self._number = 100

    def stage(self, label, pieces, query=1, inputs=(), **details):
        self._number += 1
        if query not in self.history.queries.by_action:
            self.history.observe(ActionBegan(self.now, query, details.get("text", f"SELECT {query}")))
        details.pop("text", None)
        stage = replace(Stage(self._number, label, pieces, 100 * MiB, action=query), **details)
        self.history.observe(StageUpdated(self.now, stage, query, inputs))
        return stage.id

    def task(self, stage, *, worker=1, cause=None, message="", rows=1000, stored=0, step=None, again=False, **measured):
        self._number += 1
        measured = Measurements(**{"seconds": 1, "peak_bytes": 120 * MiB, **measured})
        self.history.observe(TaskStarted(self.now, stage, self._number, 1, worker))
        self.now += measured.seconds if step is None else step
        self.history.observe(
            TaskEnded(self.now, stage, self._number, 1, worker, cause, message, rows, stored, measured, again)
        )

    def sample(self, used, *, worker=1, managed=0, on_disk=0, by_stage=()):
        self.history.observe(
            MemorySampled(self.now, worker, GiB, used, used, managed, on_disk, on_disk, on_disk, by_stage)
        )

    def finish(self, query=1):
        self.history.observe(QueryFinished(self.now, query))
        self.history.observe(ActionEnded(self.now, query, "done"))


def long_history(tasks, workers=4):
    """Stages of 100 pieces, five to a query, on two lanes of each worker. Some tasks spill, and a few are killed."""
    invented, chance = Invented(workers), random.Random(0)
    stage = None
    for number in range(tasks):
        if number % 500 == 0:
            invented.finish(number // 500)
            stage = None
        if number % 100 == 0:
            details = {"reason": "in one piece it would need about 9 GiB", "text": f"SELECT {number}" + ", x" * 600}
            stage = invented.stage(chance.choice(LABELS), 100, number // 500 + 1, (stage,) if stage else (), **details)
        worker, is_killed, seconds = number % workers + 1, chance.random() < 0.002, chance.uniform(0.2, 0.4)
        stack = ("score (job.py:1)", *(f"step_{chance.randrange(8)} (job.py:9)" for _ in range(3)))
        invented.sample(
            chance.randrange(300, 800) * MiB, worker=worker, managed=90 * MiB, by_stage=((stage, 150 * MiB),)
        )
        invented.task(
            stage,
            worker=worker,
            cause=Cause.MEMORY if is_killed else None,
            message="the executor was killed" * is_killed,
            rows=chance.randrange(10**6),
            stored=chance.randrange(10**8),
            step=0.2 / workers,
            lane=number // workers % 2,
            seconds=seconds,
            transfer_seconds=seconds * chance.random() / 4,
            transfer_bytes=chance.randrange(10**8),
            peak_bytes=chance.randrange(20_000, 90_000) * 4096,
            spilled_bytes=chance.randrange(10**8) if chance.random() < 0.05 else 0,
            was_killed=is_killed,
            profile=Profile((("HASH_JOIN", seconds / 2, 1000), ("PARQUET_SCAN", seconds / 3, 9000)), ((stack, 0.1),)),
        )
    return invented.history
