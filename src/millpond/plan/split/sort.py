"""Sorts and limits."""

from dataclasses import replace

from millpond.plan.memory import own_need
from millpond.plan.operators import Limit, Op, Sort
from millpond.plan.repeatable import pipeline_scan
from millpond.plan.split.exchange.input_order import in_input_order
from millpond.plan.split.exchange.partitioning import prefers_rescan
from millpond.plan.split.exchange.ranges import by_range
from millpond.plan.split.goal import Goal
from millpond.plan.split.lanes import piece_count
from millpond.plan.split.late_columns import narrowest, replaced
from millpond.plan.split.planner import Planner, stored_source


async def split_sort(planner: Planner, op: Sort, goal: Goal) -> list[Op]:
    """Sort each range by itself. One in which all rows tie needs no sorting, however large it is."""
    if (narrow := narrowest(op.child, [key.column for key in op.keys])) is not op.child:
        return await planner.divide(replaced(op.child, narrow, op.with_inputs(narrow)), goal)
    if not goal.forced and pipeline_scan(op.child) is None:
        op = op.with_inputs(await planner.store(op.child, goal))
        if goal.is_met_by(op):
            return [op]
    state = own_need(op).state
    if clustered := await in_input_order(planner, op.child, op.keys, piece_count(op, state, goal), goal):
        return await planner.divide_all([op.with_inputs(rows) for rows, _ in clustered], goal.for_piece())
    count = goal.count(op, state)
    shuffle = not prefers_rescan(op.child, count, goal, op)
    count = piece_count(op, state, goal) if shuffle else count
    ranges = await by_range(planner, [(op.child, op.keys)], count, goal, shuffle=shuffle)
    pieces = [piece.inputs[0] if piece.is_tied else op.with_inputs(*piece.inputs) for piece in ranges]
    return await planner.divide_all(pieces, goal.for_piece())


async def split_limit(planner: Planner, op: Limit, goal: Goal) -> list[Op]:
    """No piece need give more rows than the limit and offset together."""
    most = None if op.count is None else op.count + op.offset
    state = own_need(op).state
    if isinstance(op.child, Sort) and most is not None and goal.holds(state, 0.25):
        pieces = await planner.divide(op.child.child, goal.alone().beside(state))
        if len(pieces) == 1 and not goal.reserved:
            return [op.with_inputs(op.child.with_inputs(*pieces))]
        best = await planner.store_each([Limit(op.child.with_inputs(piece), most) for piece in pieces], goal)
        return [op.with_inputs(op.child.with_inputs(best))]
    if not goal.forced and not goal.failures and pipeline_scan(op.child) and goal.fits(op):
        return [op]  # it stops reading early, which separate tasks would not
    pieces = await planner.divide(op.child, goal.alone())
    is_cut_short = most is not None and not isinstance(op.child, Sort)
    stored = await planner.store_each([Limit(piece, most) for piece in pieces] if is_cut_short else pieces, goal)
    source = stored_source(stored)
    kept = source.sliced(range(op.offset, source.rows if most is None else most))
    return await planner.divide(replace(stored, source=kept), goal)
