"""Pivots: as a grouping with a filtered aggregate for each cell, or else by Polars on whole groups."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.expressions.scalars import NoSql, is_whole, need
from millpond.api.polars_plans.nodes.groups import aggregated, with_group_order
from millpond.api.polars_plans.nodes.polars_steps import hidden, in_polars, over_slots, schema_of
from millpond.api.polars_plans.view import Translating, View

# With more, translating them takes longer than Polars would on most inputs.
_MOST_CELLS = 1000


def pivot(context: Translating, node: Tree, views: Sequence[View]) -> View:
    (view,), payload = views, node["Pivot"]
    names = {key: trees.selected(payload[key], view.schema) for key in ("on", "index", "values")}
    if not names["index"]:
        raise Unsupported("a pivot without an index has only one row")
    with contextlib.suppress(NoSql, Unsupported):
        result = _by_sql(context, node, view, names)
        return result if payload["maintain_order"] else replace(result, order=(), ties=result.keys)
    columns = [view.columns[name] for name in names["index"]]
    is_ordered = payload["maintain_order"] or context.is_small
    view, firsts = with_group_order(context, view, columns) if is_ordered else (view, [])
    same = hidden([key.column for key in firsts])
    wide = replace(view, columns={name: view.columns[name] for listed in names.values() for name in listed} | same)
    names["index"] += same
    exact = {"Pivot": payload | {key: {"ByName": {"names": listed, "strict": True}} for key, listed in names.items()}}
    made = in_polars(context, node, [wide], "groups", [columns], plan=over_slots(exact, [wide]), same=same)
    return replace(made, order=tuple(firsts), is_total=bool(firsts))


def _by_sql(context: Translating, node: Tree, view: View, names: Mapping[str, list[str]]) -> View:
    payload, evaluator = node["Pivot"], Evaluator(context, view)
    shown = schema_of(node, [view]).names()[len(names["index"]) :]
    need(len(names["on"]) == 1 and 0 < len(shown) <= _MOST_CELLS)
    (on,), wanted = names["on"], payload["on_columns"].unpacked()
    is_exact = view.schema[on] in (pl.String, pl.Date, pl.Boolean) or is_whole(view.schema[on])  # as Python's values
    need(is_exact and wanted.dtypes == [view.schema[on]])
    column = dsl.expression({"Column": on})
    tests = [dsl.tree_of(column.eq_missing(pl.lit(value, view.schema[on]))) for value in wanted.to_series()]
    chosen = list(map(evaluator.named, evaluator.columns(tests)))
    cells = ({"Filter": {"input": {"Column": value}, "by": test}} for value in names["values"] for test in chosen)
    if (aggregate := payload["agg"]) in _picks():  # SQL is slower at these than Polars, unless a cell has one value
        need(view.unique is not None and view.unique <= {view.columns[name] for name in (on, *names["index"])})
        aggregate = dsl.tree_of(pl.element().max())
    made = {name: _of(aggregate, cell) for name, cell in zip(shown, cells, strict=True)}
    need(all(trees.is_scalar(tree, evaluator.schema) for tree in made.values()))
    return aggregated(context, evaluator, {name: view.columns[name] for name in names["index"]}, made)


def _picks() -> list[Tree]:
    return list(map(dsl.tree_of, (pl.element().first(), pl.element().last(), pl.element().item(allow_empty=True))))


def _of(aggregate: Tree, cell: Tree) -> Tree:
    need(dsl.parts(aggregate)[0] != "Len")
    return cell if aggregate == "Element" else trees.with_operands(aggregate, lambda operand: _of(operand, cell))
