"""Quantiles of a few large groups in one pass: keep only the values near each answer, and merely count the rest.

A sample gives each group a band around each wanted fraction. Rows are counted by value inside a band, and by zone
between bands. A running total then says exactly where each rank lies; should that be outside a band, they are widened.
"""

import math
from dataclasses import replace
from functools import reduce

from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.functions import QUANTILES
from millpond.plan.memory import own_need
from millpond.plan.operators import (
    Aggregate,
    Bound,
    Call,
    Frame,
    Join,
    JoinKey,
    Op,
    Project,
    Scan,
    SortKey,
    Unnest,
    Window,
    call,
    extend,
    join_by_name,
    one_row,
    union,
    where,
)
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.aggregates.quantile_ranks import Ranks, can_narrow
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner, over_samples

NAME = "only values near each quantile kept"
# Each answer of each group is a column of the query that finds them, and each mark a test of every row.
_MOST_ANSWERS, _MOST_MARKS, _BLOCKS = 512, 9, 48
# Added to four standard errors on each side: a little for a fair sample, and then enough for input in value order.
_MARGINS = (0.002, 1.5 / _BLOCKS)
_SO_FAR = Frame("ROWS", Bound("unbounded"), Bound("current"))


def applies(op: Op, goal: Goal) -> bool:
    """An aggregate whose groups have been measured is already the outcome of a plan."""
    if not isinstance(op, Aggregate) or op.sets is not None or op.rows_per_group or op.sorted_as is not None:
        return False
    is_few = shape(op).rows <= _MOST_ANSWERS
    return is_few and any(map(_value, op.calls.values())) and not goal.holds(own_need(op).state)


async def rewritten(planner: Planner, op: Aggregate, goal: Goal) -> Op | None:
    types = await planner.types(op.child)
    kinds: dict[tuple[str, str | None] | None, dict[str, Call]] = {}
    for name, each in op.calls.items():
        value = _value(each)
        kind = (value, each.filter) if value and can_narrow(each.function, types[value]) else None
        kinds.setdefault(kind, {})[name] = each
    if not any(kinds) or planner.has_collations(op):
        return None
    rows, parts = await planner.settled(op.child, goal), []
    for kind, calls in kinds.items():
        part = replace(op, child=rows, calls=calls, rows_per_group=max(1, shape(rows).rows / shape(op).rows))
        parts.append(
            (kind and await _banded(planner, part, *kind, goal)) or await planner.store(prune(part, part.columns), goal)
        )
    return prune(reduce(lambda left, right: join_by_name(left, right, op.keys), parts), op.columns)


def _value(quantile: Call) -> str | None:
    is_plain = quantile.function in QUANTILES - {"mad"} and not (quantile.distinct or quantile.order)
    return quantile.args[0].name if is_plain and not any(quantile.around) else None


async def _banded(planner: Planner, op: Aggregate, source: str, only: str | None, goal: Goal) -> Op | None:
    """None if the groups or fractions turn out to be many, or the sample misleads."""
    value, drawn = fresh(), fresh()
    taken = sql(f"CASE WHEN {only} THEN {source} END") if only else column(source)
    rows = prune(extend(op.child, {value: taken}), [*op.keys, value])
    calls = {name: replace(each, args=(column(value), *each.args[1:])) for name, each in op.calls.items()}
    ranks = await Ranks.of(planner, replace(op, calls=calls), goal)
    if not 0 < len(ranks.marks) <= _MOST_MARKS:
        return None
    blocks, covered = over_samples(rows, rows.columns, _BLOCKS, goal.sample_rows(_BLOCKS, shape(rows).width()))
    known, size = where(union(blocks), f"{value} IS NOT NULL", 1), covered * (op.rows_per_group or 1)
    sample = Aggregate(known, op.keys, {drawn: call("list", value)}, rows_per_group=size)
    lists = await planner.store(extend(sample, {drawn: sql(f"list_sort({drawn}, 'ASC')")}), goal.for_question())
    for margin in _MARGINS if lists.source.rows * len(ranks.marks) <= _MOST_ANSWERS else ():
        counted = await _counted(planner, rows, lists, ranks.marks, margin, max(1, size), goal)
        if answers := await _answers(planner, op, ranks, counted, goal):
            return answers
    return None


async def _counted(
    planner: Planner, rows: Op, lists: Op, marks: list[float], margin: float, sampled: float, goal: Goal
) -> Scan:
    """The keys, the zone, the value if that is in a band, and the count. A bound past the sample is no bound.

    About `sampled` values of each group are in the lists.
    """
    (*keys, value), drawn = rows.columns, lists.columns[-1]
    bounds: dict[str, Expression] = {}
    for mark in marks:
        for sign in "-+":
            place = f"round(len({drawn}) * ({mark}::DOUBLE {sign} {margin}) {sign} 2 * sqrt(len({drawn})))::BIGINT"
            bounds[fresh()] = sql(f"CASE WHEN {place} > 0 THEN {drawn}[{place}] END", "list_extract")
    bands = await planner.store(prune(extend(lists, bounds), [*keys, *bounds]), goal.for_question())
    is_low = {bound: number % 2 == 0 for number, bound in enumerate(bounds)}
    tests = {fresh(): sql(f"coalesce({value} {'>=' if low else '>'} {b}, {low})", ">") for b, low in is_low.items()}
    names, zone = list(tests), fresh()
    inside = " OR ".join(f"({low} AND NOT {high})" for low, high in zip(names[::2], names[1::2], strict=True))
    zones = {
        zone: sql(" + ".join(f"{name}::UTINYINT" for name in names), ">"),
        (is_known := fresh()): sql(f"{value} IS NOT NULL", ">"),
        value: sql(f"CASE WHEN {inside} THEN {value} END"),
    }
    zoned = extend(extend(join_by_name(rows, bands, tuple(keys), "left"), tests), zones)
    counted = Aggregate(
        prune(zoned, [*keys, zone, value, is_known]),
        (*keys, zone, value),
        {fresh(): call("count_if", is_known)},
        rows_per_group=1 / min(1, 2 * len(marks) * (margin + 2 / math.sqrt(sampled))),
        is_partial=True,
    )
    # A value may be counted in several rows, so slices of the input need no merge.
    sliced = replace(goal, parts=max(goal.parts, goal.count(counted, own_need(counted).state)))
    return await planner.store_each(
        [counted.with_inputs(part) for part in await planner.divide(counted.child, sliced)], goal
    )


async def _answers(planner: Planner, op: Aggregate, ranks: Ranks, counted: Scan, goal: Goal) -> Op | None:
    *_, zone, value, count = counted.columns
    total, end, owner, rank = (fresh() for _ in range(4))
    groups, group = await planner.numbered(
        Aggregate(counted, op.keys, {total: call("sum", count)}), goal.for_question()
    )
    if groups.source.rows * len(ranks.marks) > 2 * _MOST_ANSWERS:
        return None
    guess = [(n, op.rows_per_group) for n in range(int(groups.source.rows))]
    totals = await planner.rows(prune(groups, [group, total]), goal, guess=guess)
    sizes = {f"{group} = {n}": int(size) for n, size in totals if size}
    pairs = [(n, place) for n, size in totals if size for place in ranks.among(int(size))]
    lists = {name: sql(f"{[pair[n] for pair in pairs]}::BIGINT[]") for n, name in enumerate((owner, rank))}
    numbered = prune(join_by_name(counted, groups, op.keys), [group, zone, value, count])
    so_far = replace(call("sum", count), frame=_SO_FAR)
    running = Window(numbered, (group,), (SortKey(zone), SortKey(value)), {end: so_far})
    each = Join(running, Unnest(one_row(), lists), "inner", (JoinKey(group, owner),))
    found = await planner.store(where(each, f"{rank} >= {end} - {count} AND {rank} < {end}", 0), goal)
    if await planner.rows(prune(where(found, f"{value} IS NULL"), [rank]), goal, guess=[]):
        return None
    row, answers = ranks.answers(found, rank, sizes)
    items = {key: column(key) for key in op.keys}
    for name in op.calls:
        cases = " ".join(f"WHEN {test} THEN {answer[name]}" for test, answer in zip(sizes, answers, strict=True))
        items[name] = sql((await planner.types(op))[name].cast(f"CASE {cases} END" if sizes else "NULL"))
    return await planner.store(Project(Join(groups, row, "inner"), items), goal.for_question())
