"""Offering a filter to the source of the scan below it, which may then read less. The filter stays where it is.

Before: Filter(Scan(range(10^12)), i < 5). After: Filter(Scan(range(5)), i < 5).
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.expressions import Expression, conjuncts
from millpond.plan.operators import Filter, Op, Project, Scan
from millpond.plan.sources.base import Comparison

_MIRRORED = {"<": ">", "<=": ">=", "=": "=", ">=": "<=", ">": "<"}


def offered(op: Filter) -> Filter:
    if op.condition.is_volatile:
        return op
    child = _offered(op.child, [found for term in conjuncts(op.condition) for found in _clauses(term)])
    return op if child is op.child else op.with_inputs(child)


def _offered(op: Op, clauses: Sequence[tuple[Comparison, ...]]) -> Op:
    """A volatile expression, such as a sequence's next value, depends on the rows before it, and so must see all."""
    if not clauses:
        return op
    match op:
        case Scan():
            clauses = [tuple(replace(each, field=op.fields[each.field]) for each in clause) for clause in clauses]
            single = [clause[0] for clause in clauses if len(clause) == 1]
            source = op.source.filtered(single) if single else op.source
            source = source.filtered_by_any([clause for clause in clauses if len(clause) > 1])
            return op if source is op.source else replace(op, source=source)
        case Project() if not any(item.is_volatile for item in op.items.values()):
            below = (tuple(replace(c, field=op.items[c.field].name or "") for c in clause) for clause in clauses)
            clauses = [clause for clause in below if all(each.field for each in clause)]
        case Filter() if not op.condition.is_volatile:
            pass
        case _:
            return op
    child = _offered(op.child, clauses)
    return op if child is op.child else op.with_inputs(child)


def _clauses(term: Expression) -> Iterator[tuple[Comparison, ...]]:
    """What the term implies: that for each of these, one of its comparisons of a bare column with a constant holds."""
    match term.op, term.args:
        case "or", options:
            firsts = [next((found for each in conjuncts(o) for found in _clauses(each)), ()) for o in options]
            yield from [tuple(itertools.chain(*firsts))] * all(firsts)
            return
        case "in", (value, *options):
            found = [_comparison(value, "=", option) for option in options]
            yield from [tuple(filter(None, found))] * all(found)
            return
        case "between", (value, low, high):
            sides = [(value, ">=", low), (value, "<=", high)]
        case operator, (left, right) if operator in _MIRRORED:
            sides = [(left, operator, right), (right, _MIRRORED[operator], left)]
        case _:
            return
    yield from ((each,) for each in itertools.starmap(_comparison, sides) if each)


def _comparison(value: Expression, operator: str, limit: Expression) -> Comparison | None:
    if value.name and limit.op == "cast" and limit.args[0].op == "constant":
        return Comparison(value.name, operator, limit.args[0].detail, DataType.parse(limit.detail))
    return None
