"""Which shortcuts there are, and taking them before a plan is split."""

from dataclasses import replace

from millpond.plan.memory import needs
from millpond.plan.operators import ROW_WISE, Aggregate, Join, Limit, Op, Opaque, Shared, Sort, Union
from millpond.plan.prune import prune
from millpond.plan.shortcuts import (
    best_rows,
    compact_rows,
    deep_offset,
    few_groups,
    few_values,
    group_totals,
    join_bounds,
    join_filters,
    narrow_window,
    numbered_cases,
    packed_order,
    quantile_bands,
    range_cells,
    rank_threshold,
    sorted_groups,
)
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.plan.split.shared import with_shared_stored

#: What the name of each starts with, where rules are listed.
SHORTCUT = "shortcut: "
#: Each has a `NAME`; `applies`, which asks only estimates; and `rewritten`, which may measure and then return None.
RULES = (
    *(best_rows, rank_threshold, group_totals, narrow_window, packed_order),
    *(numbered_cases, few_values, few_groups, quantile_bands, sorted_groups),
    *(range_cells, join_filters, join_bounds, deep_offset, compact_rows),
)


def has_shortcut(op: Op, goal: Goal) -> bool:
    """Whether any looks worth taking."""
    alone = goal.alone()
    return _may_take(goal) and any(rule.applies(below, alone) for below, _ in needs(op) for rule in RULES)


async def with_shortcuts(planner: Planner, op: Op, goal: Goal) -> Op:
    """After a failure, the plan goes back to DuckDB's own aggregates."""
    if goal.failures:
        return _unsorted(op)
    if not has_shortcut(op, goal) or any(isinstance(below, Opaque) for below in op.walk()):
        return op
    if any(isinstance(below, Shared) for below in op.walk()):
        op = prune(await with_shared_stored(planner, op, goal, {}), op.columns)
    return prune(await _taken(planner, op, goal.alone(), may_be_cut=True), op.columns)


def _may_take(goal: Goal) -> bool:
    return not (goal.forced or goal.is_wary or goal.batch_rows)


async def _taken(planner: Planner, op: Op, goal: Goal, *, may_be_cut: bool) -> Op:
    """From the top, since a filter on a window is one pattern.

    A shortcut may return pieces that are already cut. They are stored unless only row-wise operators lie above.
    """
    for rule in RULES:
        if rule.applies(op, goal) and (new := await rule.rewritten(planner, op, goal)):
            planner.applied(SHORTCUT + rule.NAME, op, [new])
            if isinstance(new, Union) and new.is_split:
                return new if may_be_cut else await planner.store(new, goal)
            op = new
    may_be_cut = may_be_cut and isinstance(op, ROW_WISE)
    if isinstance(op, Limit) and isinstance(op.child, Sort):  # one pattern too, which holds few rows
        return op.with_inputs(op.child.with_inputs(await _taken(planner, op.child.child, goal, may_be_cut=False)))
    inputs = [await _taken(planner, child, goal, may_be_cut=may_be_cut) for child in op.inputs]
    op = op.with_inputs(*inputs) if inputs else op
    # It waits for the joins beneath, which may have made a side small.
    if (
        join_filters.applies(op, goal)
        and isinstance(op, Join)
        and (new := await join_filters.rewritten(planner, op, goal))
    ):
        planner.applied(SHORTCUT + join_filters.NAME, op, [new])
        return new
    return op


def _unsorted(op: Op) -> Op:
    if not any(isinstance(below, Aggregate) and below.sorted_as for below in op.walk()):
        return op
    op = op.with_inputs(*map(_unsorted, op.inputs))
    return replace(op, sorted_as=None) if isinstance(op, Aggregate) else op
