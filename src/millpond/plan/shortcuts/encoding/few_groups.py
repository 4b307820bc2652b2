"""A distinct count over few groups: hold each value once, with one bit for each group that has it.

Before: count(DISTINCT x) by k. After: bit_or(k's bit) by x, count(x) by that mask, and sums over each k's masks.
"""

import math
from dataclasses import replace

from millpond.plan.expressions import column, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Call, Op, Project, Unnest, call, extend, join_by_name, where
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import MOST_VALUES, Codes, codes_of, estimated_count, has_bit, words
from millpond.plan.split.exchange.sampling import rows_per_key
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "one bit for each group"


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Aggregate) or not op.keys or op.sets is not None or not _counts(op):
        return False
    groups = math.prod(estimated_count(op.child, key) or math.inf for key in op.keys)
    return groups <= MOST_VALUES and not goal.holds(own_need(op).state)


async def rewritten(planner: Planner, op: Aggregate, goal: Goal) -> Op | None:
    """For one of the counts. The other calls are an aggregate of their own, which may come here again."""
    keys = {key: codes for key in op.keys if (codes := await codes_of(planner, op.child, key, goal))}
    if len(keys) < len(op.keys) or math.prod(map(len, keys.values())) > MOST_VALUES:
        return None
    name = _counts(op)[0]
    others = {other: each for other, each in op.calls.items() if other != name}
    rows = await planner.settled(op.child, goal) if others else op.child
    counted = await _counted(planner, rows, keys, name, op.calls[name], goal)
    if not others:
        return counted
    rest = await planner.store(prune(replace(op, child=rows, calls=others), [*op.keys, *others]), goal)
    return prune(join_by_name(counted, rest, op.keys), op.columns)


def _counts(op: Aggregate) -> list[str]:
    return [
        name
        for name, each in op.calls.items()
        if each == Call("count", each.args, True, each.filter) and each.args[0].name not in (None, *op.keys)
    ]


async def _counted(planner: Planner, rows: Op, keys: dict[str, Codes], name: str, counted: Call, goal: Goal) -> Op:
    """A row that a FILTER leaves out has NULL for its value, so that its group is still seen."""
    source, (value, code, count, total) = counted.args[0].sql, (fresh() for _ in range(4))
    steps = {key: math.prod(map(len, list(keys.values())[:n])) for n, key in enumerate(keys)}
    groups = math.prod(map(len, keys.values()))
    items = {
        value: sql(f"CASE WHEN {counted.filter} THEN {source} END") if counted.filter else column(source),
        code: sql(" + ".join(f"{codes.of(key)} * {steps[key]}" for key, codes in keys.items()), "hash"),
    }
    bits = words(code, groups)
    masks = {fresh(): call("bit_or", bit) for bit in bits}
    repeats = await rows_per_key(planner, rows, (source,), goal)
    values = Aggregate(extend(Project(rows, items), bits), (value,), masks, rows_per_group=repeats)
    kinds = math.comb(groups, min(groups // 2, math.ceil(repeats)))
    alike = max(1, shape(values).rows / min(kinds, 1 << 62))
    by_mask = Aggregate(values, tuple(masks), {count: call("count", value)}, rows_per_group=alike)
    each = Unnest(await planner.store(prune(by_mask, by_mask.columns), goal), {code: sql(f"range({groups})")})
    found = where(each, has_bit(list(masks), code))
    totals = Aggregate(found, (code,), {total: call("sum", count)}, rows_per_group=max(1, shape(found).rows / groups))
    decoded = {key: sql(f"({c.values})[{code} // {steps[key]} % {len(c)} + 1]") for key, c in keys.items()}
    return Project(totals, {**decoded, name: sql(f"{total}::BIGINT")})
