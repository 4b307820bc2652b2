"""Keeping the first places of each group: find the last key that can hold one, and rank only the rows up to it.

Before: rank() OVER (PARTITION BY k ORDER BY t) <= 2. After: the same, over the rows whose t is at most min(t, 2)[2].
The rows are made twice. For a join's pairs, such as probes with their neighbours, only its two sides are stored.
"""

from collections.abc import Iterable, Sequence

from millpond.plan.expressions import column, fresh, integer, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import (
    NULL_SAFE,
    Aggregate,
    Call,
    Filter,
    Join,
    JoinKey,
    Op,
    Project,
    SortKey,
    Window,
    extend,
    one_row,
    sort_key,
    where,
)
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap, is_repeatable
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.ranked import PLAIN_ORDER, ranked
from millpond.plan.split.exchange.sampling import rows_per_key
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "rows behind the last place dropped first"
# The order's first key will do for the bound if it has this many values for each row of a group, so that few tie.
_VALUES_A_ROW = 2


def applies(op: Op, goal: Goal) -> bool:
    found = ranked(op)
    if not found or not found.window.order or (found.function == "dense_rank" and found.places > 1):
        return False
    return not goal.holds(own_need(found.window).state)


async def rewritten(planner: Planner, op: Op, goal: Goal) -> Op | None:
    found = ranked(op)
    assert found
    if planner.has_collations(op) or planner.calls_python(op):
        return None
    window, best, last = found.window, fresh(), fresh()
    rows = await _repeatable(planner, window.child, goal)
    group_rows = await rows_per_key(planner, rows, window.partition, goal)
    group_rows = max(group_rows, shape(rows).rows / _most_groups(rows, window.partition))
    rows, key = await _keyed(planner, rows, window, group_rows)
    heap = Call("max" if key.descending else "min", (column(key.column), *[integer(found.places)] * (found.places > 1)))
    names = {name: fresh() for name in window.partition}
    items = {new: column(old) for old, new in names.items()}
    items[last] = sql(f"{best}[{found.places}]", "list_extract") if found.places > 1 else column(best)
    limits = Project(Aggregate(rows, window.partition, {best: heap}, rows_per_group=group_rows), items)
    keys = tuple(JoinKey(old, new, NULL_SAFE) for old, new in names.items())
    joined = Join(rows, await planner.store(prune(limits, limits.columns), goal), "left", keys)
    # A group has no last key if too few of its keys are known.
    test = f"{key.column} {'>=' if key.descending else '<='} {last} OR {last} IS NULL"
    test += f" OR {key.column} IS NULL" * key.nulls_first
    kept = prune(where(joined, test, min(1, found.places / group_rows)), window.child.columns)
    return found.over(window.with_inputs(await planner.store(kept, goal)))


async def _keyed(planner: Planner, rows: Op, window: Window, group_rows: float) -> tuple[Op, SortKey]:
    """The rows with one key, by which none that has a place comes after one that is dropped."""
    first = window.order[0]
    is_telling = len(window.order) == 1 or shape(rows).columns[first.column].distinct >= _VALUES_A_ROW * group_rows
    if is_telling and (await planner.types(window.child))[first.column].kind in PLAIN_ORDER:
        return rows, first
    return extend(rows, {(key := fresh()): sort_key(window.order)}), SortKey(key)


async def _repeatable(planner: Planner, op: Op, goal: Goal) -> Op:
    layers = _layers(op)
    join = layers[-1]
    if isinstance(join, Join) and is_repeatable(_over(layers, [one_row()] * 2)):
        sides = sum(shape(side).bytes for side in join.inputs if not is_cheap(side))
        if sides < shape(op).bytes and goal.holds(own_need(join).state):
            return _over(layers, [await planner.settled(side, goal) for side in join.inputs])
    return await planner.settled(op, goal)


def _layers(op: Op) -> list[Op]:
    """`op`, and what lies below it down to the first that is neither a projection nor a filter."""
    return [op, *_layers(op.child)] if isinstance(op, Project | Filter) else [op]


def _over(layers: Sequence[Op], inputs: Sequence[Op]) -> Op:
    return layers[0].with_inputs(*([_over(layers[1:], inputs)] if layers[1:] else inputs))


def _most_groups(op: Op, keys: Iterable[str]) -> float:
    """Keys that come from one side of a join have no more values than that side has rows."""
    keys = set(keys)
    most = shape(op).groups(keys)
    if isinstance(op, Project):
        return min(most, _most_groups(op.child, (name for key in keys for name in op.items[key].columns)))
    sides = op.inputs if isinstance(op, Filter | Join) else ()
    return min([most, *(_most_groups(side, keys) for side in sides if keys <= set(side.columns))])
