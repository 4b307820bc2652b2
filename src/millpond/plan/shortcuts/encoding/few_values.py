"""Distinct lists and counts of a column with few values: one bit for each value, in place of a second hash table.

Before: list(DISTINCT x), count(DISTINCT x) by k. After: the values of, and the number of, the bits in bit_or(x's bit).
"""

from dataclasses import replace

from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Call, Op, call, extend
from millpond.plan.prune import prune
from millpond.plan.shortcuts.encoding.codes import Codes, codes_of, estimated_count, has_bit, words
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "one bit for each distinct value"
# Up to this many values, every possible list is written out, and each group looks its own up.
_MOST_LISTED = 8


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Aggregate) or not op.keys or op.sets is not None or goal.holds(own_need(op).state):
        return False
    return any(_has_few_values(op, each) for each in op.calls.values())


async def rewritten(planner: Planner, op: Aggregate, goal: Goal) -> Op | None:
    rows, calls = op.child, dict(op.calls)
    results: dict[str, Expression] = {}
    for name, distinct in op.calls.items():
        value, code = distinct.args[0].sql if distinct.args else "", fresh()
        if not _has_few_values(op, distinct) or not (codes := await codes_of(planner, op.child, value, goal)):
            continue
        is_list = distinct.function == "list"
        bits = words(code, len(codes) if is_list else len(codes.texts))
        rows = extend(extend(rows, {code: sql(codes.of(value) if is_list else codes.known(value), "hash")}), bits)
        masks = {fresh(): replace(call("bit_or", bit), filter=distinct.filter) for bit in bits}
        del calls[name]
        calls |= masks
        counted = " + ".join(f"coalesce(bit_count({mask}::HUGEINT)::BIGINT, 0)" for mask in masks)
        results[name] = sql((await planner.types(op))[name].cast(_listed(list(masks), codes) if is_list else counted))
    return prune(extend(replace(op, child=rows, calls=calls), results), op.columns) if results else None


def _has_few_values(op: Aggregate, each: Call) -> bool:
    is_plain = each.distinct and each.function in ("list", "count") and not each.order and not any(each.around)
    return is_plain and estimated_count(op.child, each.args[0].name) is not None


def _listed(masks: list[str], codes: Codes) -> str:
    def chosen(words: list[str]) -> str:
        return f"list_filter({codes.values}, lambda x, i: {has_bit(words, 'i - 1')})"

    if len(codes) > _MOST_LISTED:
        return f"CASE WHEN {masks[0]} IS NOT NULL THEN {chosen(masks)} END"
    return f"list_transform(range(1, {1 << len(codes)}), lambda bits: {chosen(['bits'])})[{masks[0]}]"
