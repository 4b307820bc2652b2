"""Totals over the scheduler's events."""

from dataclasses import asdict
from typing import Any

from millpond.events import Event, MemorySampled, Stage, StageUpdated, TaskEnded, TaskStarted
from millpond.records import dataclass
from millpond.tasks import Cause

# A long-lived session keeps the details of only this many stages.
_MOST_STAGES = 1000


@dataclass
class StageFigures:
    id: int
    label: str
    pieces: int = 0
    tasks: int = 0
    rows: int = 0
    predicted_bytes: int = 0
    peak_bytes: int = 0
    #: From its first task's start to its last one's end.
    seconds: float = 0
    #: What its finished tasks took together, and what they were predicted to.
    task_seconds: float = 0
    predicted_seconds: float = 0


class Statistics:
    def __init__(self) -> None:
        self.stages: dict[int, StageFigures] = {}
        self._began: dict[int, float] = {}
        self._piece_seconds: dict[int, float] = {}
        self._latest: dict[int, MemorySampled] = {}
        self._unsplit: dict[tuple[str, str], None] = {}
        self._tasks = self._retries = self._peak = self._shuffled = 0
        self._seconds = self._wasted_seconds = 0.0

    @property
    def used_bytes(self) -> int:
        return sum(sample.used for sample in list(self._latest.values()))

    @property
    def spilled_bytes(self) -> int:
        return sum(sample.spilled for sample in list(self._latest.values()))

    def observe(self, event: Event) -> None:
        if isinstance(event, TaskEnded):
            self._seconds += event.measured.seconds
            self._wasted_seconds += event.measured.seconds if event.cause is Cause.MEMORY else 0
        match event:
            case StageUpdated(stage=stage):
                self._update(stage)
            case TaskStarted() if event.stage in self.stages:
                self._began.setdefault(event.stage, event.time)
            case TaskEnded(cause=None):
                self._tasks += 1
                self._shuffled += event.stored_bytes
                if (figures := self.stages.get(event.stage)) and not event.is_repeat:
                    figures.tasks += 1
                    figures.rows += event.rows
                    figures.seconds = round(event.time - self._began.get(event.stage, event.time), 3)
                    figures.task_seconds = round(figures.task_seconds + event.measured.seconds, 3)
                    figures.predicted_seconds = round(figures.predicted_seconds + self._piece_seconds[event.stage], 3)
                    figures.peak_bytes = max(figures.peak_bytes, event.measured.peak_bytes)
            case TaskEnded(cause=Cause.MEMORY | Cause.CRASH | Cause.LOST):
                self._retries += 1
            case MemorySampled():
                self._latest[event.worker] = event
                # Workers report by turns, so the others are taken at their last level.
                self._peak = max(self._peak, self.used_bytes - event.used + event.peak)

    def as_dict(self) -> dict[str, Any]:
        return {
            "tasks": self._tasks,
            "retries": self._retries,
            "peak_bytes": self._peak,
            "spilled_bytes": self.spilled_bytes,
            "shuffled_bytes": self._shuffled,
            "stages": [asdict(figures) for figures in list(self.stages.values())],
            "unsplit": [{"operator": operator, "reason": reason} for operator, reason in list(self._unsplit)],
            "task_seconds": round(self._seconds, 3),
            "out_of_memory_seconds": round(self._wasted_seconds, 3),
        }

    def _update(self, stage: Stage) -> None:
        figures = self.stages.setdefault(stage.id, StageFigures(stage.id, stage.label))
        figures.pieces, figures.predicted_bytes = stage.pieces, max(figures.predicted_bytes, stage.predicted_bytes)
        self._piece_seconds[stage.id] = stage.predicted_seconds
        self._unsplit.update(dict.fromkeys(stage.unsplit))
        if len(self.stages) > _MOST_STAGES:
            oldest = next(iter(self.stages))
            del self.stages[oldest], self._piece_seconds[oldest]
            self._began.pop(oldest, None)
