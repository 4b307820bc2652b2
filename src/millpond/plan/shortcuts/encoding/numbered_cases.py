"""Many tests of one string against constants, as a pivot has: look the string up once, and compare numbers.

Before: s IS NOT DISTINCT FROM 'a', s IS NOT DISTINCT FROM 'b', ... After: n = 0, n = 1, ... where n is s's place.
"""

from collections import Counter
from dataclasses import replace

from millpond.datatype import VARCHAR
from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.operators import NULL_SAFE, Op, Project, extend
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import Codes
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.sqltext import literal

NAME = "tests of one string done by number"
# Looking a string up costs about as much as comparing it this many times.
_FEWEST_TESTS = 8


def applies(op: Op, goal: Goal) -> bool:
    """A plan that has to be read and rewritten for this alone must have work enough to pay for that."""
    found = _most_tested(op)
    return found is not None and not goal.holds(shape(op).rows * len(op.columns) * 8)


async def rewritten(planner: Planner, op: Project, _goal: Goal) -> Op | None:
    value, place = _most_tested(op), fresh()
    if value is None or planner.has_collations(op) or (await planner.types(op.child))[value].kind != "VARCHAR":
        return None
    tests = {name: test[1] for name, expr in op.items.items() if (test := _test(expr)) and test[0] == value}
    places = {text: n for n, text in enumerate(dict.fromkeys(tests.values()))}
    rows = extend(op.child, {place: sql(Codes(VARCHAR, tuple(places)).of(value), "hash")})
    by_number = {name: sql(f"{place} = {places[text]}", "=") for name, text in tests.items()}
    return replace(op, child=rows, items={**op.items, **by_number})


def _most_tested(op: Op) -> str | None:
    if not isinstance(op, Project) or len(op.items) < _FEWEST_TESTS:
        return None
    counts = Counter(test[0] for expr in op.items.values() if (test := _test(expr)))
    return next((name for name, count in counts.most_common(1) if count >= _FEWEST_TESTS), None)


def _test(expr: Expression) -> tuple[str, str] | None:
    """The column and the text that it is compared with. An empty constant may be NULL, and is left alone."""
    if expr.op != NULL_SAFE or not (name := expr.args[0].name):
        return None
    cast = expr.args[1]
    is_text = cast.op == "cast" and cast.detail == "VARCHAR" and cast.args[0].op == "constant"
    text = cast.constant if is_text else None
    return (name, text) if text and literal(text) in cast.sql else None
