"""A pivot: number each row's cell, aggregate each cell once, and only then spread a group's cells over the columns.

DuckDB tests every row against every column.

Before: sum(x) FILTER (s = 'a'), sum(x) FILTER (s = 'b'), ... by k. After: the sum by k and the number of s; its lists
by k; and for each column, the element that has its number.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace

from millpond.datatype import VARCHAR
from millpond.plan.expressions import Expression, column, conjuncts, fresh, sql
from millpond.plan.functions import COUNTS, IGNORES_NULLS, PICKS
from millpond.plan.operators import NULL_SAFE, Aggregate, Call, Op, Project, call, extend
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import EXACT, Codes
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.records import dataclass
from millpond.sqltext import literal

NAME = "a pivot's cells by number"
_FEWEST_CELLS = 8
# For no rows these give NULL, or 0 if they count.
_FUNCTIONS = (IGNORES_NULLS | PICKS | COUNTS | {"list"}) - {"count_if"}


@dataclass(frozen=True)
class _Pivot:
    rows: Op
    #: Without their conditions.
    calls: Mapping[str, Call]
    #: For each call, the constant that each tested column must equal.
    cells: Mapping[str, Mapping[str, Expression]]


def applies(op: Op, goal: Goal) -> bool:
    """A plan that has to be read and rewritten for this alone must have work enough to pay for that."""
    return bool(_pivot(op)) and not goal.holds(shape(op.inputs[0]).rows * len(op.columns) * 8)


async def rewritten(planner: Planner, op: Aggregate, _goal: Goal) -> Op | None:
    pivot = _pivot(op)
    assert pivot
    cells, types = pivot.cells, await planner.types(pivot.rows)
    constants = {name: {c[name].sql: c[name] for c in cells.values()} for name in next(iter(cells.values()))}
    is_exact = all(types[name].kind in EXACT for name in constants) and not planner.has_collations(op)
    if not is_exact or math.prod(map(len, constants.values())) >= 1 << 31:
        return None
    terms, numbers, step = [], dict.fromkeys(cells, 0), 1
    for name, values in constants.items():
        places = {text: place for place, text in enumerate(values)}
        numbers = {each: number + places[cells[each][name].sql] * step for each, number in numbers.items()}
        terms.append(f"{_place(name, list(values.values()))} * {step}")
        step *= len(values)
    cell, present = fresh(), fresh()
    rows = extend(pivot.rows, {cell: sql(" + ".join(terms), "hash")})
    calls = {_kind(each): each for each in pivot.calls.values()}
    results, lists = ({kind: fresh() for kind in calls} for _ in range(2))
    by_cell = Aggregate(rows, (*op.keys, cell), {results[kind]: each for kind, each in calls.items()})
    listing = {present: call("list", cell)} | {lists[kind]: call("list", results[kind]) for kind in calls}
    positions = {number: fresh() for number in numbers.values()}
    found = {name: sql(f"list_position({present}, {number})", "hash") for number, name in positions.items()}

    def element(name: str, each: Call) -> Expression:
        value = f"{lists[_kind(each)]}[{positions[numbers[name]]}]"
        return sql(f"coalesce({value}, 0)" if each.function in COUNTS else value, "list_extract")

    items = {key: column(key) for key in op.keys} | {name: element(name, each) for name, each in pivot.calls.items()}
    return Project(extend(Aggregate(by_cell, op.keys, listing), found), items)


def _kind(each: Call) -> Hashable:
    return each.function, tuple(arg.sql for arg in each.args), each.distinct, each.order


def _place(name: str, constants: list[Expression]) -> str:
    """From 0, and NULL for any other value. A constant with no text may be NULL, which an enum cannot have."""
    texts = [each.constant or "" for each in constants]
    if all(text and f"CAST({literal(text)} AS VARCHAR)" == c.sql for text, c in zip(texts, constants, strict=True)):
        return Codes(VARCHAR, tuple(texts)).known(name)
    return f"(list_position([{', '.join(each.sql for each in constants)}], {name}) - 1)"


def _pivot(op: Op) -> _Pivot | None:
    """If each call takes only the rows of one cell, and all test the same columns."""
    if not isinstance(op, Aggregate) or op.sets is not None or len(op.calls) < _FEWEST_CELLS:
        return None
    rows, defined = _with_all_columns(op.child)
    calls, cells = {}, {}
    for name, each in op.calls.items():
        if each.function not in _FUNCTIONS or any(each.around) or not (found := _unconditional(each, defined)):
            return None
        calls[name], condition = found
        tests = _terms(condition, defined)
        cells[name] = {test.args[0].detail: value for test in tests if (value := _compared_with(test))}
        if len(cells[name]) != len(tests):
            return None
    return _Pivot(rows, calls, cells) if len({frozenset(cell) for cell in cells.values()}) == 1 else None


def _with_all_columns(rows: Op) -> tuple[Op, dict[str, Expression]]:
    """The rows with every column that the projections on top of them read, and what those compute."""
    if not isinstance(rows, Project):
        return rows, {}
    below, defined = _with_all_columns(rows.child)
    own = {name: item for name, item in rows.items.items() if item.name != name}
    return (extend(below, own), defined | own) if own.keys().isdisjoint(below.columns) else (rows, {})


def _unconditional(each: Call, defined: Mapping[str, Expression]) -> tuple[Call, Expression] | None:
    """The call without its filter, and that condition. A CASE with no ELSE is one too, where NULLs are ignored."""
    if each.filter:
        return replace(each, filter=None), column(each.filter)
    place = 1 if each.function == "arg_min_null" else 0
    case = defined.get(each.args[place].name or "") if place or each.function in IGNORES_NULLS else None
    if case is None or case.op != "case" or len(case.args) > 3:
        return None
    condition, value, *otherwise = case.args
    if not (value.name or value.constant) or not all(map(_is_null, otherwise)):
        return None
    return replace(each, args=(*each.args[:place], value, *each.args[place + 1 :])), condition


def _terms(condition: Expression, defined: Mapping[str, Expression]) -> list[Expression]:
    """DuckDB gives a test that several conditions share a column of its own."""
    terms = conjuncts(condition)
    return [each for t in terms for each in (_terms(defined[t.detail], defined) if t.name in defined else [t])]


def _compared_with(test: Expression) -> Expression | None:
    """The constant that a column must equal. NULL has one spelling, since cells are told apart by theirs."""
    if test.op not in ("=", NULL_SAFE, "is null") or not test.args[0].name:
        return None
    if test.op == "is null" or _is_null(test.args[1]):
        return None if test.op == "=" else sql("NULL")
    return None if test.args[1].constant is None else test.args[1]


def _is_null(value: Expression) -> bool:
    return value.constant == "" and value.sql.startswith("CAST(NULL AS ")
