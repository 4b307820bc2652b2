"""When a whole query is likely to end. Its later stages are not planned yet, so they are judged by bytes.

A stage that is under way goes on at its own pace. What is left beyond those is the input that no stage has taken up,
and the stored rows that no stage has begun to read; these go at the pace of the query so far.
"""

from collections.abc import Sequence

from millpond.dashboard.stages import StageHistory
from millpond.events import FOR_PLANNER, FOR_SCHEMA


def expected_end(stages: Sequence[StageHistory]) -> float | None:
    """As of its last piece to end. Unknown before the first, and once no work is foreseen."""
    working = [each for each in stages if each.stage.output not in (FOR_PLANNER, FOR_SCHEMA)]
    if not (paced := [each for each in working if each.done]):
        return None
    now = max(each.ended for each in paced)
    moved = sum(each.done * each.stage.reads.piece + each.stored_bytes for each in paced)
    pace = (now - min(each.began for each in working)) / max(1, moved)
    own = max((each.expected_end or now for each in paced if each.is_under_way), default=now) - now
    left = max(0, own) + pace * _later_bytes(working)
    return now + left if left else None


def _later_bytes(stages: Sequence[StageHistory]) -> float:
    read = {number for each in stages for number in each.inputs}
    taken = sum((each.stage.pieces - each.split) * each.stage.reads.piece_input for each in stages)
    unread = max(0, max(each.stage.reads.plan_input for each in stages) - taken)
    unpaced = sum(each.stage.pieces * each.stage.reads.piece for each in stages if each.is_under_way and not each.done)
    stored = sum(
        each.stored_bytes / each.done * (each.stage.pieces - each.split)
        for each in stages
        if each.done and not each.stage.persists and each.stage.id not in read
    )
    return unread + unpaced + stored


def share_done(began: float, now: float, end: float | None) -> float | None:
    """By time. Unknown too once the query is overdue."""
    return (now - began) / (end - began) if end is not None and began <= now < end else None
