"""What a round's rows do to a recursion's result, and which of them go on to the next round.

Only the buckets that a round has rows in are read or written.
"""

from collections.abc import Callable
from dataclasses import replace

from millpond.plan.expressions import column, fresh
from millpond.plan.functions import ORDER_FREE
from millpond.plan.operators import (
    Aggregate,
    Call,
    Op,
    Project,
    SortKey,
    extend,
    join_by_name,
    select,
    union,
)
from millpond.plan.prune import prune
from millpond.plan.recursion import Recursion
from millpond.plan.split.goal import Goal
from millpond.plan.split.joins.orientation import oriented
from millpond.plan.split.planner import Planner, with_position
from millpond.plan.split.recursion.partitioned import Partitioned
from millpond.plan.split.recursion.step import piece_count
from millpond.records import dataclass

_ENDS = {"first": "arg_min_null", "last": "arg_max_null"}
#: Aggregates whose result stands for all the values that went into it.
_ABSORBING = {*_ENDS, "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"}


@dataclass(frozen=True)
class AfterRound:
    working: Partitioned
    result: Partitioned
    #: For USING KEY: the rows that the result is an aggregate of.
    history: Partitioned


async def absorbed(
    planner: Planner, op: Recursion, before: AfterRound | None, rows: Partitioned, goal: Goal
) -> AfterRound:
    """`rows` are what the seed or the step has given, in the buckets of the result."""

    async def each_bucket(plan: Callable[[list[int]], Op], *read: Partitioned) -> Partitioned:
        count = piece_count(whole := plan(list(rows.buckets)), goal)
        pieces = (
            [plan(some) for some in rows.groups(count, rows.buckets, *read)] if count > 1 and rows.buckets else [whole]
        )
        usual = replace(goal, parts=1, forced=False)
        return await Partitioned.of(planner, union(pieces, is_split=True), rows.keys, rows.partitioner, usual)

    if op.keys:
        history = before.history.plus(rows) if before else rows
        new = await each_bucket(lambda buckets: _by_key(op, history, buckets), history)
        result, working = before.result.updated(new) if before else new, new if op.is_distinct else rows
        if op.is_distinct and before:
            working = await each_bucket(lambda some: _without(new.scan(some), before.result.scan(some)), new)
        result = await result.compacted(planner, goal)
        is_absorbing = all(c.function in _ABSORBING and [a.name for a in c.args] == [n] for n, c in op.calls.items())
        return AfterRound(working, result, result if is_absorbing else await history.compacted(planner, goal))

    def unseen(buckets: list[int]) -> Op:
        distinct = Aggregate(rows.scan(buckets), op.columns, {}, rows_per_group=1)
        return _without(distinct, before.result.scan(buckets)) if before else distinct

    working = await each_bucket(unseen) if op.is_distinct else rows
    result = await before.result.plus(working).compacted(planner, goal) if before else working
    return AfterRound(working, result, result)


def _by_key(op: Recursion, history: Partitioned, buckets: list[int]) -> Op:
    position, names = fresh(), {name: fresh() for name in op.calls}
    rows: Op = with_position(history.scan(buckets), position)
    calls = {}
    for name, call in op.calls.items():
        computed = {n: fresh() for n, arg in enumerate(call.args) if arg.columns and not arg.name}
        rows = extend(rows, {new: call.args[n] for n, new in computed.items()})
        args = tuple(column(computed[n]) if n in computed else arg for n, arg in enumerate(call.args))
        if call.function in _ENDS:
            calls[names[name]] = Call(_ENDS[call.function], (*args, column(position)))
        else:
            calls[names[name]] = Call(
                call.function, args, order=() if call.function in ORDER_FREE else (SortKey(position),)
            )
    grouped = Aggregate(rows, op.keys, calls, rows_per_group=1)
    return prune(Project(grouped, {name: column(names.get(name, name)) for name in op.columns}), op.columns)


def _without(rows: Op, known: Op) -> Op:
    return oriented(join_by_name(rows, select(known, rows.columns), rows.columns, "anti"))
