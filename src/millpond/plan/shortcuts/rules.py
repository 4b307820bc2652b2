"""Which shortcuts there are, and taking those that save time before a plan is split."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType

from millpond.plan.memory import needs
from millpond.plan.operators import ROW_WISE, Aggregate, Join, Limit, Op, Opaque, Shared, Sort, Union
from millpond.plan.prune import prune
from millpond.plan.shortcuts import range_cells, sorted_groups
from millpond.plan.shortcuts.bounding import deep_offset, join_bounds, join_filters, quantile_bands, rank_threshold
from millpond.plan.shortcuts.encoding import few_groups, few_values, numbered_strings, pivot_cells
from millpond.plan.shortcuts.narrowing import best_values, group_totals, late_fetch
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.plan.split.shared import with_shared_stored
from millpond.plan.split.trial import Trial

#: What the name of each starts with, where rules are listed.
SHORTCUT = "shortcut: "
AS_WRITTEN = "as written"
# Estimates err, and a shortcut has more steps that can. So it is taken only if it should save a tenth.
_MOST_SHARE = 0.9
#: Each has a `NAME`; `applies`, which asks only estimates; and `rewritten`, which may measure and then return None.
RULES: Sequence[ModuleType] = (
    *(best_values, late_fetch, rank_threshold, group_totals),
    *(pivot_cells, few_values, few_groups, quantile_bands, sorted_groups),
    *(range_cells, join_filters, join_bounds, deep_offset, numbered_strings),
)


def has_shortcut(op: Op, goal: Goal) -> bool:
    """Whether any is worth weighing."""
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
    given, op = op, await _improved(planner, op, goal, RULES)
    if op is not given and isinstance(op, Union) and op.is_split:
        return op if may_be_cut else await planner.store(op, goal)
    may_be_cut = may_be_cut and isinstance(op, ROW_WISE)
    if isinstance(op, Limit) and isinstance(op.child, Sort):  # one pattern too, which holds few rows
        return op.with_inputs(op.child.with_inputs(await _taken(planner, op.child.child, goal, may_be_cut=False)))
    inputs = [await _taken(planner, child, goal, may_be_cut=may_be_cut) for child in op.inputs]
    is_same = all(new is old for new, old in zip(inputs, op.inputs, strict=True))
    op = op if is_same else op.with_inputs(*inputs)
    # It waits for the joins beneath, which may have made a side small.
    return await _improved(planner, op, goal, [join_filters]) if isinstance(op, Join) and not is_same else op


async def _improved(planner: Planner, op: Op, goal: Goal, rules: Sequence[ModuleType]) -> Op:
    """By the quickest of the rules, and then by those that are left."""
    for rule in await paying(planner, op, goal, [rule for rule in rules if rule.applies(op, goal)]):
        if new := await rule.rewritten(planner, op, goal):
            planner.applied(SHORTCUT + rule.NAME, op, [new])
            return await _improved(planner, new, goal, [other for other in rules if other is not rule])
    return op


async def paying(planner: Planner, op: Op, goal: Goal, rules: Sequence[ModuleType]) -> list[ModuleType]:
    """Those that should be quicker than the operator as it is, quickest first.

    One that gives no plan from estimates comes last, since what it measures may yet allow one.
    """
    if not rules:
        return []
    tried = {rule: await _seconds(planner, op, goal, rule) for rule in rules}
    plain, known = goal.seconds(op), {rule: seconds for rule, seconds in tried.items() if seconds is not None}
    planner.on_weighing(op, {AS_WRITTEN: plain} | {rule.NAME: seconds for rule, seconds in known.items()})
    quicker = (rule for rule in rules if known.get(rule, 0) < plain * _MOST_SHARE)
    return sorted(quicker, key=lambda rule: known.get(rule, math.inf))


async def _seconds(planner: Planner, op: Op, goal: Goal, rule: ModuleType) -> float | None:
    aside = replace(planner, observers=(), on_weighing=lambda *_: None, seeds=itertools.count(1))
    trial = Trial(partial(with_shortcuts, aside))
    new = await trial.run(rule.rewritten(aside, op, goal))
    if new is None:
        return None
    pieces = new.parts if isinstance(new, Union) and new.is_split else [new]
    return trial.seconds + sum(goal.seconds(prune(piece, op.columns)) for piece in pieces)


def _unsorted(op: Op) -> Op:
    if not any(isinstance(below, Aggregate) and below.sorted_as for below in op.walk()):
        return op
    op = op.with_inputs(*map(_unsorted, op.inputs))
    return replace(op, sorted_as=None) if isinstance(op, Aggregate) else op
