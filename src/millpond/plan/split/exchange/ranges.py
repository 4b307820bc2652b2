"""Cutting inputs into ranges of a sort order, at bounds taken from a sample."""

from collections import Counter
from collections.abc import Sequence

from millpond.plan.expressions import column, fresh, sql
from millpond.plan.operators import Aggregate, Call, Op, Project, Scan, SortKey, sort_key, union
from millpond.plan.shapes import shape
from millpond.plan.sources.base import balanced_ranges
from millpond.plan.split.exchange.leading_key import by_leading_key
from millpond.plan.split.exchange.partitioning import ByRange, Side, bucket_count, prefers_rescan
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import Together
from millpond.plan.split.planner import Planner, over_samples
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import literal

_BLOCKS = 48
# The bounds travel to the client and back in the text of every task.
_BOUND_BYTES = MiB


@dataclass(frozen=True)
class RangePiece:
    inputs: tuple[Op, ...]
    #: Whether all of its rows have the same key.
    is_tied: bool


async def by_range(
    planner: Planner, inputs: Sequence[tuple[Op, Sequence[SortKey]]], count: int, goal: Goal, *, shuffle: bool = False
) -> list[RangePiece]:
    """About `count` ranges, in order; equal keys share a range. With `shuffle`, every piece's inputs are scans."""
    settled = await Together(planner.settled(op, goal) for op, _ in inputs)
    inputs = [(op, keys) for op, (_, keys) in zip(settled, inputs, strict=True)]
    shuffle = shuffle or not all(prefers_rescan(op, count, goal) for op, _ in inputs)
    buckets = max(3, bucket_count(count, goal) if shuffle else count)
    if shuffle and (pieces := await _by_first_keys(planner, inputs, buckets, count, goal)):
        return pieces
    points = await sampled_bounds(planner, inputs, buckets, goal)
    if not points:  # a filter let nothing of the sample through
        inputs = [(await planner.stored(op, goal), keys) for op, keys in inputs]
        points = await sampled_bounds(planner, inputs, max(3, count), goal)
        if not points:
            return [RangePiece(tuple(op for op, _ in inputs), is_tied=False)]
    # A value that fills more than one quantile gets a bucket to itself, which ends at the next value that could be.
    ties = {point for point, times in Counter(points).items() if times > 1 and point != (1 << 63) - 1}
    bounds = sorted({*points, *(tie + 1 if isinstance(tie, int) else tie + b"\0" for tie in ties)})
    tied = {bounds.index(tie) + 1 for tie in ties}
    shares = [(1 if n == 0 else points.count(bounds[n - 1])) / (len(points) + 1) for n in range(len(bounds) + 1)]
    texts = tuple(map(bound_literal, bounds))
    partitioner = ByRange(texts, in_steps=isinstance(bounds[0], bytes))
    sides = [Side(op, sort_key(keys).sql, partitioner) for op, keys in inputs]
    if shuffle:
        await Together(side.shuffle(planner, goal) for side in sides)
    weights = [sum(each) for each in zip(*(side.weights(shares) for side in sides), strict=True)]
    pieces = []
    for run in balanced_ranges(weights, count) if shuffle else [range(n, n + 1) for n in range(len(weights))]:
        filled = [bucket for bucket in run if weights[bucket] or not shuffle]
        taken = tuple(side.take(run, sum(shares[run.start : run.stop])) for side in sides)
        pieces.append(RangePiece(taken, len(filled) == 1 and filled[0] in tied))
    return pieces


async def _by_first_keys(
    planner: Planner, inputs: Sequence[tuple[Op, Sequence[SortKey]]], buckets: int, count: int, goal: Goal
) -> list[RangePiece]:
    found = await by_leading_key(planner, [(op, keys[0]) for op, keys in inputs], buckets, count, goal)
    if found is None:
        return []
    partitioner, values = found
    sides = [Side(op, value, partitioner) for (op, _), value in zip(inputs, values, strict=True)]
    await Together(side.shuffle(planner, goal) for side in sides)
    runs = balanced_ranges([sum(each) for each in zip(*(side.weights(()) for side in sides), strict=True)], count)
    return [RangePiece(tuple(side.take(run, 1) for side in sides), is_tied=False) for run in runs]


def scans(pieces: Sequence[RangePiece]) -> list[Scan]:
    """The only input of each shuffled piece."""
    return [scan for piece in pieces for scan in piece.inputs if isinstance(scan, Scan)]


def bound_literal(bound: int | bytes) -> str:
    return literal(bound) if isinstance(bound, bytes) else f"'{bound}'::BIGINT"


async def sampled_bounds(
    planner: Planner, inputs: Sequence[tuple[Op, Sequence[SortKey]]], count: int, goal: Goal
) -> list[int | bytes]:
    """The sort keys that cut a sample of cheap inputs into about `count` equal parts."""
    key, parts = fresh(), []
    width = max(shape(op).width({k.column for k in keys}) for op, keys in inputs)
    count = max(3, min(count, int(_BOUND_BYTES / width)))
    for op, keys in inputs:
        rows = goal.sample_rows(_BLOCKS, width)
        blocks, _ = over_samples(op, list(dict.fromkeys(k.column for k in keys)), _BLOCKS, rows)
        parts += [Project(block, {key: sort_key(keys)}) for block in blocks]
    fractions = sql(str([n / count for n in range(1, count)]) + "::DOUBLE[]")
    summary = Aggregate(union(parts), (), {fresh(): Call("quantile_disc", (column(key), fractions))})
    are_bytes = (await planner.types(parts[0]))[key].kind == "BLOB"
    unlike = [n.to_bytes(4) if are_bytes else n for n in range(1, count)]
    ((points,),) = await planner.rows(summary, goal.for_sample(), guess=[(unlike,)])
    return list(points or ())
