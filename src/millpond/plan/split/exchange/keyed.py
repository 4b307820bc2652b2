"""Splitting by key, in the cheapest way that applies: key ranges, re-scans with a hash filter, or a shuffle."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from millpond.plan.memory import plan_need
from millpond.plan.operators import Aggregate, Join, Op, where
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.sources.base import balanced_ranges
from millpond.plan.split.exchange.clustering import KeyRanges
from millpond.plan.split.exchange.partitioning import (
    BUCKETS_PER_PIECE,
    ByHash,
    Side,
    bucket_count,
    own_buckets,
    prefers_rescan,
)
from millpond.plan.split.exchange.region import Keys, Region, region
from millpond.plan.split.exchange.sampling import KeySample, sample_keys
from millpond.plan.split.goal import Goal
from millpond.plan.split.joins.orientation import oriented
from millpond.plan.split.lanes import piece_count
from millpond.plan.split.needs import Together
from millpond.plan.split.planner import Planner

# Part of a key will do if it has this many values for each piece.
_VALUES_PER_PIECE = 64


async def by_key(
    planner: Planner, op: Op, keys: Sequence[Keys], goal: Goal, alone: Callable[[Op], Awaitable[Op]] | None
) -> list[Op]:
    """`keys` are those of each input.

    `alone` rewrites a piece that holds one hot key into a plan that can be split without a key. It is None for an
    operator to which a hot key costs no more than any other.
    """
    chosen, ranges = choose(planner, op, keys, goal)
    if ranges:
        sides = [Side(cut.op, cut.keys[0], ranges.partitioner) for cut in chosen.cuts()]
        await Together(
            side.shuffle(planner, goal)
            for side, cut in zip(sides, chosen.cuts(), strict=True)
            if not ranges.prunes(cut.op, cut.keys[0]) and not prefers_rescan(cut.op, ranges.partitioner.count, goal)
        )
        shares = zip(*(ranges.shares(cut.op, cut.keys[0]) for cut in chosen.cuts()), strict=True)
        inputs = [
            [side.take(range(n, n + 1), share) for side, share in zip(sides, each, strict=True)]
            for n, each in enumerate(shares)
        ]
        return await planner.divide_all([oriented(chosen.over(each)) for each in inputs], goal.for_piece())
    return await _by_hash(planner, chosen, goal, alone)


def choose(planner: Planner, op: Op, keys: Sequence[Keys], goal: Goal) -> tuple[Region, KeyRanges | None]:
    """The key that splits the most state at once; of equals, one that a large input is clustered on."""
    if goal.forced or goal.is_wary:
        return region(op, keys, math.inf), None
    worth = goal.budget / 4 if goal.parts_for(op) == 1 else 1
    whole = region(op, keys, worth)
    options: list[tuple[float, Region, KeyRanges | None]] = [(whole.state * 1.01, whole, None)]
    for index in range(min(len(keys[0]), 8)):
        part = region(op, [names[index : index + 1] for names in keys], worth)
        count = piece_count(op, part.state, goal)
        cuts = sorted(part.cuts(), key=lambda cut: -shape(cut.op).bytes)
        if shape(cuts[0].op).groups(cuts[0].keys) >= count * _VALUES_PER_PIECE:
            ranges = None if planner.has_collations(*(cut.op for cut in cuts)) else _ranges(cuts, count)
            options.append((part.state * (2 if ranges else 1), part, ranges))
    return max(options, key=lambda option: option[0])[1:]


def _ranges(cuts: list[Region], count: int) -> KeyRanges | None:
    """From the largest clustered input, unless it is small beside the first, whose keys might then lie otherwise."""
    for cut in cuts:
        if shape(cut.op).bytes >= shape(cuts[0].op).bytes / 4:
            ranges = KeyRanges(cut.op, cut.keys[0], count)
            if ranges.prunes(cut.op, cut.keys[0]):
                return ranges
    return None


async def _by_hash(
    planner: Planner, chosen: Region, goal: Goal, alone: Callable[[Op], Awaitable[Op]] | None
) -> list[Op]:
    if pieces := _from_own_buckets(chosen, goal):
        return pieces
    hashes = await _hashes(planner, chosen)
    hot: list[tuple[int, float]] = []
    count = goal.count(chosen.op, chosen.state)
    if sample := await _sample(planner, chosen, hashes, goal):
        chosen = _corrected(chosen, sample)
        if not goal.failures and goal.is_met_by(chosen.op):
            return [chosen.op]
        fair = min(0.5, goal.room(chosen.op) / max(1, chosen.state * goal.scale) / 2)
        hot = [(value, share) for value, share in sample.frequent if share > fair] if alone else []
        cold = 1 - sum(share for _, share in hot)
        measured = goal.count(chosen.op, chosen.state * cold)
        count = 1 if hot and goal.holds(chosen.state * cold, 0.5) else max(measured, count * bool(goal.failures))
    cuts = chosen.cuts()
    # A hot key is split again in any case, and may then profit from the order of the input.
    in_lanes = chosen.op if len(cuts) == 1 and not hot else None
    shuffles = [not prefers_rescan(cut.op, count + len(hot), goal, in_lanes) for cut in cuts]
    need = plan_need(chosen.op)
    if all(shuffles):
        count = max(count, piece_count(chosen.op, chosen.state * (1 - sum(share for _, share in hot)), goal))
    # State that cannot spill fails where it was underestimated, and finer buckets then spare a second shuffle.
    finer = 2 if need.pinned > need.state / 3 and not goal.forced else 1
    plain = bucket_count(count * finer, goal) if any(shuffles) else count
    partitioner = ByHash(plain, next(planner.seeds), tuple(value for value, _ in hot))
    shares = [(1 - sum(share for _, share in hot)) / plain] * plain + [share for _, share in hot]
    sides = [Side(cut.op, key_hash, partitioner, cut.keys) for cut, key_hash in zip(cuts, hashes, strict=True)]
    buckets = [range(n, n + 1) for n in range(plain)]
    if any(shuffles):
        await Together(side.shuffle(planner, goal) for side, is_due in zip(sides, shuffles, strict=True) if is_due)
        inputs = [side.rows for side in sides]
        weights = [sum(each) for each in zip(*(side.weights(shares) for side in sides), strict=True)]
        if not goal.forced:  # now from real sizes
            whole = oriented(chosen.over(inputs))
            state = plan_need(whole).state * sum(weights[:plain]) / max(1, sum(weights))
            count = piece_count(whole, state, goal) if all(shuffles) else goal.count(whole, state)
            if 0 < (each := plain // count) < BUCKETS_PER_PIECE:  # a piece with one bucket more would not fit
                count = math.ceil(plain / each)
            buckets = balanced_ranges(weights[:plain], count)
    pieces = await planner.divide_all(_pieces(chosen, sides, buckets, shares), goal.for_piece())
    for piece in _pieces(chosen, sides, [range(n, n + 1) for n in range(plain, partitioner.count)], shares):
        assert alone
        pieces += await planner.divide(piece if goal.fits(piece) else await alone(piece), goal.for_piece())
    return pieces


def _from_own_buckets(chosen: Region, goal: Goal) -> list[Op]:
    """The buckets of the shuffle that made this piece, if each of them fits."""
    pieces = [oriented(chosen.over(inputs)) for inputs in own_buckets([(cut.op, cut.keys) for cut in chosen.cuts()])]
    return pieces if len(pieces) > 1 and all(map(goal.fits, pieces)) else []


async def _hashes(planner: Planner, chosen: Region) -> list[str]:
    """For each cut, the hash of its keys. DuckDB's plans cast both sides of a comparison to one type."""
    is_collated = planner.has_collations(*(cut.op for cut in chosen.cuts()))

    async def hashed(cut: Region) -> str:
        types = await planner.types(cut.op) if is_collated else {}
        if types and len(chosen.cuts()) == 1:  # a hash follows its argument's collation, as grouping does
            return f"hash({', '.join(types[key].cast(key) for key in cut.keys)})"
        # DuckDB has applied any collation to the key already, and on one side perhaps once more than on the other.
        values = (f"{key} COLLATE C" if key in types and types[key].kind == "VARCHAR" else key for key in cut.keys)
        return f"hash({', '.join(values)})"

    return [await hashed(cut) for cut in chosen.cuts()]


async def _sample(planner: Planner, chosen: Region, hashes: list[str], goal: Goal) -> KeySample | None:
    """Of the input that is held in memory. A join is sampled only once its first split has left a piece too large."""
    cut = chosen.cuts()[-1]
    is_wanted = goal.is_wary or not (goal.forced or isinstance(chosen.op, Join) or goal.fits(chosen.op))
    if not is_wanted or not chosen.is_shallow or not is_cheap(cut.op):
        return None
    return await sample_keys(planner, cut.op, cut.keys, hashes[-1], goal)


def _corrected(chosen: Region, sample: KeySample) -> Region:
    op, cuts = chosen.op, chosen.cuts()
    if isinstance(op, Join) or not sample.rows:
        return chosen
    measured = where(cuts[0].op, "true", sample.rows / max(1, shape(cuts[0].op).rows))
    op = op.with_inputs(measured)
    if isinstance(op, Aggregate) and set(cuts[0].keys) == set(op.keys):
        op = replace(op, rows_per_group=sample.rows / sample.groups)
    return Region(op, (), (Region(measured, cuts[0].keys),))


def _pieces(chosen: Region, sides: list[Side], buckets: list[range], shares: Sequence[float]) -> list[Op]:
    inputs = ([side.take(run, sum(shares[run.start : run.stop])) for side in sides] for run in buckets)
    return [oriented(chosen.over(each)) for each in inputs]
