"""A few rows from deep inside an order: count the rows before them, and sort only a band around them.

Before: Limit(Sort(t), 10, offset 6,000,000). After: Limit(Sort(t WHERE key is in a band), 10, offset 31,000).
"""

from dataclasses import replace

from millpond.plan.expressions import fresh, sql
from millpond.plan.operators import Aggregate, Filter, Limit, Op, Sort, call, extend, sort_key
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.exchange.ranges import bound_literal, sampled_bounds
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "rows before the offset only counted"
# DuckDB keeps this many rows in a heap more quickly than two passes find the band.
_LEAST_OFFSET = 200_000
_STEPS = 256
# Bounds lie this many steps from where the rows are expected: near for a good estimate, and far for a poor one.
_DISTANCES = (-48, -10, -2, 2, 10, 48)


def applies(op: Op, goal: Goal) -> bool:
    """A filter whose share is known has been through a shortcut already."""
    if not isinstance(op, Limit) or not isinstance(op.child, Sort) or op.offset * goal.scale < _LEAST_OFFSET:
        return False
    rows = op.child.child
    return not (isinstance(rows, Filter) and rows.keeps is not None) and op.offset > shape(op).rows


async def rewritten(planner: Planner, op: Limit, goal: Goal) -> Op | None:
    assert isinstance(op.child, Sort)
    if planner.has_collations(op):
        return None
    rows, order = await planner.settled(op.child.child, goal), sort_key(op.child.keys)
    points = await sampled_bounds(planner, [(rows, op.child.keys)], _STEPS, goal)
    total, last = max(1, shape(rows).rows), op.offset + (op.count or 0)
    places = {int((op.offset if step < 0 else last) / total * len(points)) + step for step in _DISTANCES}
    bounds = sorted({points[min(max(place, 0), len(points) - 1)] for place in places} if points else ())
    if not bounds:
        return op.with_inputs(op.child.with_inputs(rows))
    key = fresh()
    tests = {fresh(): sql(f"{key} < {bound_literal(bound)}", "<") for bound in bounds}
    counts = {fresh(): call("count_if", test) for test in tests}
    counted = prune(Aggregate(extend(extend(rows, {key: order}), tests), (), counts), list(counts))
    guess = [tuple(int(total * points.index(bound) / len(points)) for bound in bounds)]
    (found,) = await planner.rows(counted, goal, guess=guess)
    before = [(int(count or 0), bound_literal(bound)) for count, bound in zip(found, bounds, strict=True)]
    skipped, low = next(
        ((n, f"{order.sql} >= {bound}") for n, bound in reversed(before) if n <= op.offset), (0, "true")
    )
    beyond = ((n, f"{order.sql} < {bound}") for n, bound in before if op.count is not None and n >= last)
    end, high = next(beyond, (max(total, last), "true"))
    band = Filter(rows, sql(f"{low} AND {high}"), (end - skipped) / total)
    return replace(op, child=op.child.with_inputs(band), offset=op.offset - skipped)
