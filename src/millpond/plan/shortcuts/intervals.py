"""Seeing two inequalities of a join as an interval in each row, and measuring how long those are."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from millpond.datatype import FLOAT_DIGITS, SHORT_INTEGERS, DataType
from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.operators import Aggregate, Join, Op, Project, call, extend, where
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.records import dataclass

# Infinities and NaN lie here, so that arithmetic on positions stays finite.
_FAR = "1e280::DOUBLE"
_MOST_PLACES = 6
_EPOCH = "'1970-01-01'"

#: Where a row's interval starts and ends. Rows match only if each starts no later than the other ends.
Ends = tuple[Expression, Expression]


def overlap(op: Join) -> tuple[Ends, Ends] | None:
    """The intervals of each side. Of several pairs of inequalities, one that is about the same column."""
    left, right = set(op.left.columns), set(op.right.columns)
    found = [(low, high) for term in op.residual for low, high in _inequalities(term) if low.columns and high.columns]
    starts = [(low, high) for low, high in found if low.columns <= left and high.columns <= right]
    ends = [(low, high) for low, high in found if low.columns <= right and high.columns <= left]
    pairs = [((start[0], end[1]), (end[0], start[1])) for start, end in itertools.product(starts, ends)]
    return max(pairs, key=lambda pair: any(start.columns & end.columns for start, end in pair), default=None)


def _inequalities(term: Expression) -> Iterator[tuple[Expression, Expression]]:
    """Pairs of which the first is at most the second."""
    match term.op, term.args:
        case (("<" | "<="), (low, high)) | ((">" | ">="), (high, low)):
            yield low, high
        case "between", (value, low, high):
            yield from ((low, value), (value, high))


def position(value: str, data_type: DataType) -> str | None:
    """A DOUBLE that never falls as the value rises. Values may share one, since the join still compares them."""
    beyond = f"CASE WHEN {value} > {{0}} THEN {_FAR} WHEN {value} < {{0}} THEN -{_FAR} END"
    if data_type.kind in SHORT_INTEGERS or (
        data_type.kind == "DECIMAL" and data_type.precision <= FLOAT_DIGITS["DOUBLE"]
    ):
        return f"{value}::DOUBLE"
    if data_type.kind in FLOAT_DIGITS:
        return f"CASE WHEN {value} > {_FAR} THEN {_FAR} WHEN {value} < -{_FAR} THEN -{_FAR} ELSE {value} END"
    if data_type.digits:  # DuckDB casts long numbers to DOUBLE in two parts, which may round out of order
        short = DataType.decimal(FLOAT_DIGITS["DOUBLE"], min(data_type.scale, _MOST_PLACES))
        return (
            f"coalesce(TRY_CAST({value} AS {short})::DOUBLE, TRY_CAST({value} AS BIGINT)::DOUBLE, {beyond.format(0)})"
        )
    if data_type.kind == "TIME":
        return f"epoch({value})"
    if data_type.kind == "DATE" or data_type.is_timestamp:
        instant = f"{value}::TIMESTAMPTZ" if data_type.kind == "TIMESTAMPTZ_NS" else value  # which has no epoch_us
        seconds = f"epoch({value})" if data_type.kind == "DATE" else f"epoch_us({instant})::DOUBLE / 1e6::DOUBLE"
        return f"coalesce({seconds}, {beyond.format(data_type.cast(_EPOCH))})"
    return None


@dataclass(frozen=True)
class Bin:
    """Intervals whose lengths lie within a factor of two. Those that end before they start are one bin."""

    rows: float
    mean: float
    longest: float
    first_start: float = math.inf
    last_start: float = -math.inf


@dataclass(frozen=True)
class Intervals:
    #: With the positions of the two ends as further columns.
    op: Op
    start: str
    end: str
    #: The longest first.
    bins: tuple[Bin, ...] = ()

    @property
    def is_points(self) -> bool:
        return self.start == self.end

    @property
    def rows(self) -> float:
        return sum(each.rows for each in self.bins)

    @property
    def longest(self) -> float:
        return max(0.0, self.bins[0].longest)

    @property
    def mean(self) -> float:
        return sum(max(0, each.mean) * each.rows / self.rows for each in self.bins)

    @property
    def median(self) -> float:
        passed = itertools.accumulate(each.rows for each in self.bins)
        return next(each.mean for each, rows in zip(self.bins, passed, strict=True) if 2 * rows >= self.rows)

    def parted(self, count: int) -> tuple["Intervals", "Intervals"]:
        """The rows of the first `count` bins, and the others."""
        if count == len(self.bins):
            return self, replace(self, bins=())
        is_long = f"{self.end} - {self.start} > {double(self.bins[count].longest)}"
        long, short = replace(self, bins=self.bins[:count]), replace(self, bins=self.bins[count:])
        return (
            replace(long, op=where(self.op, is_long, long.rows / self.rows)),
            replace(short, op=where(self.op, f"NOT ({is_long})", short.rows / self.rows)),
        )


def double(value: float) -> str:
    return f"'{value!r}'::DOUBLE"


async def placed(planner: Planner, op: Join) -> list[Intervals]:
    """The intervals of both sides, or of neither if their ends are not numbers or times."""
    sides = [await _placed(planner, *side) for side in zip(op.inputs, overlap(op) or (), strict=True)]
    return [side for side in sides if side and all(sides)]


async def _placed(planner: Planner, op: Op, ends: Ends) -> Intervals | None:
    values = {fresh(): end for end in ends[: 1 if ends[0].sql == ends[1].sql else 2]}
    types = await planner.types(op := extend(op, values))
    positions = [position(name, types[name]) for name in values]
    items = {fresh(): sql(each, "hash") for each in positions if each}
    names = list(items)
    return Intervals(extend(op, items), names[0], names[-1]) if all(positions) else None


async def measured(planner: Planner, side: Intervals, goal: Goal) -> tuple[Bin, ...]:
    """Rows with a NULL end match nothing, and are in no bin. Points need no pass."""
    if side.is_points:
        return (Bin(max(1, shape(side.op).rows), 0, 0),)
    length, start, power = fresh(), fresh(), fresh()
    lengths = Project(side.op, {length: sql(f"{side.end} - {side.start}"), start: sql(side.start)})
    powers = sql(f"CASE WHEN {length} > 0 THEN ceil(log2({length})) WHEN {length} = 0 THEN -2000 ELSE -3000 END")
    rows = extend(where(lengths, f"{length} IS NOT NULL", 1), {power: powers})
    figures = [call("count_star"), call("avg", length), call("max", length), call("min", start), call("max", start)]
    calls = {fresh(): figure for figure in figures}
    bins = prune(Aggregate(rows, (power,), calls, rows_per_group=max(1, shape(rows).rows / 64)), list(calls))
    guess = [(count := max(1, shape(rows).rows), 1.0, 1.0, 0.0, count)]
    found = await planner.rows(bins, goal.for_question(), guess=guess)
    return tuple(sorted(itertools.starmap(Bin, found), key=lambda each: -each.longest))
