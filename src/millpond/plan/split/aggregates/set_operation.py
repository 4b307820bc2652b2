"""EXCEPT and INTERSECT as one aggregate, to which a row that repeats costs nothing; or, where few do, as a join.

Before: a EXCEPT ALL b. After: each distinct row of both, repeated as often as it is in a, less its count in b.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.operators import (
    Aggregate,
    Bound,
    Frame,
    Lateral,
    Op,
    SetOperation,
    SortKey,
    Window,
    call,
    extend,
    join_by_name,
    select,
    sort_key,
    union,
    where,
)
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

_FEW_REPEATS = 2


async def split_set_operation(planner: Planner, op: SetOperation, goal: Goal) -> list[Op]:
    side, left, both = fresh(), fresh(), fresh()
    types = await planner.types(op) if planner.has_collations(op) else {}
    strings = {name: column_type for name, column_type in types.items() if column_type.holds("VARCHAR")}
    tagged = union([extend(part, {side: sql(f"{mark}::TINYINT")}) for part, mark in ((op.left, 1), (op.right, 0))])
    if not op.keeps_duplicates and not strings and _has_few_repeats(op.right) and not (goal.forced or goal.is_wary):
        return await planner.divide(_as_join(op), goal)
    grouped = Aggregate(tagged, op.columns, {left: call("sum", side), both: call("count_star")})
    counted, earlier, right = _by_spelling(grouped, strings) if strings else (grouped, "0", f"({both} - {left})")
    if not op.keeps_duplicates:
        kept = where(counted, f"{left} > 0 AND {earlier} = 0 AND {right} {'=' if op.kind == 'EXCEPT' else '>'} 0")
        return await planner.divide(select(kept, op.columns), goal)
    matched = f"least({left}, greatest({right} - {earlier}, 0))"
    times = sql(f"{left} - {matched}" if op.kind == "EXCEPT" else matched)
    repeat = Expression("repeat_row", times.args, "", lambda: f"range(CAST({times.sql} AS BIGINT))")
    return await planner.divide(
        select(Lateral(where(counted, f"{times.sql} > 0"), repeat, (fresh(),)), op.columns), goal
    )


def _has_few_repeats(op: Op) -> bool:
    return shape(op).groups(op.columns) * _FEW_REPEATS >= shape(op).rows


def _as_join(op: SetOperation) -> Op:
    """It holds only the right side, and groups only the rows that are left."""
    joined = join_by_name(op.left, op.right, op.columns, "anti" if op.kind == "EXCEPT" else "semi")
    return Aggregate(joined, op.columns, {})


def _by_spelling(op: Aggregate, strings: Mapping[str, DataType]) -> tuple[Op, str, str]:
    """Under a collation equal rows can be spelled differently, and the left side's spellings must come out.

    Gives the counts of each spelling, and SQL for how many equal rows come earlier on the left and are on the right.
    """
    (left, both), spelling, picked = op.calls, fresh(), {name: fresh() for name in strings}
    rows = extend(op.child, {spelling: sort_key([SortKey(name) for name in strings])})
    keys = (*(name for name in op.keys if name not in strings), spelling)
    counted: Op = Aggregate(rows, keys, {**op.calls, **{picked[name]: call("first", name) for name in strings}})
    counted = extend(counted, {name: sql(column_type.cast(picked[name])) for name, column_type in strings.items()})
    so_far, whole = (Frame("ROWS", Bound("unbounded"), Bound(end)) for end in ("current", "unbounded"))
    through, on_left, on_both = fresh(), fresh(), fresh()
    sums = {through: (left, so_far), on_left: (left, whole), on_both: (both, whole)}
    calls = {name: replace(call("sum", count), frame=frame) for name, (count, frame) in sums.items()}
    counted = Window(select(counted, [*op.columns, spelling]), op.keys, (SortKey(spelling),), calls)
    return counted, f"({through} - {left})", f"({on_both} - {on_left})"
