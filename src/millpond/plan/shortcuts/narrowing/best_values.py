"""Keeping the best rows of each group, where one column is all that is wanted of them: an aggregate picks its values.

Before: x WHERE row_number() OVER (PARTITION BY k ORDER BY t) <= 2. After: the elements of arg_min(x, t, 2) by k.
`late_fetch` brings wider rows into this form, with their numbers as that column.
"""

from millpond.plan.columns import HANDLE
from millpond.plan.expressions import Expression, column, fresh, integer, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Call, Op, Unnest, Window, call, extend, sort_key
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.packed_order import packed
from millpond.plan.shortcuts.ranked import PLAIN_ORDER, Ranked, ranked
from millpond.plan.split.exchange.sampling import rows_per_key
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "the best values picked by an aggregate"


def applies(op: Op, goal: Goal) -> bool:
    if not (found := ranked(op)) or found.function != "row_number" or goal.holds(own_need(found.window).state):
        return False
    values = _values(found)
    return len(values) == 1 and shape(found.window.child).width(values) < HANDLE


async def rewritten(planner: Planner, op: Op, goal: Goal) -> Op | None:
    found = ranked(op)
    assert found
    window, (value,), best, count = found.window, _values(found), fresh(), fresh()
    types, most = await planner.types(window.child), integer(found.places)
    shown = [types[name] for name in found.wanted if name != value]  # as the group's, which may be spelled otherwise
    if types[value].kind not in PLAIN_ORDER or (shown and planner.has_collations(op)):
        return None
    if any(key.holds("FLOAT", "DOUBLE", "INTERVAL") for key in shown):
        return None
    group_rows = await rows_per_key(planner, window.child, window.partition, goal)
    first, *others = window.order or [None]
    is_plain = first and not others and not first.nulls_first and types[first.column].kind in PLAIN_ORDER
    end = "max" if first and is_plain and first.descending else "min"
    if first and is_plain and first.column == value:  # twice as quick, but it leaves the NULLs out
        rows, values = window.child, sql(f"list_resize(coalesce({best}, []), least({count}, {most.sql}))")
        calls = {best: Call(end, (column(value), most)), count: call("count_star")}
    else:
        order = column(first.column) if first and is_plain else await _order(planner, window, goal)
        rows, values = extend(window.child, {(key := fresh()): order}), column(best)
        calls = {best: Call(f"arg_{end}_nulls_last", (column(value), column(key), *[most] * (found.places > 1)))}
    groups = Aggregate(rows, window.partition, calls, rows_per_group=group_rows)
    if found.places == 1 and values.name:
        return found.over(extend(groups, {value: values, **dict.fromkeys(window.calls, sql("1::BIGINT"))}))
    places = dict.fromkeys(window.calls, sql(f"range(1, len({values.sql}) + 1)"))
    picked = Unnest(groups, {(element := fresh()): values, **places})
    return found.over(extend(picked, {value: column(element)}))


def _values(found: Ranked) -> list[str]:
    return [name for name in found.wanted if name not in found.window.partition]


async def _order(planner: Planner, window: Window, goal: Goal) -> Expression:
    if not window.order:
        return sql("0")
    return await packed(planner, window.child, window.order, goal) or sort_key(window.order)
