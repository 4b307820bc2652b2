"""Stages as their observers see them."""

from collections.abc import Sequence
from dataclasses import replace

from millpond.events import FITS, Reads, Stage
from millpond.plan.memory import needs, plan_need
from millpond.plan.operators import ROW_WISE, Apply, Op, Opaque, Scan, Union, Whole
from millpond.plan.recursion import Recursion
from millpond.plan.shapes import shape
from millpond.plan.sources.stored import Stored
from millpond.plan.split import python
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.plan.stages.writing import Write
from millpond.sizes import MiB, format_size

_CUT = "it has one piece for each piece of its input"


def describe_stage(stage: Stage, planner: Planner, write: Write, goal: Goal) -> Stage:
    """The stage with what one of its pieces says about it."""
    top = piece = write.child
    while isinstance(top, (*ROW_WISE, Whole, Union)):
        top = top.inputs[0]
    label, predicted = top.label, plan_need(piece).total(goal.threads) * goal.scale
    state, holder = max((need.state, op.label) for op, need in needs(piece))
    if names := planner.python_calls(piece):
        label, predicted = f"Python ({', '.join(names)})", min(goal.capacity, predicted + python.EXPECTED_BYTES)
    if goal.failures or goal.most_rows or any(isinstance(below, Opaque | Recursion) for below in piece.walk()):
        predicted = max(predicted, goal.capacity)
    if goal.lanes > 1:
        predicted = min(predicted, goal.capacity)
    if goal.lanes > 1 and names:
        stage = replace(stage, reason=f"its Python runs in {goal.lanes} executors on each worker")
    stage = replace(stage, label=label, predicted_bytes=int(predicted), unsplit=unsplit(piece))
    reason = _settled_reason(stage, piece, goal, calls_python=bool(names))
    reads = Reads(stage.reads.plan_input, input_bytes(piece), sum(shape(scan).bytes for scan in _scans(piece)))
    holder = holder if state >= MiB and not names else ""
    return replace(stage, reason=reason, holder=holder, reads=reads, predicted_seconds=write.seconds(goal))


def input_bytes(op: Op) -> float:
    return sum(shape(scan).bytes for scan in _scans(op) if not isinstance(scan.source, Stored))


def _scans(op: Op) -> set[Scan]:
    return {below for below in op.walk() if isinstance(below, Scan)}


def _settled_reason(stage: Stage, piece: Op, goal: Goal, *, calls_python: bool) -> str:
    """The first reason is given before the plan is cut, and so before the number of pieces is known."""
    state, has = plan_need(piece).state * goal.scale, f"a task has {format_size(goal.capacity)}"
    if stage.reason not in (FITS, _CUT):
        is_rest = stage.pieces == 1 and stage.reason.startswith("in one piece") and not stage.unsplit
        return f"it finishes what earlier stages did in parts, since {stage.reason}" if is_rest else stage.reason
    if stage.pieces == 1:
        return f"{has}, and spilling the rest costs less than splitting" if state > goal.capacity else FITS
    if state * stage.pieces > goal.capacity:
        return f"in one piece it would need about {format_size(state * stage.pieces)}, and {has}"
    if calls_python:
        return "a function's input is cut into pieces that are cheap to repeat"
    if stage.reason == FITS and stage.persists:
        return "persisted rows are kept in small pieces, which can move to disk one at a time"
    return "its input is read in parts" if stage.reason == FITS else _CUT


def unsplit(op: Op) -> tuple[tuple[str, str], ...]:
    marked = (below for below in op.walk() if isinstance(below, Whole | Opaque))
    calls = ((below.label, below.unsplit) for below in op.walk() if isinstance(below, Apply) and below.unsplit)
    return (*(((o.child if isinstance(o, Whole) else o).label, o.reason) for o in marked), *calls)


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
        return _CUT
    if not goal.fits(ops[0]):
        whole = format_size(plan_need(ops[0]).total(goal.threads) * goal.scale)
        return f"in one piece it would need about {whole}, and a task has {format_size(goal.capacity)}"
    return "it is shared out among the workers" if goal.parts_for(ops[0]) > 1 else FITS
