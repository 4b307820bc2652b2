"""Aggregates: by key where groups are many, and by changing the algorithm where they are few."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import reduce

from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.functions import QUANTILES, is_mergeable
from millpond.plan.memory import leak, own_need
from millpond.plan.operators import (
    Aggregate,
    Call,
    Join,
    Limit,
    Op,
    Project,
    SetOperation,
    Whole,
    call,
    join_by_name,
    select,
    union,
)
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.aggregates.partial import TwoPhases
from millpond.plan.split.aggregates.quantile_ranks import can_narrow
from millpond.plan.split.aggregates.quantiles import narrowed
from millpond.plan.split.exchange.keyed import by_key, choose
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import Together
from millpond.plan.split.planner import Planner

# With fewer groups than this, a hash of the key shares the work out too unevenly.
_FEW_GROUPS = 1000


async def split_aggregate(planner: Planner, op: Aggregate, goal: Goal) -> list[Op]:
    if op.sets is not None:
        return await planner.divide(await _one_set_at_a_time(planner, op, goal), goal)
    calls = op.calls.values()
    if not calls and _is_distinct(op.child, set(op.keys)):  # as DuckDB's plan of EXCEPT and INTERSECT has it
        return await planner.divide(select(op.child, op.columns), goal)
    if any(c.function == "combine_aggr" for c in calls):  # merging states, of which there are few for each group
        if op.keys:
            return await by_key(planner, op, [op.keys], goal, None)
        return [op.with_inputs(await planner.stored(op.child, goal))]
    if op.is_partial or all(map(is_mergeable, calls)):
        return await _mergeable(planner, op, goal)
    has_few_groups = shape(op).rows < _FEW_GROUPS and not goal.forced
    if not op.keys or (has_few_groups and any(_can_group_first(planner, op, c) for c in calls)):
        return await planner.divide(await _one_kind_at_a_time(planner, op, goal), goal)
    return await by_key(planner, op, [op.keys], goal, lambda piece: _one_group(planner, piece, goal))


def _is_distinct(op: Op, names: set[str]) -> bool:
    if isinstance(op, Project):
        return _is_distinct(op.child, {op.items[name].name or "" for name in names} - {""})
    return isinstance(op, SetOperation) and not op.keeps_duplicates and names == set(op.columns)


async def _mergeable(planner: Planner, op: Aggregate, goal: Goal) -> list[Op]:
    state = own_need(op).state - leak(op)
    reduces = goal.holds(state, 1 / 3) and (shape(op).rows * 4 <= shape(op.child).rows or goal.parts_for(op) == 1)
    if op.keys and not goal.forced and (not reduces or _is_clustered(planner, op, goal)):
        return await by_key(planner, op, [op.keys], goal, None)
    inner = goal.alone().beside(min(state, goal.capacity / goal.scale / 3))
    if not goal.forced:
        leaked = math.ceil(leak(op) / inner.budget * 2)
        inner = replace(inner, parts=max(goal.parts, leaked, 4 * bool(goal.failures)))
    inputs = await planner.divide(op.child, inner)
    if op.is_partial or (len(inputs) == 1 and not goal.forced and not goal.reserved):
        return [op.with_inputs(piece) for piece in inputs]
    phases = await TwoPhases.of(planner, op)
    partials = [phases.partial(piece) for piece in inputs]
    if op.keys and goal.forced:
        merged = await by_key(planner, phases.merge(union(partials, is_split=True), op.keys), [op.keys], goal, None)
    else:
        merged = [phases.merge(await planner.store_each(partials, goal), op.keys)]
    return [phases.finish(piece) for piece in merged]


def _is_clustered(planner: Planner, op: Aggregate, goal: Goal) -> bool:
    return shape(op).rows >= _FEW_GROUPS and choose(planner, op, [op.keys], goal)[1] is not None


async def _one_set_at_a_time(planner: Planner, op: Aggregate, goal: Goal) -> Op:
    """Grouping sets as a union of plain aggregates; where calls can be merged, over one aggregate on all keys."""
    types = await planner.types(op)
    plain = replace(op, sets=None, groupings={})
    phases = await TwoPhases.of(planner, plain) if all(map(is_mergeable, op.calls.values())) else None
    rows = await planner.store(phases.partial(op.child), goal) if phases else await planner.settled(op.child, goal)
    parts = []
    for keys in op.sets or ():
        grouped = phases.finish(phases.merge(rows, keys)) if phases else replace(plain, child=rows, keys=keys)
        items: dict[str, Expression] = {
            key: column(key) if key in keys else sql(types[key].cast("NULL")) for key in op.keys
        }
        items |= {name: column(name) for name in op.calls}
        for name, asked in op.groupings.items():
            mask = sum((key not in keys) << bit for bit, key in enumerate(reversed(asked)))
            items[name] = sql(f"{mask}::BIGINT")
        parts.append(prune(Project(grouped, items), op.columns))
    return union(parts)


async def _one_group(planner: Planner, piece: Op, goal: Goal) -> Op:
    """A piece that holds one hot key, as an aggregate with no key."""
    assert isinstance(piece, Aggregate)
    rows = await planner.settled(piece.child, goal)
    if not await has_one_key(planner, rows, piece.keys, goal):
        return Whole(piece.with_inputs(rows), "several of its largest groups share a hash")
    key = await planner.store(Limit(prune(rows, piece.keys), 1), goal)
    keyless = await planner.store(Aggregate(rows, (), piece.calls), goal.for_piece())
    return prune(Join(keyless, key, "inner"), piece.columns)


async def has_one_key(planner: Planner, rows: Op, keys: tuple[str, ...], goal: Goal) -> bool:
    distinct = Aggregate(prune(rows, keys), keys, {}, rows_per_group=max(1, shape(rows).rows))
    ((count,),) = await planner.rows(Aggregate(distinct, (), {fresh(): call("count_star")}), goal, guess=[(1,)])
    return bool(count == 1)


def _can_group_first(planner: Planner, op: Aggregate, distinct_call: Call) -> bool:
    """Grouping applies a column's collation; of the distinct aggregates, DuckDB's plans say so only for counts."""
    return distinct_call.distinct and (distinct_call.function == "count" or not planner.has_collations(op))


async def _one_kind_at_a_time(planner: Planner, op: Aggregate, goal: Goal) -> Op:
    """Calls that need different algorithms run apart, and their few rows are joined."""

    def kind(name: str, c: Call) -> Hashable:
        if is_mergeable(c):
            return "mergeable"
        if _can_group_first(planner, op, c):
            return "distinct", c.columns
        if c.function in QUANTILES and not op.keys:
            return "quantile", c.function == "mad", c.args[0].name or name, c.filter
        return "other"

    kinds: dict[Hashable, dict[str, Call]] = {}
    for name, c in op.calls.items():
        kinds.setdefault(kind(name, c), {})[name] = c
    if len(kinds) == 1:
        return await _one_kind(planner, op, goal)
    rows = await planner.settled(op.child, goal)
    each_kind = (prune(Aggregate(rows, op.keys, calls), [*op.keys, *calls]) for calls in kinds.values())
    parts: list[Op] = [*await Together(planner.store(part, goal) for part in each_kind)]
    return select(reduce(lambda left, right: join_by_name(left, right, op.keys), parts), op.columns)


async def _one_kind(planner: Planner, op: Aggregate, goal: Goal) -> Op:
    first = next(iter(op.calls.values()))
    if _can_group_first(planner, op, first):
        inner = Aggregate(op.child, tuple(dict.fromkeys((*op.keys, *sorted(first.columns)))), {})
        return Aggregate(inner, op.keys, {name: replace(c, distinct=False) for name, c in op.calls.items()})
    value = first.args[0].name if first.args else None
    is_quantile = first.function in QUANTILES and not first.distinct
    if is_quantile and value and can_narrow(first.function, (await planner.types(op.child))[value]):
        return await narrowed(planner, op.with_inputs(await planner.settled(op.child, goal)), goal)
    return Whole(op, "its one group cannot be put together from parts")
