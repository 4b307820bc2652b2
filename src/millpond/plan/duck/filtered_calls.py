"""An aggregate with many filtered calls, as a pivot has, without the filters.

DuckDB maps a buffer for all of an aggregate's arguments once for each filter. With 80 that passes the executor's
ceiling whatever the size of the piece, and takes twice the time.

Before: sum(x) FILTER (c). After: sum(CASE WHEN c THEN x END).
"""

from dataclasses import replace

from millpond.plan.expressions import Expression, column, fresh, integer
from millpond.plan.functions import IGNORES_NULLS
from millpond.plan.operators import Aggregate, Call, extend

_MOST_FILTERS = 8


def without_filters(op: Aggregate) -> Aggregate:
    if sum(call.filter is not None for call in op.calls.values()) <= _MOST_FILTERS:
        return op
    items: dict[str, Expression] = {}

    def only(call: Call, value: Expression) -> Expression:
        text = f"(CASE WHEN {call.filter} THEN {value.sql} END)"
        items[name := fresh()] = Expression("case", (column(str(call.filter)), value), "", lambda: text)
        return column(name)

    def unfiltered(call: Call) -> Call:
        if not call.filter or call.order:
            return call
        if call.function == "count_star":
            return Call("count", (only(call, Expression("constant", (), "true", lambda: "true")),))
        if call.function == "first" and not call.distinct:  # of rows that tie, arg_min keeps the first
            return Call("arg_min_null", (call.args[0], only(call, integer(0))))
        if call.function in IGNORES_NULLS and call.args[0].name:
            return replace(call, args=(only(call, call.args[0]), *call.args[1:]), filter=None)
        return call

    calls = {name: unfiltered(call) for name, call in op.calls.items()}
    return replace(op, child=extend(op.child, items), calls=calls)
