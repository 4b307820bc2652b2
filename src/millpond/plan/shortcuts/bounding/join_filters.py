"""A join with a small side, above work that does not fit: drop the rows that it will not match before that work.

Before: Join(Aggregate(t by k), few on k). After: Join(Aggregate(t SEMI JOIN few by k), few on k), with `few` stored.
"""

from collections.abc import Sequence
from dataclasses import replace

from millpond.plan.expressions import column, fresh
from millpond.plan.memory import held_bytes, plan_need
from millpond.plan.operators import Join, JoinKey, Op, Project, Scan, select
from millpond.plan.shapes import shape
from millpond.plan.split.exchange.region import Keys, passed_down
from millpond.plan.split.goal import Goal
from millpond.plan.split.joins.join import SLICES_LEFT
from millpond.plan.split.joins.orientation import in_place_of, oriented, with_droppable_left
from millpond.plan.split.planner import Planner

NAME = "rows that it will not match dropped first"
# A further probe for each row pays if the state beneath shrinks this many times.
_LEAST_REDUCTION = 3
# The share of a task's memory that the small side's keys may take.
_SMALL = 0.25


def applies(op: Op, goal: Goal) -> bool:
    """At the lowest such join, whose filter may be all that it takes."""

    def is_due(each: Op) -> bool:
        ways = with_droppable_left(each) if isinstance(each, Join) else []
        return any(not goal.holds(plan_need(way.left).state) and _filtered(way, goal) for way in ways)

    return is_due(op) and not any(is_due(below) for below in op.walk() if below is not op)


async def rewritten(planner: Planner, op: Join, goal: Goal) -> Op | None:
    if planner.has_collations(op):
        return None
    way = max(with_droppable_left(op), key=lambda way: plan_need(way.left).state if _filtered(way, goal) else 0)
    way = replace(way, right=await planner.stored(way.right, goal))
    return select(in_place_of(way, replace(way, left=_filtered(way, goal) or way.left)), op.columns)


def _filtered(op: Join, goal: Goal) -> Op | None:
    """The left side with the filter that saves most, on all keys or on one; None if none saves enough."""
    state = plan_need(op.left).state
    held = held_bytes(shape(select(op.right, list(dict.fromkeys(key.right for key in op.keys)))))
    if not state or held > goal.budget * _SMALL or _is_done(op):
        return None
    options = [op.keys, *([(key,) for key in op.keys] if len(op.keys) > 1 else [])]
    sides = (_pushed(op.left, tuple(key.left for key in keys), op.right, keys) for keys in options)
    best = min(sides, key=lambda side: plan_need(side).state)
    return best if plan_need(best).state * _LEAST_REDUCTION <= state else None


def _is_done(op: Join) -> bool:
    if not isinstance(op.right, Scan):
        return False
    small, sources = op.right.source, (below.source for below in op.left.walk() if isinstance(below, Scan))
    return any(source is small or (small.stamps and source.stamps == small.stamps) for source in sources)


def _pushed(op: Op, names: Keys, small: Op, keys: Sequence[JoinKey]) -> Op:
    """`names` are what the keys are called at `op`."""
    if plan_need(op).state and (below := passed_down(op, names) or _passed_to_one_side(op, names)):
        pairs = zip(op.inputs, below, strict=True)
        return oriented(op.with_inputs(*(_pushed(child, own, small, keys) if own else child for child, own in pairs)))
    copies = {fresh(): key for key in keys}
    values = Project(small, {copy: column(key.right) for copy, key in copies.items()})
    tests = (JoinKey(name, copy, key.comparison) for name, (copy, key) in zip(names, copies.items(), strict=True))
    return Join(op, values, "semi", tuple(tests))


def _passed_to_one_side(op: Op, names: Keys) -> list[Keys] | None:
    if not isinstance(op, Join):
        return None
    if op.kind in SLICES_LEFT and set(names) <= set(op.left.columns):
        return [names, ()]
    slices_right = op.kind in ("inner", "right", "right_semi", "right_anti") and not op.asof
    return [(), names] if slices_right and set(names) <= set(op.right.columns) else None
