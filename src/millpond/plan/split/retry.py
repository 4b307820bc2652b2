"""What to try next with a piece that has run out of memory, and when to give up."""

import re
from dataclasses import replace

from millpond.plan.cost import input_bytes
from millpond.plan.memory import needs, plan_need
from millpond.plan.operators import ROW_WISE, Op, Opaque, Scan, Whole
from millpond.plan.positional_join import PositionalJoin
from millpond.plan.recursion import Recursion
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.records import dataclass
from millpond.sizes import size_or_none
from millpond.tasks import Failure

# A piece that failed is taken to need this many budgets, whatever was predicted.
_OVERRUN = 3
# Rows in a batch, in the order tried, once it seems that the rows themselves are what is too large.
_BATCH_ROWS = (32, 1)
# Each failure has split the piece at least fourfold, so this many mean that splitting does not help.
_MOST_FAILURES = 6
# An estimate that is out by more than this does not even say which operator is to blame.
_MOST_CORRECTION = 16
# One allocation of this share of a task's memory, where rows pass one by one and nothing is kept, is for a value.
_LARGE_SHARE = 1 / 8
# Such a value is held where it is made, as Arrow or as a page, and on its way out.
_VALUE_COPIES = 4
# A first attempt may spill this many times what was predicted, or what a split would shuffle, or a task's memory,
# whichever is most. It has then cost more than starting again in another way does.
_SPILL_MARGIN = 3
_REFUSED = re.compile(r"(?:of size|block of|failed to allocate) (\d[\d.]*(?: [KMGT]iB)?)")


@dataclass(frozen=True)
class Culprit:
    operator: str
    reason: str
    predicted: float


def spill_allowance(piece: Op, goal: Goal) -> int | None:
    """The bytes of spill that show a plan to be losing. None where a split would not help, or has been tried."""
    need = plan_need(piece)
    if goal.failures or not need.state or any(isinstance(op, Whole | Opaque) for op in piece.walk()):
        return None
    shuffled = sum(input_bytes(op) for op, own in needs(piece) if own.state > need.state / 4)
    return int(_SPILL_MARGIN * max(need.spillable, shuffled, goal.capacity))


def holds_little(piece: Op, goal: Goal) -> bool:
    """Whether a shuffle of its rows may have a large buffer."""
    need = plan_need(piece)
    return not (goal.failures or need.state) and need.total(goal.threads) < goal.capacity / 4


def escalate(piece: Op, goal: Goal, failure: Failure, *, is_shuffled: bool) -> Goal | Culprit:
    """A stricter goal for the piece, or else the operator to blame."""
    state = plan_need(piece).state
    blocking = [op for op, need in needs(piece) if need.state or isinstance(op, Opaque | Recursion | PositionalJoin)]
    stuck = next((op for op in piece.walk() if isinstance(op, Whole | Opaque)), None)
    failures = goal.failures + 1
    if stuck and goal.failures >= (1 if _stands_alone(piece) else 2):
        operator = stuck.child if isinstance(stuck, Whole) else stuck
        return Culprit(operator.label, stuck.reason, plan_need(piece).total(1))
    if failures >= _MOST_FAILURES or goal.batch_rows == 1 or (not blocking and goal.failures and _is_one_row(piece)):
        largest, need = max(needs(piece), key=lambda pair: pair[1].total(1))
        refused = _refused_bytes(failure)
        is_value = _is_one_row(piece) or (not blocking and refused > goal.capacity * _LARGE_SHARE)
        reason = "a single row or value is too large" if is_value else "smaller pieces and batches did not help"
        return Culprit(largest.label, reason, max(need.total(1), refused * _VALUE_COPIES))
    scale = _OVERRUN * goal.capacity / max(state, 1)
    is_mystery = scale > goal.scale * _MOST_CORRECTION
    batch_rows = goal.batch_rows
    # Short batches are thirty times as slow, so a shuffle first tries with a smaller buffer.
    if not (is_shuffled and holds_little(piece, goal)) and (not blocking or failures > (1 if is_mystery else 2)):
        batch_rows = next(rows for rows in _BATCH_ROWS if batch_rows is None or rows < batch_rows)
    stricter = replace(goal, parts=1, forced=False, reserved=0, depth=0, failures=failures, batch_rows=batch_rows)
    if not blocking:
        return stricter
    if is_mystery:  # split every operator, and learn the real sizes from the shuffles
        return replace(stricter, parts=_OVERRUN + 1, forced=True, scale=goal.scale * 2)
    return replace(stricter, scale=max(scale, goal.scale * 2))


def _refused_bytes(failure: Failure) -> int:
    """The size of the allocation that failed, if the message gives it."""
    found = _REFUSED.search(failure.message)
    return (found and size_or_none(found[1])) or 0


def _stands_alone(piece: Op) -> bool:
    while isinstance(piece, ROW_WISE):
        piece = piece.child
    return isinstance(piece, Whole | Opaque)


def _is_one_row(piece: Op) -> bool:
    return all(shape(scan).rows <= 1 for scan in piece.walk() if isinstance(scan, Scan))
