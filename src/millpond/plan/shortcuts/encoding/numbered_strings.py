"""Strings of a column that has few values are sorted or grouped as their numbers, and restored after.

Before: Sort(t, k). After: Project(Sort(Project(t, k, the number of s), k), k, s by its number).
"""

from dataclasses import replace

from millpond.datatype import VARCHAR, DataType
from millpond.plan.expressions import cast, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Op, Sort, SortKey, Window, extend
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import codes_of, estimated_count
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "strings held as their numbers"


def applies(op: Op, goal: Goal) -> bool:
    return isinstance(op, Sort | Window | Aggregate) and not goal.holds(own_need(op).state, 0.75) and bool(_few(op))


async def rewritten(planner: Planner, op: Sort | Window | Aggregate, goal: Goal) -> Op | None:
    """The numbers rise with the strings, and NULL stays NULL, so keys keep their order."""
    numbers, strings = {}, {}
    for name in () if planner.has_collations(op) else _few(op):
        if codes := await codes_of(planner, op.child, name, goal):
            numbers[name] = cast(sql(codes.known(name)), DataType("TINYINT" if len(codes) < 128 else "SMALLINT"))
            strings[name] = cast(sql(f"({codes.values})[{name}::INTEGER + 1]"), VARCHAR)
    if isinstance(op, Sort):
        op = replace(op, keys=_plain(op.keys))
    elif isinstance(op, Window):
        op = replace(op, order=_plain(op.order))
    return extend(op.with_inputs(extend(op.child, numbers)), strings) if numbers else None


def _plain(keys: tuple[SortKey, ...]) -> tuple[SortKey, ...]:
    """Numbers take no collation, and these strings have none."""
    return tuple(replace(key, binary=False) for key in keys)


def _few(op: Sort | Window | Aggregate) -> list[str]:
    """The strings that it only compares and carries, and that seem to have few values."""
    calls = () if isinstance(op, Sort) else op.calls.values()
    if isinstance(op, Aggregate) and (op.sorted_as is not None or len(op.keys) == 1):  # one such key has few groups
        return []
    read, columns = frozenset().union(*(call.columns for call in calls)), shape(op.child).columns
    carried = (name for name in op.columns if name in columns and name not in read)
    return [name for name in carried if columns[name].type.kind == "VARCHAR" and estimated_count(op.child, name)]
