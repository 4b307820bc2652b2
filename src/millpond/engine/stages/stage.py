"""One stage as it runs: its plans are cut, the pieces are sent, and whichever runs out of memory is cut again."""

import re
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace

from millpond.engine.execution.runners import is_replayed
from millpond.engine.execution.tasks import error_for
from millpond.engine.stages.descriptions import input_bytes, reason_for, unsplit
from millpond.engine.stages.pieces import PieceTasks
from millpond.events import Reads, Stage
from millpond.plan.expressions import FRESH_NAME
from millpond.plan.operators import Op, Scan
from millpond.plan.split import python
from millpond.plan.split.goal import Goal
from millpond.plan.split.scans import unpacked
from millpond.plan.stages.cutting import STREAM_FANOUT, StagePiece, cut, uncut
from millpond.plan.stages.driver import Wait
from millpond.plan.stages.writing import ShardSink
from millpond.tasks import Cause, Failure, Result

# What DuckDB's messages quote of generated SQL, which the user never saw.
_GENERATED = re.compile(rf"\n\nLINE .*| when casting from source column ({FRESH_NAME.pattern}|column\d+)", re.DOTALL)


class RunningStage:
    def __init__(self, tasks: PieceTasks, pieces: Sequence[StagePiece], retry_of: int | None = None) -> None:
        self._tasks, self._planner = tasks, tasks.planner
        sink, execution = pieces[0].write.sink, tasks.execution
        execution.input_bytes = max(execution.input_bytes, sum(input_bytes(piece.op) for piece in pieces))
        self._stage = Stage(
            execution.runtime.new_id(),
            label="",
            pieces=0,
            predicted_bytes=0,
            reason=reason_for([piece.op for piece in pieces], pieces[0].goal),
            output=sink.label,
            retry_of=retry_of,
            persists=isinstance(sink, ShardSink) and sink.persists,
            reads=Reads(execution.input_bytes),
        )
        #: Intermediate data goes as soon as the last piece that refers to it has left these.
        self._waiting = deque(pieces)
        self._sent: deque[tuple[StagePiece, int, Future[Result | Failure]]] = deque()
        self._finished = 0
        #: The stage that stands in for a failed piece. Its rows come before those of later pieces.
        self._retry: RunningStage | None = None

    async def next(self) -> tuple[int, Result] | None:
        """The task number and result of the next piece in the order of the rows; None after the last."""
        while True:
            if self._retry and (retried := await self._retry.next()):
                return retried
            self._retry = None
            await self._send()
            if not self._sent:
                return None
            piece, number, future = self._sent.popleft()
            outcome = await Wait(future)
            self._finished += not is_replayed(future)
            if isinstance(outcome, Result):
                return number, replace(outcome, part=piece.part)
            self._retry = await self._cut_again(piece, outcome)

    async def _send(self) -> None:
        waiting, sent = self._waiting, self._sent
        while waiting and len(sent) < self._tasks.window(
            max(waiting[0].goal.lanes, sent[-1][0].goal.lanes if sent else 1)
        ):
            piece = waiting.popleft()
            if piece.is_final:
                count = self._finished + sum(not is_replayed(future) for *_, future in sent) + 1 + len(waiting)
                sent.append((piece, *self._tasks.submit(piece, replace(self._stage, pieces=count), 1 + len(waiting))))
            else:
                waiting.extendleft(reversed(await cut(self._planner, piece)))

    async def _cut_again(self, piece: StagePiece, failure: Failure) -> "RunningStage":
        """The pieces that are still waiting learn from the failure too."""
        op, stricter = await self._next_try(piece, failure)
        self._tasks.remember(piece.op, piece.goal, failure)
        if self._planner.calls_python(piece.op):
            self._waiting = deque(
                replace(p, goal=python.learned(p.goal, stricter), is_final=False) for p in self._waiting
            )
        elif stricter.failures == 1 and not unsplit(piece.op):
            self._waiting = deque(replace(sibling, goal=stricter, is_final=False) for sibling in self._waiting)
        (again,) = uncut([piece.write.with_inputs(op)], stricter)
        return RunningStage(self._tasks, [replace(again, part=piece.part)], retry_of=self._stage.id)

    async def _next_try(self, piece: StagePiece, failure: Failure) -> tuple[Op, Goal]:
        if failure.exception is None:
            failure = replace(failure, message=_GENERATED.sub("", failure.message))
        if failure.cause is Cause.MEMORY:
            piece.write.sink.give_up(piece.op, piece.goal, failure)
        sink = piece.write.sink
        is_shuffled = isinstance(sink, ShardSink) and sink.output.buckets > 1
        op, goal = piece.op, self._tasks.stricter(piece.op, piece.goal, failure, is_shuffled=is_shuffled)
        if not (isinstance(sink, ShardSink) and isinstance(op, Scan) and not op.source.is_arrow):
            return op, goal
        # Merely reading failed, so storing the scan in order to read it in short batches would fail the same way.
        if slower := await unpacked(self._planner, op, replace(goal, batch_rows=None)):
            return slower, replace(goal, batch_rows=None)
        if piece.goal.failures:
            raise error_for(
                failure, self._tasks.execution.runtime.config, op.label, "even a small part of it could not be read"
            )
        return op, replace(goal, batch_rows=None, parts=STREAM_FANOUT, forced=True)
