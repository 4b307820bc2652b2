"""Nodes that rename or reshape, each row by itself."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl, kernels
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.graph import PolarsStep, RowOrderKey
from millpond.api.polars_plans.nodes import rows
from millpond.api.polars_plans.nodes.polars_steps import hidden, in_polars, label_of, over_slots, schema_of
from millpond.api.polars_plans.view import Translating, View


def unchanged(_context: Translating, _node: Tree, views: Sequence[View]) -> View:
    return views[0]


def renamed(_context: Translating, node: Tree, views: Sequence[View]) -> View:
    names = schema_of(node, views)
    return replace(views[0], columns=dict(zip(names, views[0].columns.values(), strict=True)))


def row_for_row(context: Translating, node: Tree, views: Sequence[View]) -> View:
    (view,), plan = views, over_slots(node, views)
    columns = context.columns(plan.collect_schema())
    if not columns or not view.columns:
        raise Unsupported("it has no columns")
    label, carried = f"Polars {label_of(node)}", [key.column for key in view.keys] or view.kept[:1]
    step = PolarsStep((view.step,), "rows", plan.serialize(), [view.columns], columns, carried=carried, label=label)
    return replace(view, step=step, columns=columns, unique=None)


def python_function(context: Translating, node: Tree, views: Sequence[View]) -> View:
    if not node["MapFunction"]["function"]["OpaquePython"]["streamable"]:
        raise Unsupported("a function of a whole frame needs all rows at once, unless it is streamable")
    view = views[0]
    if not view.is_sorted and view.order:
        view = rows.sliced(context, view, 0, None)
    return replace(in_polars(context, node, [view], "rows"), order=(), is_sorted=True).with_position(context)[0]


def explode(context: Translating, node: Tree, views: Sequence[View]) -> View:
    options = node["MapFunction"]["function"]["Explode"]
    return exploded(context, views[0], trees.selected(options["columns"], views[0].schema), options["options"])


def exploded(context: Translating, view: View, names: Sequence[str], options: Tree) -> View:
    if not names:
        raise Unsupported("it has no column to explode")
    if len(names) == 1 and (lists := view.columns[names[0]]).dtype == pl.List:
        items = f"coalesce({lists}, [NULL])" if options["keep_nulls"] else lists.name
        items = f"CASE WHEN len({lists}) = 0 THEN [NULL] ELSE {items} END" if options["empty_as_null"] else items
        item, place = context.column(lists.dtype.inner), context.column(pl.Int64())
        view = view.settled(context) if view.order else view
        view = view.extended({item: f"unnest({items})", place: f"unnest(range(len({items})))"})
        order = (*view.order, RowOrderKey(place)) if view.order else ()
        return replace(
            view, columns={**view.columns, names[0]: item}, order=order, ties=(), is_total=bool(order), unique=None
        )
    view = view.settled(context)
    same = hidden([key.column for key in view.order])
    wide = replace(view, columns={**view.columns, **same})
    plan = kernels.slot(0, wide.schema).explode(pl.selectors.by_name(names), **options)
    made = in_polars(context, {"Explode": None}, [wide], "rows", plan=plan, same=same)
    return replace(made, order=(*view.order, *made.order), is_total=True, is_sorted=view.is_sorted)


def unpivot(context: Translating, node: Tree, views: Sequence[View]) -> View:
    (view,), given = views, node["MapFunction"]["function"]["Unpivot"]["args"]
    *index, (variable, _), (value, dtype) = schema_of(node, views).items()
    kept = {name: view.columns[name] for name, _ in index}
    names = (
        [name for name in view.columns if name not in kept]
        if given["on"] is None
        else trees.selected(given["on"], view.schema)
    )
    if not names:
        raise Unsupported("it has no column to unpivot")
    parts = []
    for name in names:
        evaluator, own = Evaluator(context, view), {"Column": name}
        cast = own if view.schema[name] == dtype else dsl.tree_of(dsl.expression(own).cast(dtype))
        label, column = evaluator.columns([dsl.tree_of(pl.lit(name)), cast])
        parts.append(replace(evaluator.view, columns={**kept, variable: label, value: column}))
    return replace(rows.stacked(context, parts), is_sorted=False)
