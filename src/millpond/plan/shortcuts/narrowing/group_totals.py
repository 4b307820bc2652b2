"""A window that gives all rows of a partition the same value: aggregate once, and look the value up for each row.

Before: sum(x) OVER (PARTITION BY k). After: the rows, joined by k with sum(x) by k.
"""

from dataclasses import replace

from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Op, Window, join_by_name
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.exchange.sampling import rows_per_key
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.plan.split.windows import total

NAME = "each partition's totals looked up"


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Window) or not op.partition or op.order or goal.holds(own_need(op).state):
        return False
    return all(total.kind(op, c) and c.function not in ("first_value", "last_value") for c in op.calls.values())


async def rewritten(planner: Planner, op: Window, goal: Goal) -> Op | None:
    if planner.has_collations(op):
        return None
    rows = await planner.settled(op.child, goal)
    calls = {name: replace(call, frame=None) for name, call in op.calls.items()}
    totals = Aggregate(rows, op.partition, calls)
    measured = replace(totals, rows_per_group=await rows_per_key(planner, rows, op.partition, goal))
    # With few groups the aggregate has shortcuts of its own, which a measured one is taken to have been through.
    totals = totals if shape(totals).rows < 2 * shape(measured).rows else measured
    stored = await planner.store(prune(totals, totals.columns), goal)
    return prune(join_by_name(rows, stored, op.partition, "left"), op.columns)
