"""Distinct lists and counts of a column with few values: one bit for each value, in place of a second hash table.

Before: list(DISTINCT x), count(DISTINCT x) by k. After: the values of, and the number of, the bits in bit_or(x's bit).
"""

import re
from dataclasses import replace

from millpond.plan.expressions import Expr, Type, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import ROW_WISE, Aggregate, Call, Limit, Op, Project, Scan, call, extend, select
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.split.context import Context
from millpond.plan.split.goal import Goal
from millpond.sqltext import literal

NAME = "one bit for each distinct value"
_MOST_VALUES = 62
# Up to this many values, every possible list is written out, and each group looks its own up.
_MOST_LISTED = 8
_LONGEST_VALUE = 200
# Types whose values are equal only if their texts are.
_EXACT = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DECIMAL\(\d+, ?\d+\)|VARCHAR|DATE")


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Aggregate) or not op.keys or op.sets is not None:
        return False
    return any(_source(op, c) for c in op.calls.values()) and not goal.holds(own_need(op).state)


def rewritten(context: Context, op: Aggregate, goal: Goal) -> Op | None:
    types, calls = context.types(op.child), dict(op.calls)
    bits: dict[str, Expr] = {}
    results: dict[str, Expr] = {}
    for name, distinct in op.calls.items():
        if context.has_collations or not (source := _source(op, distinct)):
            continue
        value = distinct.args[0].sql
        if not (values := _values(context, source, types[value], goal)):
            continue
        counted = [text for text in values if text != "NULL" or distinct.function == "list"]
        bit, mask = fresh(), fresh()
        tests = (f"WHEN {value} IS NOT DISTINCT FROM {text} THEN {1 << n}" for n, text in enumerate(counted))
        bits[bit] = sql(f"(CASE WHEN false THEN 0 {' '.join(tests)} END)::{_mask_type(len(counted))}", "hash")
        del calls[name]
        calls[mask] = replace(call("bit_or", bit), filter=distinct.filter)
        result = _listed(mask, counted) if distinct.function == "list" else f"coalesce(bit_count({mask}), 0)"
        results[name] = sql(context.types(op)[name].cast(result))
    if not results:
        return None
    masks = replace(op, child=extend(op.child, bits), calls=calls)
    return prune(select(extend(masks, results), op.columns), op.columns)


def _source(op: Aggregate, distinct: Call) -> Op | None:
    """The scanned column that a distinct call reads, if it seems to have few values. It has all that the call sees."""
    if not distinct.distinct or distinct.order or distinct.function not in ("list", "count") or any(distinct.around):
        return None
    rows, name = op.child, distinct.args[0].name
    while not isinstance(rows, Scan):
        name = rows.items[name].name if isinstance(rows, Project) and name else name
        if not isinstance(rows, ROW_WISE) or name not in rows.child.columns:
            return None
        rows = rows.child
    if name is None or not is_cheap(rows) or shape(rows).columns[name].width > _LONGEST_VALUE:
        return None
    return prune(rows, [name]) if shape(rows).columns[name].distinct <= 2 * _MOST_VALUES else None


def _values(context: Context, source: Op, value_type: Type, goal: Goal) -> list[str]:
    """Each as SQL; none if there are too many."""
    if not _EXACT.fullmatch(value_type.name):
        return []
    (name,) = source.columns
    texts = Project(Limit(Aggregate(source, (name,), {}), _MOST_VALUES + 1), {fresh(): _short_text(name)})
    found = [text for (text,) in context.rows(texts, goal)]
    if len(found) > _MOST_VALUES or any(len(text) > _LONGEST_VALUE or "\0" in text for text in found if text):
        return []
    return ["NULL"] * (None in found) + [value_type.cast(literal(text)) for text in sorted(set(found) - {None})]


def _short_text(name: str) -> Expr:
    return sql(f"left({name}::VARCHAR, {_LONGEST_VALUE + 1})")


def _mask_type(bits: int) -> str:
    return "SMALLINT" if bits < 16 else "BIGINT"


def _listed(mask: str, values: list[str]) -> str:
    everything = f"[{', '.join(values)}]"

    def chosen(bits: str) -> str:
        return f"list_filter({everything}, lambda x, i: ({bits} >> (i - 1)) & 1 = 1)"

    if len(values) > _MOST_LISTED:
        return f"CASE WHEN {mask} IS NOT NULL THEN {chosen(mask)} END"
    return f"list_transform(range(1, {1 << len(values)}), lambda bits: {chosen('bits')})[{mask}]"
