"""A large join of which one side has only a narrow range of the keys: cut the other to that range before the shuffle.

Before: Join(t, u on k). After: Join(t WHERE k BETWEEN min(u.k) AND max(u.k), u on k).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from millpond.datatype import SHORT_INTEGERS, DataType
from millpond.plan.columns import Column, as_number
from millpond.plan.expressions import Expression, cast, column, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Filter, Join, JoinKey, Op, Project, call, union, where
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.joins.orientation import in_place_of, with_droppable_left
from millpond.plan.split.planner import Planner, over_samples
from millpond.sqltext import literal

NAME = "one side cut to the other's range of keys"
# A scan of one side's key pays if at most this share of the other side is left.
_MOST_KEPT = 0.6
_BLOCKS, _BLOCK_ROWS = 16, 4096
# Bounds travel as text, which these survive exactly.
_EXACT = {*SHORT_INTEGERS, "DATE", "TIMESTAMP", "DECIMAL"}


def applies(op: Op, goal: Goal) -> bool:
    return isinstance(op, Join) and not goal.holds(own_need(op).state) and any(_candidates(op))


async def rewritten(planner: Planner, op: Join, goal: Goal) -> Op | None:
    for way, key in _candidates(op):
        known, expected = shape(way.left).columns[key.left], shape(way.right).columns[key.right]
        sample = union(over_samples(way.right, [key.right], _BLOCKS, _BLOCK_ROWS)[0])
        if _share(known, *map(as_number, await _bounds(planner, sample, expected, goal))) > _MOST_KEPT:
            continue
        low, high = await _bounds(planner, prune(way.right, [key.right]), expected, goal)
        if low is None or high is None:
            return in_place_of(op, replace(way, left=where(way.left, "false", 0)))
        if (kept := _share(known, as_number(low), as_number(high))) <= _MOST_KEPT:
            inside = _between(key.left, low, high, (await planner.types(way.right))[key.right])
            return in_place_of(op, replace(way, left=Filter(way.left, inside, kept)))
    return None


def _between(name: str, low: str, high: str, data_type: DataType) -> Expression:
    """As a tree, so that a split by ranges of the key can see it."""
    ends = [cast(Expression("constant", (), end, partial(literal, end)), data_type) for end in (low, high)]
    return Expression("between", (column(name), *ends), "", lambda: f"{name} BETWEEN {ends[0].sql} AND {ends[1].sql}")


def _candidates(op: Join) -> Iterator[tuple[Join, JoinKey]]:
    """Where statistics show a narrow range, or a filter may have made one."""
    for way in with_droppable_left(op):
        is_cut = isinstance(way.left, Filter) and way.left.keeps is not None
        if is_cut or not is_cheap(way.right):
            continue
        is_filtered = any(isinstance(below, Filter) and below.keeps is None for below in way.right.walk())
        for key in (key for key in way.keys if key.comparison == "="):
            left, right = shape(way.left).columns[key.left], shape(way.right).columns[key.right]
            is_narrow = right.low is not None and _share(left, right.low, right.high) <= _MOST_KEPT
            if left.low is not None and right.type.kind in _EXACT and (is_filtered or is_narrow):
                yield way, key


async def _bounds(planner: Planner, keys: Op, expected: Column, goal: Goal) -> tuple[str | None, str | None]:
    ends = {fresh(): call(end, *keys.columns) for end in ("min", "max")}
    texts = Project(Aggregate(keys, (), ends), {end: sql(f"{end}::VARCHAR") for end in ends})
    guess = [("-1e300", "1e300") if expected.low is None else (str(expected.low), str(expected.high))]
    ((low, high),) = await planner.rows(texts, goal, guess=guess)
    return low, high


def _share(values: Column, low: float | None, high: float | None) -> float:
    """Of the values, taken to be evenly spread, that lie between the bounds."""
    if values.low is None or values.high is None or values.high <= values.low:
        return 1
    if low is None and high is None:
        return 0
    low, high = values.low if low is None else low, values.high if high is None else high
    return max(0, min(high, values.high) - max(low, values.low)) / (values.high - values.low)
