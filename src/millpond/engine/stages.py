"""Running a plan stage by stage: split it, run the pieces, and split again whichever runs out of memory."""

import re
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace

from millpond.engine.execution import Execution, error_for
from millpond.engine.state import State
from millpond.events import Stage
from millpond.plan.duck import dialect
from millpond.plan.duck.reader import typed_nulls
from millpond.plan.expressions import Type
from millpond.plan.memory import plan_need
from millpond.plan.operators import ROW_WISE, Op, Opaque, Scan, Union, Whole
from millpond.plan.prune import prune
from millpond.plan.render import render
from millpond.plan.repeatable import is_repeatable, pipeline_scan
from millpond.plan.shapes import shape
from millpond.plan.sources.base import Needs, select_list
from millpond.plan.sources.stored import NOTHING, Shard, Stored, wire_type
from millpond.plan.split import rules
from millpond.plan.split.context import Buckets, Context
from millpond.plan.split.goal import Goal
from millpond.plan.split.retry import Culprit, escalate
from millpond.sizes import MiB
from millpond.tasks import Cause, Failure, Job, Result, Row, ToRows, ToShard, ToTypes

# Into how many pieces a large scan is cut, again and again, so that a consumer gets its first rows early.
_STREAM_FANOUT = 16
_BATCH_BYTES = 2 * MiB
# What DuckDB's messages quote of generated SQL, which the user never saw.
_GENERATED = re.compile(r"\n\nLINE .*| when casting from source column (mp_|column)\d+", re.DOTALL)
_BLOB_LIKE = re.compile(r"BLOB|BIT|BIGNUM|VARIANT|GEOMETRY")


@dataclass(frozen=True)
class Target:
    """Where a stage's rows go."""

    #: Turns a job that selects a piece's rows into one that delivers them.
    deliver: Callable[[Job, Op, Goal], Job]
    #: All rows must come from one task.
    is_single: bool = False
    #: A consumer is waiting for the first rows.
    streams: bool = False
    stores: bool = False


@dataclass(frozen=True)
class _Piece:
    op: Op
    goal: Goal
    #: False while it may still have to be split for its goal.
    is_final: bool = True


class Stages(Context):
    def __init__(self, state: State, execution: Execution, base: Job, *, has_collations: bool) -> None:
        """`base` has the frozen environment, and whatever the user's own text needs if the plan still contains it."""
        super().__init__(has_collations=has_collations)
        self._state, self._execution, self._base = state, execution, base
        self._config = execution.runtime.config

    def divide(self, op: Op, goal: Goal) -> list[Op]:
        return rules.divide(self, op, goal)

    def types(self, op: Op) -> Mapping[str, Type]:
        if "types" not in op.notes:
            job = self._job(op, Needs(types_only=True))
            names = [type_name for _, type_name in self._state.answer(replace(job, output=ToTypes())).rows]
            nulls: list[str | None] = [None] * len(names)
            if self.has_collations and any("VARCHAR" in name for name in names):
                empty = replace(job, sql=f"EXPLAIN (SQL) FROM ({job.sql}) LIMIT 0", tuning=dialect.PLANNING)
                nulls = typed_nulls(self._state.answer(empty).rows[0][-1])
            op.notes["types"] = dict(zip(op.columns, map(Type, names, nulls), strict=False))
        found: Mapping[str, Type] = op.notes["types"]
        return found

    def rows(self, op: Op, goal: Goal) -> list[Row]:
        target = Target(lambda job, _piece, _goal: replace(job, output=ToRows()))
        return [row for _, result in self.run(op, goal.for_question(), target) for row in result.rows]

    def store(self, op: Op, goal: Goal, buckets: Buckets | None = None) -> Scan:
        routing = [buckets.column] if buckets and buckets.count > 1 else []
        types = {name: t for name, t in self.types(op).items() if not buckets or name != buckets.column}
        values = [f"{_for_the_wire(name, t)} AS {name}" for name, t in types.items()]
        items = ", ".join([select_list(values), *routing])
        output = ToShard(buckets.count if buckets else 1, not any(_BLOB_LIKE.search(t.name) for t in types.values()))

        def deliver(job: Job, _piece: Op, _goal: Goal) -> Job:
            return replace(job, sql=f"SELECT {items} FROM ({job.sql})", output=output)

        shards = []
        for number, result in self.run(op, goal.alone(), Target(deliver, stores=True)):
            sizes = dict(zip(types or [NOTHING], result.column_bytes, strict=True))
            shards.append(Shard(number, result.bucket_rows, sizes))
            weakref.finalize(shards[-1], self._execution.runtime.release, number)
        return Scan(Stored.of(shards, types, shape(op).columns), {name: name for name in types})

    def run(self, op: Op, goal: Goal, target: Target) -> Iterator[tuple[int, Result]]:
        """Each piece's task number and result, in the order of the rows."""
        queue = deque(self._pieces(prune(op, op.columns), goal, target))
        del op  # intermediate data goes as soon as the last piece that refers to it is done
        flying: deque[tuple[_Piece, int, Future[Result | Failure]]] = deque()
        stage_id, done = self._execution.runtime.new_id(), 0
        # With one worker nothing is sent ahead, so that one failure is enough to resize all siblings.
        window = 1 if self._config.workers == 1 else 2 * self._config.workers
        while queue or flying:
            while queue and len(flying) < window:
                if not (piece := queue.popleft()).is_final:
                    queue.extendleft(reversed(self._pieces(piece.op, piece.goal, target)))
                else:
                    stage = describe_stage(stage_id, piece.op, done + len(flying) + 1 + len(queue), piece.goal)
                    flying.append((piece, *self._submit(piece, stage, target)))
            piece, number, future = flying.popleft()
            outcome, done = future.result(), done + 1
            if isinstance(outcome, Result):
                yield number, outcome
                continue
            retry, stricter = self._after(piece, outcome, target)
            if stricter.failures == 1 and not _unsplit(piece.op):
                queue = deque(_Piece(sibling.op, stricter, is_final=False) for sibling in queue)
            yield from self.run(retry, stricter, target)

    def stricter(self, op: Op, goal: Goal, failure: Failure) -> Goal:
        """The goal for the next attempt at a failed piece; raises the user's error if there is to be none."""
        if failure.cause is not Cause.MEMORY:
            raise error_for(failure, self._config)
        stricter = escalate(op, goal)
        if isinstance(stricter, Culprit):
            raise error_for(failure, self._config, stricter.operator, stricter.reason, stricter.predicted)
        return stricter

    def _after(self, piece: _Piece, failure: Failure, target: Target) -> tuple[Op, Goal]:
        failure = replace(failure, message=_GENERATED.sub("", failure.message))
        op, goal = piece.op, self.stricter(piece.op, piece.goal, failure)
        if not (target.stores and isinstance(op, Scan) and not op.source.is_arrow):
            return op, goal
        # Merely reading failed, so storing the scan in order to read it in short batches would fail the same way.
        if unpacked := rules.unpacked(self, op, replace(goal, batch_rows=None)):
            return unpacked, replace(goal, batch_rows=None)
        if piece.goal.failures:
            raise error_for(failure, self._config, op.label, "its rows are too large to read")
        return op, replace(goal, batch_rows=None, parts=_STREAM_FANOUT, forced=True)

    def _pieces(self, op: Op, goal: Goal, target: Target) -> list[_Piece]:
        op = rules.with_readable_scans(self, op, goal)
        if target.streams and is_long_scan(op, goal):
            parts = self.divide(op, replace(goal, parts=_STREAM_FANOUT))
            return [_Piece(part, replace(goal, parts=1), is_final=len(parts) == 1) for part in parts]
        pieces = self.divide(op, goal)
        if target.is_single and len(pieces) > 1:
            pieces = [self.store_each(pieces, goal)]
        return [_Piece(prune(piece, op.columns), goal) for piece in pieces]

    def _job(self, op: Op, needs: Needs) -> Job:
        sql, base = render(op, needs), self._base
        return replace(
            base,
            sql=sql,
            inputs={**base.inputs, **needs.inputs},
            stamps=tuple(needs.stamps),
        )

    def _submit(self, piece: _Piece, stage: Stage, target: Target) -> tuple[int, Future[Result | Failure]]:
        op, goal, needs = piece.op, piece.goal, Needs()
        job = target.deliver(sized(self._job(op, needs), op, goal), op, goal)
        memory = stage.predicted_bytes
        return self._execution.submit(job, stage, memory=memory, reads=needs.shards, repeatable=is_repeatable(op))


def _for_the_wire(name: str, column_type: Type) -> str:
    """Every piece is cast to the stage's own types, which a union's parts need not have."""
    value, wire = f"CAST({name} AS {column_type.name})", wire_type(column_type.name)
    return value if wire == column_type.name else f"CAST({value} AS {wire})"


def sized(job: Job, op: Op, goal: Goal) -> Job:
    """The job with batches and threads that suit the width of its rows."""
    rows = int(min(122_880, max(1, _BATCH_BYTES / (shape(op).width() + 1))))
    return replace(
        job,
        output_rows=min(rows, goal.batch_rows or rows),
        input_rows=goal.batch_rows,
        most_threads=max(1, int(goal.capacity / 2 // (plan_need(op).buffers + 1))),
        frugal=bool(goal.batch_rows or goal.failures > 1 or (goal.failures and _unsplit(op))),
    )


def is_long_scan(op: Op, goal: Goal) -> bool:
    return not goal.forced and pipeline_scan(op) is not None and replace(goal, parts=3).parts_for(op) > 2


def describe_stage(number: int, op: Op, pieces: int, goal: Goal) -> Stage:
    top = op
    while isinstance(top, (*ROW_WISE, Whole, Union)):
        top = top.inputs[0]
    predicted = plan_need(op).total(goal.threads) * goal.scale
    is_unknown = goal.failures or any(isinstance(below, Opaque) for below in op.walk())
    predicted = max(predicted, goal.capacity) if is_unknown else predicted
    return Stage(number, top.label, pieces, int(predicted), _unsplit(op))


def _unsplit(op: Op) -> tuple[tuple[str, str], ...]:
    marked = (below for below in op.walk() if isinstance(below, Whole | Opaque))
    return tuple(((o.child if isinstance(o, Whole) else o).label, o.reason) for o in marked)
