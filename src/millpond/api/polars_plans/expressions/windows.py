"""Expressions that go by the order of rows, as SQL's windows. Each form here has a property test against Polars."""

from collections.abc import Sequence

import polars as pl

from millpond.api.polars_plans.carriers import Dtype, sql_type
from millpond.api.polars_plans.dsl import Tree
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.scalars import NoSql, constant, is_float, is_number, is_plain, is_whole, need
from millpond.api.polars_plans.expressions.scope import Evaluating
from millpond.api.polars_plans.graph import RowOrderKey

_DAY, _UNITS = 86_400 * 10**9, {"ns": 1, "us": 10**3, "ms": 10**6}
_SO_FAR = " ROWS UNBOUNDED PRECEDING"
_RUNNING = {"CumSum": "sum", "CumMin": "min", "CumMax": "max", "CumCount": "count"}
_DISTINCT = ("Boolean.IsFirstDistinct", "Boolean.IsLastDistinct", "Boolean.IsUnique", "Boolean.IsDuplicated")


def window_sql(evaluator: Evaluating, tree: Tree) -> str:
    name, options = trees.called(tree)
    need(name in (*_RUNNING, *_DISTINCT, "Shift", "Rank", "FillNullWithStrategy", "Range.IntRange"))
    given, dtype = trees.operands(tree), evaluator.dtype(tree)
    kind = sql_type(dtype)

    def in_order(*, backwards: bool = False) -> Sequence[RowOrderKey]:
        return [key.reversed() if backwards else key for key in evaluator.settled_order()]

    if name == "Range.IntRange":
        need(options["step"] == 1 and trees.bare(given[1]) == "Len" and constant(given[0])[0] == 0 and is_whole(dtype))
        return f"CAST(row_number(){evaluator.over(in_order())} - 1 AS {kind})"
    need(not trees.is_scalar(given[0], evaluator.schema))
    value = evaluator.column(given[0])
    if name == "Shift":
        need(isinstance(count := constant(given[1])[0], int))
        return f"{'lag' if count >= 0 else 'lead'}({value}, {abs(count)}){evaluator.over(in_order())}"
    if name == "FillNullWithStrategy":
        need(options in ({"Forward": None}, {"Backward": None}))
        return f"last_value({value} IGNORE NULLS){evaluator.over(in_order(backwards='Backward' in options), _SO_FAR)}"
    if name in _RUNNING:
        is_known = (
            (is_number(value.dtype) and evaluator.context.may_compute)
            if name == "CumSum"
            else is_plain(dtype) and not is_float(dtype)
        )
        need(is_known and dtype != pl.Null)
        running = f"{_RUNNING[name]}({value}){evaluator.over(in_order(backwards=options['reverse']), _SO_FAR)}"
        return (
            f"CAST({running} AS {kind})"
            if name == "CumCount"
            else f"CASE WHEN {value} IS NOT NULL THEN CAST({running} AS {kind}) END"
        )
    if name in _DISTINCT[:2]:
        return f"row_number(){evaluator.over(in_order(backwards='Last' in name), also=[value])} = 1"
    if name in _DISTINCT:
        return f"count(*){evaluator.over((), also=[value])} {'=' if 'Unique' in name else '>'} 1"
    need(is_plain(value.dtype))
    key = RowOrderKey(value, options["options"]["descending"], nulls_last=True)
    first, last = f"rank(){evaluator.over([key])}", f"count(*){evaluator.over([key])}"
    match options["options"]["method"]:
        case "Min" | "Max" as method:
            rank = first if method == "Min" else last
        case "Average":
            rank = f"({first} + {last}) / 2"
        case "Dense":
            rank = f"dense_rank(){evaluator.over([key])}"
        case "Ordinal":
            rank = f"row_number(){evaluator.over([key, *in_order()])}"
        case _:
            raise NoSql
    return f"CASE WHEN {value} IS NOT NULL THEN CAST({rank} AS {kind}) END"


def reach(tree: Tree) -> int | None:
    """How many rows before or after its own a value depends on, if that is fixed."""
    name, options = trees.called(tree)
    if name == "RollingExpr":
        return int(options["options"]["window_size"])
    try:
        count = constant(trees.operands(tree)[1])[0] if name in ("Diff", "PctChange", "Shift", "ShiftAndFill") else None
    except NoSql:
        return None
    return abs(count) if isinstance(count, int) and options != "Drop" else None


def span(index: Dtype, *durations: Tree) -> int:
    """At least the sum of Polars' durations, in the units that the index is stored in."""
    unit = _DAY if index == pl.Date else _UNITS[index.time_unit] if index == pl.Datetime else 1
    need(index in (pl.Date, pl.Datetime) or is_whole(index))
    days = sum(31 * each["months"] + 7 * each["weeks"] + each["days"] for each in durations)
    slack = bool(days and getattr(index, "time_zone", None))  # for a change of the clocks
    return int(((days + slack) * _DAY + sum(each["nsecs"] for each in durations)) // unit + 1)
