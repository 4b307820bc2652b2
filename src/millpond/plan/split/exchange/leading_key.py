"""Ranges of an order from its first key alone, where a sample shows that this key tells the rows apart well enough.

A sort key of several columns takes longer to build and to look up than the rows take to sort.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Sequence

from millpond.datatype import DataType
from millpond.plan.expressions import column, fresh, sql
from millpond.plan.operators import Aggregate, Call, Op, Project, SortKey, call, extend, union
from millpond.plan.shapes import shape
from millpond.plan.split.exchange.partitioning import ByRange, Partitioner
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner, over_samples
from millpond.records import dataclass
from millpond.sqltext import literal

#: With fewer, what is saved would not pay for a sample that may be in vain.
FEWEST_ROWS = 1_000_000
_BLOCKS = 24
_CELLS_A_BUCKET, _MOST_CELLS = 64, 1 << 14
_LONGEST_BOUND = 64
# The blocks of a sample that together span less of the values than this show an input that is in order.
_SPOT_SHARE = 1 / 2


@dataclass(frozen=True)
class _ByGrid(Partitioner):
    """For a column of DOUBLEs: cells of equal width between two values, and a table that has the bucket of each."""

    low: float
    scale: float
    table: tuple[int, ...]

    @property
    def count(self) -> int:
        return self.table[-1] + 1

    def bucket(self, key: str) -> str:
        cell = (
            f"greatest(least(({key} - '{self.low!r}'::DOUBLE) * '{self.scale!r}'::DOUBLE, {len(self.table) - 2}), -1)"
        )
        return f"('{list(self.table)}'::INTEGER[])[({cell})::BIGINT + 2]"


@dataclass(frozen=True)
class ByLeadingKey(Partitioner):
    rising: Partitioner
    descending: bool
    nulls_first: bool

    @property
    def count(self) -> int:
        return self.rising.count

    def bucket(self, key: str) -> str:
        return self._directed(key, self.rising.bucket(key))

    def routed(self, rows: Op, key: str, name: str) -> Op:
        rows = self.rising.routed(rows, key, found := fresh())
        return extend(rows, {name: sql(f"({self._directed(key, found)})::USMALLINT", "hash")})

    def _directed(self, key: str, bucket: str) -> str:
        last = self.count - 1
        bucket = f"{last} - {bucket}" if self.descending else bucket
        return f"CASE WHEN {key} IS NULL THEN {0 if self.nulls_first else last} ELSE {bucket} END"


async def by_leading_key(
    planner: Planner, inputs: Sequence[tuple[Op, SortKey]], buckets: int, pieces: int, goal: Goal
) -> tuple[ByLeadingKey, list[str]] | None:
    """For cheap inputs: about `buckets` ranges, and for each input the SQL of the value that they go by."""
    ops = [op for op, _ in inputs]
    if goal.failures or sum(shape(op).rows for op in ops) < FEWEST_ROWS or planner.has_collations(*ops):
        return None
    if any(shape(op).columns[key.column].distinct < pieces * 2 for op, key in inputs):
        return None
    kind, *others = [(await planner.types(op))[key.column] for op, key in inputs]
    values = [value for _, key in inputs if (value := _position(key.column, kind))]
    if not values or any(other != kind for other in others):
        return None
    blocks = _blocks(inputs, values, goal, is_text=kind.kind == "VARCHAR")
    points = await _quantiles(planner, blocks, buckets, goal, is_text=kind.kind == "VARCHAR")
    # A bucket that has this many shares of the rows is still only a part of a piece.
    most = max(1, buckets // pieces - 1)
    if not points or max(Counter(points).values()) > most:
        return None
    if kind.kind == "VARCHAR":
        rising: Partitioner = ByRange(tuple(literal(str(point)) for point in dict.fromkeys(points)), in_steps=True)
    else:
        numbers = list(map(float, points))
        if len(inputs) == 1 and _is_clumped(numbers):
            numbers = await _between_blocks(planner, blocks, buckets, goal) or numbers
        if not all(abs(number) < _most_size(kind) for number in numbers):
            return None
        bounds = tuple(f"'{number!r}'::DOUBLE" for number in dict.fromkeys(numbers))
        rising = _grid(numbers, most) or ByRange(bounds, in_steps=True)
    return ByLeadingKey(rising, inputs[0][1].descending, inputs[0][1].nulls_first), values


def _most_size(kind: DataType) -> float:
    """Larger decimals and 128-bit integers become a DOUBLE in two steps, in which two of them might change places."""
    return float(2**52 / 10**kind.scale) if kind.kind in ("DECIMAL", "HUGEINT", "UHUGEINT") else 1e300


def _position(name: str, kind: DataType) -> str | None:
    """A string or a DOUBLE that never falls as the key rises."""
    if kind.kind == "VARCHAR":
        return name
    if kind.digits or kind.kind in ("FLOAT", "DOUBLE"):
        return f"{name}::DOUBLE"
    if kind.kind not in ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"):
        return None
    finite = f"epoch({name})" if kind.kind == "DATE" else f"epoch_us({name})::DOUBLE"
    infinite = f"CASE WHEN {name} > '1970-01-01' THEN 'inf'::DOUBLE WHEN {name} IS NOT NULL THEN '-inf'::DOUBLE END"
    return f"coalesce({finite}, {infinite})"


def _blocks(inputs: Sequence[tuple[Op, SortKey]], values: Sequence[str], goal: Goal, *, is_text: bool) -> list[Op]:
    """A sample of the values, as runs of rows with one column."""
    name, parts = fresh(), list[Op]()
    for (op, key), value in zip(inputs, values, strict=True):
        rows = goal.sample_rows(_BLOCKS, shape(op).width([key.column]))
        short = sql(f"left({value}, {_LONGEST_BOUND})") if is_text else sql(value, "hash")
        parts += [Project(block, {name: short}) for block in over_samples(op, [key.column], _BLOCKS, rows)[0]]
    return parts


async def _quantiles(
    planner: Planner, parts: Sequence[Op], buckets: int, goal: Goal, *, is_text: bool
) -> list[float | str]:
    """The values that cut a sample into equal parts. None, if a part's worth of it is NULL."""
    (name,) = parts[0].columns
    fractions = sql(f"'{[n / buckets for n in range(1, buckets)]}'::DOUBLE[]")
    calls = Call("quantile_disc", (column(name), fractions)), call("count", name), call("count_star")
    summary = Aggregate(union(parts), (), {fresh(): each for each in calls})
    unlike = [f"{n:05}" if is_text else float(n) for n in range(1, buckets)]
    ((points, known, total),) = await planner.rows(summary, goal.for_sample(), guess=[(unlike, 1, 1)])
    return list(points or ()) if (total - known) * buckets <= total else []


def _is_clumped(points: Sequence[float]) -> bool:
    """Whether a third of the gaps between them are under a quarter of the mean."""
    gaps = sorted(high - low for low, high in itertools.pairwise(points))
    return bool(gaps) and gaps[len(gaps) // 3] * 4 * len(gaps) < sum(gaps)


async def _between_blocks(planner: Planner, blocks: Sequence[Op], buckets: int, goal: Goal) -> list[float]:
    """Points spread over the gaps of a sample, if the input is so nearly in order that each block saw only one spot.

    Its quantiles would all lie inside the blocks, and the rows between two blocks would share a bucket.
    """
    (name,) = blocks[0].columns
    calls = {fresh(): call(function, name) for function in ("min", "max")}
    found = await planner.rows(union([Aggregate(block, (), calls) for block in blocks]), goal.for_sample(), guess=[])
    spans = sorted((low, high) for low, high in found if low is not None)
    whole = spans[-1][0] - spans[0][0] if len(spans) > 2 else 0
    if not sum(high - low for low, high in spans) < whole * _SPOT_SHARE < math.inf:
        return []
    step = whole / (len(spans) - 1)
    knots = [spans[0][0] - step, *(low for low, _ in spans), spans[-1][0] + step]
    places = (divmod(n * (len(knots) - 1), buckets) for n in range(1, buckets))
    return sorted(knots[at] + (knots[at + 1] - knots[at]) * rest / buckets for at, rest in places)


def _grid(points: list[float], most: int) -> _ByGrid | None:
    """None if the points crowd into a few of its cells."""
    count = min(_MOST_CELLS, _CELLS_A_BUCKET * len(points))
    if (span := points[-1] - points[0]) > 1e-300:
        cells = [round((point - points[0]) * count / span) for point in points]
        if max(Counter(cells).values()) <= most:
            starts = sorted(set(cells))
            return _ByGrid(points[0], count / span, tuple(bisect.bisect(starts, n) for n in range(-1, count + 1)))
    return None
