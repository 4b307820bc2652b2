"""The backend that meets the needs of rules by running their stages."""

import itertools
import weakref
from collections.abc import Iterator, Sequence

from millpond.engine.stages.pieces import PieceTasks
from millpond.engine.stages.stage import RunningStage
from millpond.plan.sources.stored import NOTHING, Shard
from millpond.plan.split.goal import Goal
from millpond.plan.stages.backend import Backend
from millpond.plan.stages.cutting import uncut
from millpond.plan.stages.writing import Write
from millpond.tasks import Result, Row


class StageRunner(Backend):
    runs_stages = True

    def __init__(self, tasks: PieceTasks) -> None:
        super().__init__(tasks.planner, tasks)
        self._tasks = tasks

    def results(self, writes: Sequence[Write], goal: Goal) -> Iterator[Result]:
        """Run the last stage of a query. Its next pieces are sent only as the results are taken."""
        stage = RunningStage(self._tasks, uncut(writes, goal))
        return (result for _, result in iter(lambda: self.drive(stage.next()), None))

    def _width(self) -> int:
        return self._tasks.window()

    async def _rows(self, write: Write, goal: Goal, guess: Sequence[Row]) -> Sequence[Row]:
        stage, rows = RunningStage(self._tasks, uncut([write], goal)), list[Row]()
        while finished := await stage.next():
            rows += finished[1].rows
        return rows

    async def _shards(self, writes: Sequence[Write], goal: Goal, columns: Sequence[str]) -> list[list[Shard]]:
        stage, ordinals = RunningStage(self._tasks, uncut(writes, goal)), itertools.count()
        shards: list[list[Shard]] = [[] for _ in writes]
        while finished := await stage.next():
            number, result = finished
            sizes = dict(zip(columns or [NOTHING], result.column_bytes, strict=True))
            shards[result.part].append(shard := Shard(number, next(ordinals), result.bucket_rows, sizes))
            weakref.finalize(shard, self._tasks.execution.runtime.release, number)
        return shards
