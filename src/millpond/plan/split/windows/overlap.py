"""Window calls that see only nearby rows, over one huge partition: each range borrows its neighbours' edges.

Before: lag(x) OVER (ORDER BY t). After, for each range of t: the same over the range and the last row before it,
with that borrowed row then dropped.
"""

import math
from collections.abc import Hashable
from dataclasses import replace

from millpond.datatype import FLOAT_DIGITS, DataType
from millpond.plan.expressions import column, fresh, sql
from millpond.plan.functions import is_mergeable
from millpond.plan.memory import own_need
from millpond.plan.operators import (
    NULL_SAFE,
    Aggregate,
    Bound,
    Call,
    Frame,
    Join,
    JoinKey,
    Limit,
    Op,
    Sort,
    SortKey,
    Window,
    call,
    extend,
    select,
    union,
    where,
)
from millpond.plan.prune import prune
from millpond.plan.split.aggregates.partial import TwoPhases
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.plan.split.windows.stretch import PLACES, RANKS, sees_ties, stretches, with_compared_key
from millpond.records import dataclass

# Borrowed rows are held beside the range, so a frame longer than this is no longer "nearby".
_LONGEST_REACH = 1_000_000


@dataclass(frozen=True)
class _Reach:
    """The rows outside its range that a call can see: the nearest before and after, and the partition's first."""

    before: int = 0
    after: int = 0
    first: int = 0
    #: Only rows in which this column is not NULL count.
    counted: str | None = None


def kind(op: Window, function: Call) -> Hashable:
    if reach := _reach(function):
        return "rows", reach.counted, function.function == "fill"
    frame = function.frame
    if frame and frame.unit == "RANGE" and len(op.order) == 1 and function.function not in (*RANKS, *PLACES, "fill"):
        is_bounded = all(b.kind == "current" or (b.offset and not b.offset.columns) for b in (frame.start, frame.end))
        return is_bounded and ("values", frame)
    return None


async def split(planner: Planner, op: Window, goal: Goal) -> list[Op]:
    reaches = [reach for function in op.calls.values() if (reach := _reach(function))]
    return await _by_rows(planner, op, reaches, goal) if reaches else await _by_values(planner, op, goal)


def _reach(function: Call) -> _Reach | None:
    frame, name = function.frame, function.function
    counted = function.args[0].name if function.ignore_nulls else None
    if name in ("lag", "lead"):
        steps = function.args[1].integer if len(function.args) > 1 else 1
        if steps is None or function.order or abs(steps) > _LONGEST_REACH:
            return None
        steps = steps if name == "lag" else -steps
        return _Reach(max(steps, 0), max(-steps, 0), counted=counted)
    if name == "fill":  # at the partition's ends it goes on in the line of the two nearest values
        return None if function.order or not function.args[0].name else _Reach(2, 2, counted=function.args[0].name)
    if not frame or name in (*RANKS, *PLACES) or frame.exclude not in (None, "CURRENT ROW"):
        return None
    start, end = _offset(frame.start, -math.inf), _offset(frame.end, math.inf)
    if start is None or end is None:
        return None
    if frame.unit == "ROWS" and max(abs(start), abs(end)) <= _LONGEST_REACH:
        return _Reach(int(max(-start, 0)), int(max(end, 0)))
    # Among ties, which row is nearest is DuckDB's to choose; so a frame that ends with the peers needs no more.
    if function.order or frame.exclude or (frame.unit != "ROWS" and (frame.start.offset or frame.end.offset)):
        return None
    if counted and (frame.start.offset or frame.end.offset):  # the offset counts the NULLs too, which are not borrowed
        return None
    if name == "last_value" and start == -math.inf and -_LONGEST_REACH <= end <= 0:  # filling forward
        return _Reach(before=1 - int(end), counted=counted)
    place = 1 if name == "first_value" else function.args[1].integer if name == "nth_value" else None
    if not place or not 0 < place <= _LONGEST_REACH:
        return None
    if end == math.inf and 0 <= start <= _LONGEST_REACH:  # filling backward
        return _Reach(after=place + int(start), counted=counted)
    if start == -math.inf and end in (0, math.inf):
        return _Reach(first=place, counted=counted)
    return None


def _offset(bound: Bound, unbounded: float) -> float | None:
    if bound.offset is None:
        return unbounded if bound.kind == "unbounded" else 0
    rows = bound.offset.integer
    return None if rows is None else -rows if bound.kind == "preceding" else rows


async def _by_rows(planner: Planner, op: Window, reaches: list[_Reach], goal: Goal) -> list[Op]:
    fills = any(function.function == "fill" for function in op.calls.values())
    by_peers = {name: function for name, function in op.calls.items() if fills or not sees_ties(function)}
    position, index, borrowed = fresh(), fresh(), fresh()
    parts = [part.with_position(position) for part in await stretches(planner, op, goal, cut_ties=not by_peers)]
    order = (*op.order, SortKey(position))  # a range and its neighbours must agree on which rows are its edge
    backward = tuple(key.reversed() for key in order)
    before, after, first = (max(getattr(reach, side) for reach in reaches) for side in ("before", "after", "first"))
    counts = (counted := reaches[0].counted) and f"{counted} IS NOT NULL"
    if fills and counted:
        types = await planner.types(op.child)
        counts = " AND ".join(_is_finite(name, types[name]) for name in (counted, op.order[0].column))

    def edge(rows: Op, keys: tuple[SortKey, ...], count: int) -> Op:
        return Limit(Sort(rows, keys), count)

    async def edges(keys: tuple[SortKey, ...], count: int) -> Op:
        eligible = (where(part, counts) if counts else part for part in parts)
        return await planner.store_tagged([edge(rows, keys, count) for rows in eligible], index, goal)

    tails = await edges(backward, before) if before else None
    heads = await edges(order, max(after, first)) if after or first else None
    pieces: list[Op] = []
    for n, part in enumerate(parts):
        lent = [edge(where(tails, f"{index} < {n}"), backward, before)] if tails else []
        lent += [edge(where(heads, f"{index} > {n}"), order, after)] if heads and after else []
        lent += [where(edge(heads, order, first), f"{index} <> {n}")] if heads and first else []
        rows = extend(part, {borrowed: sql("false")})
        if lent:
            each = union([select(some, part.columns) for some in lent])
            once = _each_row_once(each, position) if first and len(lent) > 1 else each
            rows = union([rows, extend(once, {borrowed: sql("true")})])
        by_rows = {name: function for name, function in op.calls.items() if name not in by_peers}
        for calls, keys in ((by_rows, order), (by_peers, op.order)):
            rows = Window(rows, (), keys, calls) if calls else rows
        pieces.append(where(rows, f"NOT {borrowed}", 1))
    return pieces


def _is_finite(name: str, data_type: DataType) -> str:
    has_infinities = data_type.kind in (*FLOAT_DIGITS, "DATE") or data_type.is_timestamp
    return f"isfinite({name})" if has_infinities else f"{name} IS NOT NULL"


def _each_row_once(rows: Op, position: str) -> Op:
    number = fresh()
    return select(where(Window(rows, (position,), (), {number: Call("row_number")}), f"{number} = 1"), rows.columns)


def _has_partials(function: Call) -> bool:
    return is_mergeable(function) and function.function not in ("first", "last", "any_value")


async def _by_groups(planner: Planner, op: Window, frame: Frame) -> Op:
    """Rows that tie have the same frame, so where they are too many the window runs over one total for each key."""
    (key,), same = op.order, fresh()
    phases = await TwoPhases.of(
        planner, Aggregate(op.child, (key.column,), {n: replace(c, frame=None) for n, c in op.calls.items()})
    )
    totals = phases.finish(phases.merge_within(replace(phases.partial(op.child), is_partial=False), op.order, frame))
    totals = select(extend(totals, {same: column(key.column)}), [same, *op.calls])
    return prune(Join(op.child, totals, "inner", (JoinKey(key.column, same, NULL_SAFE),)), op.columns)


async def _by_values(planner: Planner, op: Window, goal: Goal) -> list[Op]:
    """For RANGE frames: borrow the rows whose value lies within the reach of any of the range's own."""
    (key,), frame = op.order, next(iter(op.calls.values())).frame
    assert frame
    by_compared = await with_compared_key(planner, op, frame)
    compared, found = by_compared.order[0].column, await stretches(planner, by_compared, goal, cut_ties=False)
    parts = [part.rows for part in found]
    runs = (op.with_inputs(part.rows) for part in found if part.is_tied and part.count > 1)
    is_lumpy = not all(goal.holds(own_need(run).state, 0.5) for run in runs)
    if is_lumpy and not frame.exclude and all(_has_partials(function) for function in op.calls.values()):
        return await planner.divide(await _by_groups(planner, op.with_inputs(union(parts)), frame), goal)
    index, low, high, borrowed = fresh(), fresh(), fresh(), fresh()
    back = frame.start.offset if frame.start.kind == "preceding" else None
    ahead = frame.end.offset if frame.end.kind == "following" else None
    down, up = (ahead, back) if key.descending else (back, ahead)
    lender, floor, ceiling = fresh(), fresh(), fresh()
    # The reach of every row counts, not only that of the least and the greatest. Adding a month or a day does not keep
    # order: a month after both January 29 23:00 and January 30 01:00 is February 28, at those hours.
    lower, upper = fresh(), fresh()
    reach = {
        lower: sql(f"{key.column} - {down.sql}" if down else compared),
        upper: sql(f"{key.column} + {up.sql}" if up else compared),
    }
    extent = {low: call("min", compared), high: call("max", compared)}
    extent |= {floor: call("min", lower), ceiling: call("max", upper)}
    each = [prune(Aggregate(extend(part, reach), (), extent), list(extent)) for part in parts]
    extents = await planner.store_tagged(each, index, goal)
    seen = select(extents, [index, floor, ceiling])
    lenders = select(extend(extents, {lender: sql(index)}), [lender, low, high])
    overlap = sql(f"{index} <> {lender} AND {low} <= {ceiling} AND {high} >= {floor}")
    neighbours = [(n, other) for n in range(len(parts)) for other in (n - 1, n + 1) if 0 <= other < len(parts)]
    overlapping = select(Join(seen, lenders, "inner", residual=(overlap,)), [index, lender])
    pairs = await planner.rows(overlapping, goal, guess=neighbours)
    pieces: list[Op] = []
    for n, part in enumerate(parts):
        rows = [extend(part, {borrowed: sql("false")})]
        inside = sql(f"{compared} BETWEEN {floor} AND {ceiling}")
        for other in (other for borrower, other in pairs if borrower == n):
            lent = Join(parts[other], where(seen, f"{index} = {n}"), "semi", residual=(inside,))
            rows.append(extend(lent, {borrowed: sql("true")}))
        pieces.append(where(replace(op, child=union(rows)), f"NOT {borrowed}", 1))
    return pieces
