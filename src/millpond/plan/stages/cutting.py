"""Cutting one plan into the pieces of a stage, as fits where its rows go."""

import math
from collections.abc import Sequence
from dataclasses import replace

from millpond.plan.operators import Op, Scan
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap, pipeline_scan
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.rules import with_shortcuts
from millpond.plan.sources.banded import Banded
from millpond.plan.sources.stored import Stored
from millpond.plan.split import bands, lanes, python
from millpond.plan.split.goal import MOST_PIECES, Goal, scanned_bytes
from millpond.plan.split.planner import Planner
from millpond.plan.split.run_first import with_unknowns_run
from millpond.plan.split.scans import sliced, with_readable_scans
from millpond.plan.stages.hygiene import is_exposed, with_user_text_apart
from millpond.plan.stages.writing import ShardSink, Sink, Write, bare_scan
from millpond.records import dataclass

# Into how many pieces a large scan is cut, again and again, so that a consumer gets its first rows early.
STREAM_FANOUT = 16
# A persisted piece is about this share of a task's memory, so that it can move to disk in small steps.
_PERSISTED_SHARE = 1 / 8
# A stage is cut into no more pieces than this for the sake of losing little in a crash.
_MOST_RESUMABLE = 64
# A shuffle gets a task for each whole multiple of this many times a task's memory.
_SHUFFLED_MULTIPLE = 8
# On a cluster each thread of a task reads about this much, so that a node that joins finds work waiting.
_CLUSTER_BYTES = 1 << 30


@dataclass(frozen=True)
class StagePiece:
    #: Which of the stage's plans it is a piece of. A frame has one plan for each partition.
    part: int
    write: Write
    goal: Goal
    #: False while it may still have to be split for its goal.
    is_final: bool = True

    @property
    def op(self) -> Op:
        return self.write.child


def uncut(writes: Sequence[Write], goal: Goal) -> list[StagePiece]:
    goal = replace(goal, siblings=len(writes))
    pruned = (write.with_inputs(prune(write.child, write.child.columns)) for write in writes)
    return [StagePiece(part, write, goal, is_final=False) for part, write in enumerate(pruned)]


async def cut(planner: Planner, whole: StagePiece) -> list[StagePiece]:
    write, sink, goal = whole.write, whole.write.sink, whole.goal
    op = await with_user_text_apart(planner, whole.op, goal.for_sql())
    op = await with_unknowns_run(planner, op, goal.for_sql())
    if bands.pays(planner, op, goal.for_sql()) and not _is_at_hand(op, sink):
        op = await bands.stored_in_bands(planner, op, goal.for_sql())
    op = await python.apart(planner, await with_readable_scans(planner, op, goal.for_sql()), goal)
    if planner.calls_python(op):
        pieces = await python.divide(planner, op, goal)
    elif sink.is_single and _is_banded(op):
        pieces = [(op, goal := goal.for_sql())]
    elif write.streams and is_long_scan(op, goal):
        parts = await planner.divide(op, replace(goal.for_sql(), parts=STREAM_FANOUT))
        goal, is_final = replace(goal, parts=1), len(parts) == 1
        return [StagePiece(whole.part, write.with_inputs(part), goal, is_final) for part in parts]
    else:
        pieces = await _in_small_pieces(planner, op, goal := goal.for_sql(), sink)
    # A job that resumes must give its tables the same rows in the same order.
    is_unsteady = sink.fills_table and planner.is_reproducible and not is_cheap(pieces[0][0])
    is_scattered = sink.is_single and len(pieces) > 1
    # Rows that seem too large for a table are measured first.
    is_unmeasured = sink.fills_table and goal.batch_rows and not bare_scan(pieces[0][0])
    if is_scattered or is_unsteady or is_unmeasured or (sink.fills_table and await is_exposed(pieces[0][0])):
        pieces = [(await planner.store_each([piece for piece, _ in pieces], goal), goal.for_sql())]
    return [StagePiece(whole.part, write.with_inputs(prune(piece, op.columns)), its_goal) for piece, its_goal in pieces]


async def _in_small_pieces(planner: Planner, op: Op, goal: Goal, sink: Sink) -> list[tuple[Op, Goal]]:
    op = await with_shortcuts(planner, op, goal)
    wanted = lanes.for_each_lane(op, goal) if isinstance(sink, ShardSink) and pipeline_scan(op) else goal
    is_free = not (goal.forced or goal.is_wary)
    if is_free:
        resumable = min(_MOST_RESUMABLE, int(scanned_bytes(op) // planner.piece_bytes))
        wanted = replace(wanted, parts=max(wanted.parts, resumable, _for_short_indexes(op, wanted, sink)))
    if planner.is_cluster and not (goal.forced or goal.failures):
        rounds = int(scanned_bytes(op) // (_CLUSTER_BYTES * goal.threads * goal.parts))
        wanted = replace(wanted, parts=max(wanted.parts, min(MOST_PIECES, goal.parts * rounds)))
    pieces = await planner.divide(op, wanted)
    if is_free and isinstance(sink, ShardSink) and sink.persists and pipeline_scan(op):
        count = min(MOST_PIECES, math.ceil(shape(op).bytes / (goal.capacity * _PERSISTED_SHARE)))
        pieces = sliced(op, count) if count > len(pieces) else pieces
    return lanes.placed(pieces, goal)


def _for_short_indexes(op: Op, goal: Goal, sink: Sink) -> int:
    """A task holds the index of its shard, which has an entry for each block of each bucket."""
    if not isinstance(sink, ShardSink) or sink.output.buckets == 1 or pipeline_scan(op) is None:
        return 1
    rounds = math.ceil(shape(op).bytes // (goal.capacity * _SHUFFLED_MULTIPLE) / goal.parts)
    return min(MOST_PIECES, rounds * goal.parts)


def _is_banded(op: Op) -> bool:
    return isinstance(op, Scan) and isinstance(op.source, Banded)


def _is_at_hand(op: Op, sink: Sink) -> bool:
    """Whether storing these rows in bands would bring them no nearer to their sink."""
    is_stored = (scan := pipeline_scan(op)) is not None and isinstance(scan.source, Stored | Banded)
    return _is_banded(op) or (is_stored and isinstance(sink, ShardSink))


def is_long_scan(op: Op, goal: Goal) -> bool:
    return not goal.forced and pipeline_scan(op) is not None and replace(goal, parts=3).parts_for(op) > 2
