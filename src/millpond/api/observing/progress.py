"""Showing progress: one redrawn line on a terminal, and records in the `millpond` log everywhere else."""

import logging
import math
import os
import sys
import threading
from collections.abc import Sequence

from millpond.dashboard.forecast import expected_end, share_done
from millpond.dashboard.stages import StageHistory
from millpond.engine.execution.statistics import Statistics
from millpond.events import Event, MemorySampled, QueryFinished, StageUpdated, TaskEnded, TaskStarted
from millpond.sizes import format_size
from millpond.tasks import Cause
from millpond.terminal import printable

log = logging.getLogger("millpond")

# Work that ends sooner than this shows no bar, and is logged only when a stage ends.
_QUIET_SECONDS = 0.5
_LOG_SECONDS = 10
_BAR = 12
_MOST_NUMBERS = 3


class Progress:
    def __init__(self, statistics: Statistics, limit: int, *, draws: bool) -> None:
        self._statistics, self._limit, self._draws = statistics, limit, draws
        self._lock = threading.Lock()
        self._stages: dict[int, StageHistory] = {}  # of the queries that have not ended
        self._began: float | None = None
        self._logged = 0.0
        self._is_drawn = False

    def observe(self, event: Event) -> None:
        with self._lock:
            match event:
                case StageUpdated(stage=stage):
                    known = self._stages.setdefault(stage.id, StageHistory(stage, event.query, event.time, event.time))
                    known.stage, known.inputs = stage, event.inputs
                case TaskStarted() if progress := self._stages.get(event.stage):
                    progress.running += 1
                    self._began = event.time if self._began is None else self._began
                case TaskEnded() if progress := self._stages.get(event.stage):
                    progress.add(event, event.time)
                    progress.split += event.cause is Cause.MEMORY
                    if progress.done >= progress.stage.pieces and not self._draws:
                        self._log([progress], event.time)
                case QueryFinished():
                    self._stages = {n: each for n, each in self._stages.items() if each.query != event.query}
                case MemorySampled() if self._began is not None:
                    self._show(self._began, event.time)

    def clear(self) -> None:
        """Take the bar off the screen, before a result or an error is shown; the next work starts its own."""
        with self._lock:
            self._began = None
            if self._is_drawn:
                self._write("")

    def _show(self, began: float, now: float) -> None:
        if self._draws:
            if now - began > _QUIET_SECONDS and (stages := self._under_way()):
                columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                self._write(self._line(stages, now)[: columns - 1])
        elif now - max(self._logged, began) > _LOG_SECONDS:
            self._log(self._under_way(), now)

    def _under_way(self) -> list[StageHistory]:
        """The unfinished stages of one query that has a task running. They may take turns at a single worker."""
        query = next((each.query for each in self._stages.values() if each.running), None)
        return [each for each in self._stages.values() if each.query == query and each.is_under_way]

    def _log(self, stages: Sequence[StageHistory], now: float) -> None:
        for stage in stages:
            self._logged = now
            if log.isEnabledFor(logging.INFO):
                log.info("%s", self._line([stage], now))

    def _line(self, stages: Sequence[StageHistory], now: float) -> str:
        done = sum(min(each.done, each.stage.pieces) for each in stages)
        pieces = sum(each.stage.pieces for each in stages)
        whole = self._whole_query(stages[0].query, now)
        numbers = ",".join(str(each.stage.id) for each in stages[:_MOST_NUMBERS])
        if len(stages) > _MOST_NUMBERS:
            numbers += ",..."
        labels = ", ".join(dict.fromkeys(each.stage.label for each in stages))
        return (
            f"{whole}{'stage' if len(stages) == 1 else 'stages'} {numbers} {done}/{pieces} | "
            f"memory {format_size(self._statistics.used_bytes)} of {format_size(self._limit)} | "
            f"spilled {format_size(self._statistics.spilled_bytes)} | {now - (self._began or now):.0f} s | "
            f"{printable(labels)}"
        )

    def _whole_query(self, query: int, now: float) -> str:
        stages = [each for each in self._stages.values() if each.query == query]
        end = expected_end(stages)
        if end is None or (share := share_done(stages[0].began, now, end)) is None:
            return "time left unknown | " * self._draws
        filled = int(_BAR * share)
        bar = f"[{'#' * filled}{'.' * (_BAR - filled)}] " * self._draws
        return f"{bar}{int(100 * share)}%, {math.ceil(end - now)} s left | "

    def _write(self, line: str) -> None:
        sys.stderr.write(f"\r{line}\x1b[K")
        sys.stderr.flush()
        self._is_drawn = bool(line)
