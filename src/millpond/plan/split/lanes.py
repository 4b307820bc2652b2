"""Running a stage's pieces side by side on one worker, each with a share of its threads and memory.

Every piece has parts that only one thread can do: binding, passing Arrow batches, the end of a merge, writing a file in
order. Two pieces with one thread each therefore finish a quarter sooner than the same two in turn with two threads.
"""

from collections.abc import Sequence
from dataclasses import replace

from millpond.plan.memory import plan_need
from millpond.plan.operators import Op
from millpond.plan.split.goal import Goal, scanned_bytes
from millpond.plan.split.windows.streamed import streamed
from millpond.sizes import MiB

# Starting another executor costs about as much as working on this much input and state.
_LEAST_BYTES = 128 * MiB


def piece_count(op: Op, state: float, goal: Goal) -> int:
    """Like `Goal.count`, for a way to split in which more pieces cost no more passes over the input."""
    lane = _lane(goal, _work(op))
    if lane is None or goal.reserved > lane.capacity / 3:
        return goal.count(op, state)
    return replace(lane, parts=goal.parts * lane.lanes).count(op, state)


def for_each_lane(op: Op, goal: Goal) -> Goal:
    """The goal under which a pipeline gets a piece for each lane."""
    lane = _lane(goal, _work(op))
    return replace(goal, parts=goal.parts * lane.lanes) if lane and _fits(op, lane) else goal


def placed(pieces: Sequence[Op], goal: Goal) -> list[tuple[Op, Goal]]:
    """Each piece with the goal that it runs under: a lane's if it fits one, and if there is work for all lanes."""
    lane = _lane(goal, sum(map(_work, pieces)))
    small = {piece for piece in pieces if lane and _fits(piece, lane)}
    if lane is None or len(small) < goal.parts * lane.lanes:
        return [_under(piece, goal) for piece in pieces]
    return [_under(piece, lane if piece in small else goal) for piece in pieces]


def _under(piece: Op, goal: Goal) -> tuple[Op, Goal]:
    return streamed(piece) if goal.threads == 1 else piece, goal


def _work(op: Op) -> float:
    return scanned_bytes(op) + plan_need(op).state


def _lane(goal: Goal, size: float) -> Goal | None:
    lane = goal.for_sql_lane()
    is_usual = not (goal.forced or goal.failures or goal.batch_rows)
    return lane if is_usual and lane.lanes > 1 and size >= lane.lanes * goal.parts * _LEAST_BYTES else None


def _fits(op: Op, lane: Goal) -> bool:
    need = plan_need(op)
    return need.state * lane.scale / lane.usable_share(op) + need.buffers * lane.threads <= lane.capacity
