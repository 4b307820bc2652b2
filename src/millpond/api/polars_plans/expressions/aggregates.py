"""Aggregates as SQL, for a group or as a window over one. Each form here has a property test against Polars."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.carriers import Dtype, sql_type
from millpond.api.polars_plans.dsl import Tree
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.scalars import NoSql, constant, is_float, is_number, is_plain, need
from millpond.api.polars_plans.expressions.scope import Evaluating
from millpond.api.polars_plans.graph import PlanColumn, RowOrderKey, order_by
from millpond.records import dataclass
from millpond.sqltext import literal

_SPREADS = {("Std", 0): "stddev_pop", ("Std", 1): "stddev_samp", ("Var", 0): "var_pop", ("Var", 1): "var_samp"}
_QUANTILES = {"Linear": "quantile_cont", "Equiprobable": "quantile_disc"}
_ROUNDINGS = {"Nearest": "round", "Lower": "floor", "Higher": "ceil"}
_KNOWN = {
    *("Count", "NullCount", "Sum", "Min", "Max", "Mean", "NUnique", "Median", "Quantile", "Std", "Var", "Implode"),
    *("First", "Last", "FirstNonNull", "LastNonNull", "Boolean.Any", "Boolean.All", "String.ConcatVertical"),
    *("Entropy", "Gather"),
}


@dataclass(frozen=True)
class _Values:
    """Some of a group's values, in an order."""

    column: PlanColumn
    order: tuple[RowOrderKey, ...]
    conditions: tuple[str, ...] = ()
    is_distinct: bool = False


def aggregate_sql(evaluator: Evaluating, tree: Tree, over: str) -> str:
    """`over` follows each call."""
    name, options = trees.called(tree)
    dtype, given = evaluator.dtype(tree), trees.operands(tree)
    if name == "Len":
        return f"CAST(count(*){over} AS {sql_type(dtype)})"
    need(name in _KNOWN and evaluator.context.may_compute)
    if name == "Entropy":
        need(trees.called(given[0])[0] == "UniqueCounts" and options["normalize"])
        given = trees.operands(given[0])
    values = _values(evaluator, given[0])
    need(not values.is_distinct or name == "Implode")
    is_median = name == "Gather" and _is_lower_median(values, given[1])
    need(
        is_median or not (over and (name == "Gather" or (values.conditions and name in ("First", "Last"))))
    )  # a window has no FILTER

    def call(text: str, *more: str) -> str:
        conditions = " AND ".join([*values.conditions, *more])
        return text + f" FILTER (WHERE {conditions})" * bool(conditions) + over

    if name == "Gather":
        need(options["returns_scalar"] and not options["null_on_oob"] and not values.conditions)
        if is_median:  # a first letter keeps NULL, which SQL would leave out, in its place
            marked = evaluator.column(
                dsl.tree_of(("1" + dsl.expression(evaluator.named(values.column))).fill_null("0"))
            )
            return (
                f"CASE WHEN {(middle := call(f'quantile_disc({marked}, 0.5)'))} <> '0' THEN substring({middle}, 2) END"
            )
        place, wanted = evaluator.place_in_group(values.order), evaluator.column(given[1])
        missing = f"{call('count(*)', test := f'{place} = {wanted}')} = 0"
        return f"CASE WHEN {missing} THEN error('no such place') ELSE {call(f'first({values.column})', test)} END"
    if name == "Quantile":
        options = method, share = options["method"], constant(given[1])[0]
        if method in _ROUNDINGS and isinstance(share, float) and 0 <= share <= 1:
            need(is_number(values.column.dtype) and not values.conditions)
            place = evaluator.place_in_group([RowOrderKey(values.column, nulls_last=True)])
            count = evaluator.column(dsl.tree_of(dsl.expression(given[0]).count()))
            test = f"{place} = {_ROUNDINGS[method]}((CAST({count} AS DOUBLE) - 1) * CAST('{share!r}' AS DOUBLE))"
            return f"CAST({call(f'max({values.column})', test)} AS {sql_type(dtype)})"
    text = _call(name, options, values, dtype, call)
    return text if dtype == pl.Decimal or dtype.is_nested() else f"CAST({text} AS {sql_type(dtype)})"


def _is_lower_median(values: _Values, place: Tree) -> bool:
    """Polars has no median of text, so it is written as `sort().get((pl.len() - 1) // 2)`."""
    is_sorted_text = values.column.dtype == pl.String and values.order == (RowOrderKey(values.column),)
    return is_sorted_text and place == dsl.tree_of((pl.len() - 1) // 2)


def _values(evaluator: Evaluating, tree: Tree) -> _Values:
    name, options = trees.called(tree := trees.bare(tree))
    if name not in ("Filter", "DropNulls", "SortBy", "Sort", "Unique"):
        need(not trees.is_scalar(tree, evaluator.schema))
        return _Values(evaluator.column(tree), evaluator.order)
    inner, *others = trees.operands(tree)
    values = _values(evaluator, inner)
    if name in ("Filter", "SortBy"):  # their other operands go by the rows as they were
        need(trees.called(trees.bare(inner))[0] not in ("Filter", "DropNulls", "SortBy", "Sort", "Unique"))
    if name == "Filter":
        return replace(values, conditions=(*values.conditions, evaluator.column(others[0]).name))
    if name == "DropNulls":
        return replace(values, conditions=(*values.conditions, f"{values.column} IS NOT NULL"))
    if name == "Unique":
        need(not options and not evaluator.context.is_small)
        return replace(values, order=(), is_distinct=True)
    if name == "Sort":
        need(is_plain(values.column.dtype))
        return replace(
            values,
            order=(RowOrderKey(values.column, options["options"]["descending"], options["options"]["nulls_last"]),),
        )
    how = options["sort_options"]
    keys = evaluator.order_keys(others, how["descending"], how["nulls_last"])
    return replace(
        values, order=(*keys, *(values.order if how["maintain_order"] or evaluator.context.is_small else ()))
    )


def _call(name: str, options: Any, values: _Values, dtype: Dtype, call: Callable[..., str]) -> str:
    value, own, order = values.column.name, values.column.dtype, order_by(values.order)
    rows, filled = call("count(*)"), call(f"count({value})")
    match name:
        case "Count":
            return rows if options["include_nulls"] else filled
        case "NullCount":
            return f"{rows} - {filled}"
        case "NUnique":
            return f"{call(f'count(DISTINCT {value})')} + CAST({rows} > {filled} AS INTEGER)"
        case "First" | "Last" | "FirstNonNull" | "LastNonNull":
            keys = [key.reversed() if name.startswith("Last") else key for key in values.order]
            return call(f"{'any_value' if name.endswith('Null') else 'first'}({value}{order_by(keys)})")
        case "Implode":
            listed = call(f"list({'DISTINCT ' * values.is_distinct}{value}{order})")
            return f"coalesce({listed}, [])"
        case "Min" | "Max":
            need(is_plain(own) and own != pl.Null and not (options["propagate_nans"] and is_float(own)))
            whole = call(f"{name.lower()}({value})")  # for SQL, NaN is the greatest
            return (
                f"coalesce({call(f'max({value})', f'NOT isnan({value})')}, {whole})"
                if is_float(own) and name == "Max"
                else whole
            )
        case "Boolean.Any" | "Boolean.All":
            need(own == pl.Boolean and options["ignore_nulls"])
            return (
                f"coalesce({call(f'bool_or({value})')}, false)"
                if name == "Boolean.Any"
                else f"coalesce({call(f'bool_and({value})')}, true)"
            )
        case "String.ConcatVertical":
            need(own == pl.String and options["ignore_nulls"])
            joined = call(f"string_agg({value}, {literal(options['delimiter'])}{order})")
            return f"coalesce({joined}, '')"
        case "Entropy":  # SQL's leaves NULL out, where Polars counts it as a value
            need(is_plain(own) and not values.conditions)
            share = f"({filled} / {rows})"
            parts = (
                f"CASE WHEN {each} > 0 THEN {each} * log2({each}) ELSE 0 END" for each in (share, f"(1 - {share})")
            )
            bits = f"{share} * coalesce({call(f'entropy({value})')}, 0) - {' - '.join(parts)}"
            return f"({bits}) / {math.log2(options['base'])!r}::DOUBLE"
    need(is_number(own) or (own == pl.Boolean and name in ("Sum", "Mean")))
    number = f"CAST({value} AS INTEGER)" if own == pl.Boolean else value
    match name:
        case "Sum":
            return f"coalesce({call(f'sum({number})')}, 0)"
        case "Mean":
            return call(f"avg({number})")
        case "Median":
            return call(f"median(CAST({value} AS DOUBLE))")
        case "Quantile" if options[0] in _QUANTILES and isinstance(options[1], float) and 0 <= options[1] <= 1:
            number = value if options[0] == "Equiprobable" else f"CAST({value} AS DOUBLE)"
            return call(f"{_QUANTILES[options[0]]}({number}, {options[1]!r})")
        case "Std" | "Var" if (name, options[1]) in _SPREADS:
            return call(f"{_SPREADS[name, options[1]]}({value})")
    raise NoSql
