"""Stages as their observers see them."""

from collections.abc import Sequence
from dataclasses import replace

from millpond.events import Stage
from millpond.plan.memory import plan_need
from millpond.plan.operators import ROW_WISE, Op, Opaque, Union, Whole
from millpond.plan.split import python
from millpond.plan.split.context import Context
from millpond.plan.split.goal import Goal
from millpond.sizes import format_size


def describe_stage(stage: Stage, context: Context, piece: Op, goal: Goal) -> Stage:
    """The stage with what one of its pieces says about it."""
    top = piece
    while isinstance(top, (*ROW_WISE, Whole, Union)):
        top = top.inputs[0]
    label, predicted = top.label, plan_need(piece).total(goal.threads) * goal.scale
    if names := context.python_calls(piece):
        label, predicted = f"Python ({', '.join(names)})", min(goal.capacity, predicted + python.EXPECTED_BYTES)
    if goal.failures or goal.most_rows or any(isinstance(below, Opaque) for below in piece.walk()):
        predicted = max(predicted, goal.capacity)
    if goal.lanes > 1:
        predicted = min(predicted, goal.capacity)
        stage = replace(stage, reason=f"its Python runs in {goal.lanes} executors on each worker")
    return replace(stage, label=label, predicted_bytes=int(predicted), unsplit=unsplit(piece))


def unsplit(op: Op) -> tuple[tuple[str, str], ...]:
    marked = (below for below in op.walk() if isinstance(below, Whole | Opaque))
    return tuple(((o.child if isinstance(o, Whole) else o).label, o.reason) for o in marked)


def reason_for(ops: Sequence[Op], goal: Goal) -> str:
    """Why a stage is cut as it is."""
    if goal.most_rows:
        return f"an executor had memory for only about {goal.most_rows:,} rows"
    if goal.failures:
        return "an attempt ran out of memory"
    if goal.forced:
        return f"{goal.parts} pieces were forced"
    if len(ops) > 1:
        return f"the frame has {len(ops)} partitions"
    if isinstance(ops[0], Union) and ops[0].is_split:
        return "it has one piece for each piece of its input"
    if not goal.fits(ops[0]):
        whole = format_size(plan_need(ops[0]).total(goal.threads) * goal.scale)
        return f"in one piece it would need about {whole}, and a task has {format_size(goal.capacity)}"
    return "it is shared out among the workers" if goal.parts_for(ops[0]) > 1 else "it fits in a task"
