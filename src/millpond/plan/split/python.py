"""Users' Python. It runs in tasks that hold little else, several side by side, since one interpreter uses one core.

Before: Join(Apply(f, Sort(a)), b). After: Join(stored(Apply(f, stored(Sort(a)))), b).
"""

import math
from dataclasses import replace

from millpond.plan.calls import own_calls
from millpond.plan.functions import is_mergeable
from millpond.plan.memory import own_need
from millpond.plan.operators import ROW_WISE, Aggregate, Apply, Limit, Op, Scan, Shared, SortKey, Union
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.sources.stored import Stored
from millpond.plan.split.aggregates.partial import TwoPhases
from millpond.plan.split.exchange.ranges import by_range
from millpond.plan.split.goal import MOST_PIECES, Goal, scanned_bytes
from millpond.plan.split.needs import Together
from millpond.plan.split.planner import Planner
from millpond.plan.split.retry import Culprit
from millpond.plan.split.scans import sliced
from millpond.plan.split.shared import with_shared_stored
from millpond.sizes import MiB
from millpond.tasks import Failure

#: What libraries and batches are taken to need, until a failure says otherwise.
EXPECTED_BYTES = 96 * MiB
# Python is slow, so far less input than SQL would want is worth a task; and a failure should not waste much.
_SMALLEST_PIECE = MiB // 4
_LARGEST_PIECE = 256 * MiB
# A leaking function gets this share of the rows that filled an executor.
_LEAK_MARGIN = 0.6
_MOST_FAILURES = 4


async def apart(planner: Planner, op: Op, goal: Goal) -> Op:
    """The plan with all Python run and stored, but for what streams straight to its top."""
    if not planner.calls_python(op):
        return op
    if any(isinstance(below, Shared) for below in op.walk()):
        return await apart(planner, prune(await with_shared_stored(planner, op, goal.for_sql(), {}), op.columns), goal)
    if isinstance(op, Union):
        return Union(tuple(await Together(apart(planner, part, goal) for part in op.parts)), is_split=True)
    if _distributes(op):
        child = await apart(planner, op.inputs[0], goal)
        is_grouped_twice = isinstance(op, Apply) and op.keys and planner.calls_python(child)
        if own_calls(op, planner.functions) and (is_grouped_twice or not _streams(child)):
            child = await planner.store(child, goal)
        return op.with_inputs(child)
    if isinstance(op, Limit) and op.count is not None and _streams(op.child) and not goal.is_wary:
        chains = _chains(await apart(planner, op.child, goal))
        if len(chains) == 1:
            return op.with_inputs(*chains)  # it stops calling early
        return op.with_inputs(await planner.store_each([Limit(chain, op.count + op.offset) for chain in chains], goal))
    if isinstance(op, Aggregate) and _is_small(op, goal) and _streams(op.child):
        phases = await TwoPhases.of(planner, op)
        return phases.finish(phases.merge(await planner.store(phases.partial(op.child), goal), op.keys))
    return op.with_inputs(*[await planner.store(c, goal) if planner.calls_python(c) else c for c in op.inputs])


async def divide(planner: Planner, op: Op, goal: Goal) -> list[tuple[Op, Goal]]:
    """The pieces of a plan that `apart` has returned, each with its goal."""
    whole, lane, chains = goal.for_sql(), goal.for_lane(), _chains(op)
    parts = math.ceil(goal.parts * lane.lanes / (goal.siblings * len(chains))) if not goal.depth else 1
    lane = replace(lane.for_piece(), most_rows=goal.most_rows)
    pieces: list[tuple[Op, Goal]] = []
    for chain in chains:
        if not planner.calls_python(chain):
            pieces += [(piece, whole) for piece in await planner.divide(chain, whole)]
            continue
        size = scanned_bytes(chain)
        count = goal.parts if goal.forced else max(min(parts, size // _SMALLEST_PIECE), size / _LARGEST_PIECE, 1)
        count = max(count, _rows_called(planner, chain) / (goal.most_rows or math.inf))
        pieces += [(piece, lane) for piece in await _cut(planner, chain, min(MOST_PIECES, math.ceil(count)), lane)]
    return pieces


def escalate(planner: Planner, piece: Op, goal: Goal, failure: Failure) -> Goal | Culprit:
    """Fewer rows for each executor if it leaks; else a whole worker; and then smaller pieces and batches."""
    rows = 1 if failure.rows_done == 0 else _rows_called(planner, piece)
    if failure.rows_done and rows >= 2:
        return replace(goal, most_rows=max(1, int(min(failure.rows_done * _LEAK_MARGIN, rows / 2))))
    is_one_call = failure.rows_done == 0 or any(isinstance(op, Apply) and op.unsplit for op in piece.walk())
    if goal.failures >= (1 if is_one_call else _MOST_FAILURES):
        unit = "group" if any(isinstance(op, Apply) and op.keys for op in piece.walk()) else "row"
        reasons = (op.unsplit for op in piece.walk() if isinstance(op, Apply) and op.unsplit)
        return Culprit(
            f"the function {failure.function or ', '.join(planner.python_calls(piece))}",
            next(reasons, f"one {unit} is too much for it"),
            0,
        )
    alone = replace(goal.for_sql(), may_share=False, failures=goal.failures + 1, most_rows=goal.most_rows)
    if is_one_call:
        return alone
    batch_rows = (None, 1024, 32, 1)[goal.failures]
    return replace(alone, most_rows=max(1, int(rows / 4)), batch_rows=batch_rows)


def learned(waiting: Goal, stricter: Goal) -> Goal:
    """The goal of a piece whose sibling has run out of memory."""
    return replace(waiting, most_rows=stricter.most_rows, may_share=stricter.may_share)


def _distributes(op: Op) -> bool:
    """Whether it may run on each part of its input."""
    return isinstance(op, (*ROW_WISE, Apply)) or (isinstance(op, Aggregate) and op.is_partial)


def _streams(op: Op) -> bool:
    return isinstance(op, (Scan, Union, *ROW_WISE, Apply)) and all(map(_streams, op.inputs))


def _is_small(op: Aggregate, goal: Goal) -> bool:
    is_plain = op.sets is None and all(map(is_mergeable, op.calls.values()))
    return is_plain and goal.holds(own_need(op).state, 1 / 16)


def _chains(op: Op) -> list[Op]:
    """The plan over each part of the unions at its foot."""
    if isinstance(op, Union):
        return [chain for part in op.parts for chain in _chains(part)]
    if _distributes(op) and not (isinstance(op, Apply) and op.keys):
        return [op.with_inputs(chain) for chain in _chains(op.inputs[0])]
    return [op]


def _rows_called(planner: Planner, chain: Op) -> float:
    first = next(op for op in chain.walk() if own_calls(op, planner.functions))
    return shape(first.inputs[0]).rows


async def _cut(planner: Planner, op: Op, count: int, goal: Goal) -> list[Op]:
    if isinstance(op, Apply) and op.keys:
        count = max(count, math.ceil(own_need(op).state / (goal.capacity / 3)))
        keys = [SortKey(key) for key in op.keys]
        ranges = (
            await by_range(planner, [(op.child, keys)], count, goal.for_sql()) if count > 1 and not op.unsplit else None
        )
        return [op.with_inputs(*piece.inputs) for piece in ranges] if ranges else [op]
    if count == 1 or isinstance(op, Limit):
        return [op]
    if planner.calls_python(op):
        return [op.with_inputs(piece) for piece in await _cut(planner, op.inputs[0], count, goal)]
    slices = sliced(op, count)
    if len(slices) == 1 and not (isinstance(op, Scan) and isinstance(op.source, Stored)):
        return sliced(await planner.store(op, goal.for_sql()), count)
    return slices
