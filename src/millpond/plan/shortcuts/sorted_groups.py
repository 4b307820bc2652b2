"""Aggregates that keep every value, by one sort.

DuckDB grows a buffer for each group and call, in memory that cannot spill, and sorts each ordered one by itself. Here
the rows are sorted once, and the executor passes each group's run on as lists.

Before: string_agg(s, ',' ORDER BY t), median(x) by k. After: functions of lists, over the runs of a sort by k, t.
"""

from dataclasses import replace

from millpond.datatype import SHORT_INTEGERS, DataType
from millpond.plan.expressions import fresh
from millpond.plan.functions import FOLLOWS_ORDER, KEEPS_ALL, QUANTILES
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Call, Op, SortKey, extend, sort_key
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "one sort for all groups"
# With fewer groups each is long, and DuckDB's own buffers cost little.
_FEWEST_GROUPS = 20
_LONGEST_GROUP = 10_000
_OF_LISTS = QUANTILES | {
    *("list", "string_agg", "entropy", "histogram", "count", "min", "max", "sum", "avg", "first", "last"),
    *("any_value", "bool_and", "bool_or", "stddev_samp", "stddev_pop", "var_samp", "var_pop"),
}
# Types that cross Arrow unchanged. In a key, Arrow must also call the same values equal as DuckDB does.
_KEYS = {*SHORT_INTEGERS, "BOOLEAN", "DECIMAL", "VARCHAR", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"}
_VALUES = {*_KEYS, "FLOAT", "DOUBLE"}


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Aggregate) or not op.keys or op.sets is not None or op.sorted_as is not None:
        return False
    calls = op.calls.values()
    if not any(call.function in KEEPS_ALL for call in calls) or not all(map(_works_on_lists, calls)):
        return False
    # A call with no order of its own must get its rows as they come.
    has_one_order = len({bool(call.order) for call in calls if call.order or call.function in FOLLOWS_ORDER}) <= 1
    is_many = shape(op).rows >= max(_FEWEST_GROUPS, shape(op.child).rows / _LONGEST_GROUP)
    return has_one_order and is_many and not goal.holds(own_need(op).state)


async def rewritten(planner: Planner, op: Aggregate, _goal: Goal) -> Op | None:
    op = _with_one_order(op)
    types = {**await planner.types(op.child), **await planner.types(op)}
    values = {call.args[0].sql for call in op.calls.values() if call.args}
    is_plain = all(types[key].kind in _KEYS for key in op.keys)
    is_plain &= all(_crosses_arrow(types[value]) for value in values)
    return replace(op, sorted_as=types) if is_plain and not planner.has_collations(op) else None


def _with_one_order(op: Aggregate) -> Aggregate:
    """The rows are sorted for the first call that has an order. Any other order becomes a key that sorts a list."""
    orders = list(dict.fromkeys(call.order for call in op.calls.values() if call.order))
    keys = {order: fresh() for order in orders[1:]}
    calls = {
        name: replace(call, order=(SortKey(keys[call.order]),)) if call.order in keys else call
        for name, call in op.calls.items()
    }
    return replace(op, child=extend(op.child, {name: sort_key(order) for order, name in keys.items()}), calls=calls)


def _crosses_arrow(value: DataType) -> bool:
    return all(each.kind in (("STRUCT", "LIST") if each.is_nested else _VALUES) for each in value.walk())


def _works_on_lists(call: Call) -> bool:
    if call.function == "count_star":
        return not any(call.around)
    if call.distinct or any(call.around):
        return False
    if call.function in QUANTILES and call.order:  # WITHIN GROUP, whose direction is part of the question
        return False
    return call.function in _OF_LISTS and bool(call.args[0].name) and not any(arg.columns for arg in call.args[1:])
