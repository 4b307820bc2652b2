"""EXCEPT and INTERSECT as one aggregate, to which a row that repeats costs nothing.

Before: a EXCEPT ALL b. After: each distinct row of both, repeated as often as it is in a, less its count in b.
"""

from millpond.plan.expressions import Expr, column, fresh, sql
from millpond.plan.operators import Aggregate, Lateral, Op, SetOperation, call, extend, select, union, where
from millpond.plan.split.context import Context
from millpond.plan.split.goal import Goal


def split_set_operation(context: Context, op: SetOperation, goal: Goal) -> list[Op]:
    side, left, both = fresh(), fresh(), fresh()
    tagged = union([extend(part, {side: sql(f"{mark}::TINYINT")}) for part, mark in ((op.left, 1), (op.right, 0))])
    counted = Aggregate(tagged, op.columns, {left: call("sum", side), both: call("count_star")})
    right = f"({both} - {left})"
    if not op.keeps_duplicates:
        kept = where(counted, f"{left} > 0 AND {right} {'=' if op.kind == 'EXCEPT' else '>'} 0")
        return context.divide(select(kept, op.columns), goal)
    times = f"{left} - {right}" if op.kind == "EXCEPT" else f"least({left}, {right})"
    repeat = Expr("repeat_row", (column(left), column(both)), "", lambda: f"range(CAST({times} AS BIGINT))")
    return context.divide(select(Lateral(where(counted, f"{times} > 0"), repeat, (fresh(),)), op.columns), goal)
