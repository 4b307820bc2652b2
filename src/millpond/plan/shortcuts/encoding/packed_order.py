"""An order of several integers, decimals and dates: measure their ranges, and pack them into one number.

Before: day DESC, id. After: (last_day - day) * ids + (id - first_id).
"""

from collections.abc import Sequence

from millpond.datatype import SHORT_INTEGERS, DataType
from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.operators import Aggregate, Op, Project, SortKey, call
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

_WHOLE = SHORT_INTEGERS - {"UBIGINT"} | {"DATE"}


async def packed(planner: Planner, rows: Op, keys: Sequence[SortKey], goal: Goal) -> Expression | None:
    """A BIGINT that is never NULL and sorts as the keys do, if their values are few enough."""
    if not _may_pack(rows, keys):
        return None
    types = await planner.types(rows)
    if not all(_is_countable(types[key.column]) for key in keys):
        return None
    numbers = {fresh(): _as_number(key.column, types[key.column]) for key in keys}
    calls = {fresh(): call(function, name) for name in numbers for function in ("min", "max")}
    known = (shape(rows).columns[key.column] for key in keys)
    guess = [tuple(int((end or 0) * 10**values.type.scale) for values in known for end in (values.low, values.high))]
    (bounds,) = await planner.rows(prune(Aggregate(Project(rows, numbers), (), calls), list(calls)), goal, guess=guess)
    terms, step = [], 1
    for key, number, low, high in reversed([*zip(keys, numbers.values(), bounds[::2], bounds[1::2], strict=True)]):
        if low is not None:
            place = f"'{high}'::BIGINT - {number.sql}" if key.descending else f"{number.sql} - '{low}'::BIGINT"
            span = high - low + 1
            digit = f"coalesce({place} + 1, 0)" if key.nulls_first else f"coalesce({place}, {span})"
            terms.append(f"{digit} * {step}")
            step *= span + 1
    return sql(" + ".join(terms), "hash") if terms and step < 1 << 63 else None


def _may_pack(rows: Op, keys: Sequence[SortKey]) -> bool:
    return len(keys) > 1 and is_cheap(rows) and all(_is_countable(shape(rows).columns[k.column].type) for k in keys)


def _is_countable(data_type: DataType) -> bool:
    """A decimal must stay within 18 digits when it is scaled to a whole number."""
    return data_type.precision + data_type.scale <= 18 if data_type.kind == "DECIMAL" else data_type.kind in _WHOLE


def _as_number(name: str, data_type: DataType) -> Expression:
    if data_type.kind == "DECIMAL":
        return sql(f"({name}::DECIMAL(18, {data_type.scale}) * {10**data_type.scale})::BIGINT")
    if data_type.kind != "DATE":
        return sql(f"{name}::BIGINT")
    infinite = f"CASE WHEN {name} > DATE '1970-01-01' THEN {1 << 31} WHEN {name} IS NOT NULL THEN -{1 << 31} END"
    return sql(f"CASE WHEN isfinite({name}) THEN {name} - DATE '1970-01-01' ELSE {infinite} END::BIGINT")
