"""Nodes that order, drop or put together whole rows."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.carriers import sql_type
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.graph import PlanColumn, PlanStep, RowOrderKey, SqlStep, order_by, passed
from millpond.api.polars_plans.nodes.polars_steps import schema_of
from millpond.api.polars_plans.view import Translating, View

_MOST_ROWS = 1 << 52  # far enough from the greatest BIGINT that limits and offsets can be added up


def sort(context: Translating, node: Tree, views: Sequence[View]) -> View:
    payload = node["Sort"]
    view = sorted_by(context, views[0], payload["by_column"], payload["sort_options"])
    return sliced(context, view, *payload["slice"][:2]) if payload["slice"] else view


def sorted_by(context: Translating, view: View, by: list[Tree], how: Tree) -> View:
    """Nothing is sorted until an order is needed."""
    evaluator, given = Evaluator(context, view), trees.expanded(by, view.schema)
    if any(len(how[name]) not in (1, len(given)) for name in ("descending", "nulls_last")):
        raise Unsupported("its directions do not match its keys")
    keys, view = tuple(evaluator.order_keys(given, how["descending"], how["nulls_last"])), evaluator.view
    order, ties = ((*keys, *view.order), view.ties) if how["maintain_order"] else (keys, view.keys)
    return replace(view, order=order, ties=ties, is_sorted=False)


def slice_of(context: Translating, node: Tree, views: Sequence[View]) -> View:
    kind, bounds = dsl.parts(node["Slice"]["slice"])
    offset = -bounds["offset_from_end"] if kind.startswith("Negative") else bounds["offset"]
    return sliced(context, views[0], offset, bounds.get("len") if offset or not kind.startswith("Negative") else 0)


def sliced(context: Translating, view: View, offset: int, length: int | None) -> View:
    length = max(_MOST_ROWS, -offset) if length is None else length
    if offset < 0:
        view = view.settled(context)
        order, skipped = order_by(key.reversed() for key in view.order), max(0, -offset - length)
        offset, length = skipped, -offset - skipped
        view = replace(view, is_sorted=False)
    else:
        order = order_by(() if view.is_sorted else view.order)
    limit = f"LIMIT {'ALL' if length >= _MOST_ROWS else length} OFFSET {min(offset, _MOST_ROWS)}"
    return replace(view, step=SqlStep((view.step,), passed(view.kept), lambda rows: f"FROM {rows}{order} {limit}"))


def distinct(context: Translating, node: Tree, views: Sequence[View]) -> View:
    options, evaluator = node["Distinct"]["options"], Evaluator(context, view := views[0])
    subset = options["subset"]
    keys = list(view.columns.values()) if subset is None else evaluator.columns(trees.expanded(subset, view.schema))
    if not keys:
        raise Unsupported("it has no keys")
    return distinct_on(context, evaluator.view, keys, options["keep_strategy"], keeps_order=options["maintain_order"])


def distinct_on(context: Translating, view: View, keys: Sequence[PlanColumn], keep: str, *, keeps_order: bool) -> View:
    listed, place = ", ".join(map(str, dict.fromkeys(keys))), context.column(pl.Int64())
    is_free = not keeps_order and not context.is_small
    if is_free and keep != "None" and set(view.columns.values()) <= set(keys):
        step = SqlStep((view.step,), passed(keys), lambda rows: f"FROM {rows} GROUP BY {listed}")
        return View(step, view.columns, unique=frozenset(keys))
    order = () if keep == "Any" and is_free else [key.reversed() if keep == "Last" else key for key in view.order]
    call = (
        f"count(*) OVER (PARTITION BY {listed})"
        if keep == "None"
        else f"row_number() OVER (PARTITION BY {listed}{order_by(order)})"
    )
    view = replace(view.extended({place: call}, keeps_order=False).where([f"{place} = 1"]), unique=frozenset(keys))
    return view if keeps_order else replace(view, order=(), ties=view.keys)


def row_index(context: Translating, node: Tree, views: Sequence[View]) -> View:
    options = node["MapFunction"]["function"]["RowIndex"]
    (view, place), index = views[0].with_position(context), context.column(pl.get_index_type())
    view = view.extended({index: f"CAST({place} + {options['offset'] or 0} AS {sql_type(index.dtype)})"})
    return replace(view, columns={options["name"]: index, **view.columns})


def union(context: Translating, node: Tree, views: Sequence[View]) -> View:
    schema, parts = schema_of(node, views), []
    for view in views:
        if not view.columns or (list(view.columns) != list(schema) and not node["Union"]["args"]["diagonal"]):
            raise Unsupported("its frames have different columns")
        evaluator = Evaluator(context, view)
        values = (
            pl.lit(None, dtype) if name not in view.columns else dsl.expression({"Column": name}).cast(dtype)
            for name, dtype in schema.items()
        )
        given = [
            {"Column": n} if view.schema.get(n) == schema[n] else dsl.tree_of(v)
            for n, v in zip(schema, values, strict=True)
        ]
        columns = dict(zip(schema, evaluator.columns(given), strict=True))
        parts.append(replace(evaluator.view, columns=columns))
    view = stacked(context, parts)
    return view if node["Union"]["args"]["maintain_order"] else replace(view, order=(), ties=view.keys)


def stacked(context: Translating, views: Sequence[View]) -> View:
    """Views with the same columns, each with its own order."""
    columns, side = context.columns(views[0].schema), context.column(pl.Int32())
    steps: list[PlanStep] = []
    order, ties, shared = (
        [RowOrderKey(side)],
        list[RowOrderKey](),
        dict[tuple[int, bool, bool, bool, str], RowOrderKey](),
    )
    for number, view in enumerate(views):
        items = {columns[name]: each.name for name, each in view.columns.items()} | {side: str(number)}
        for place, key in enumerate(view.keys):
            # Most views have alike keys. One column serves for those, or a union of hundreds would have hundreds.
            kind = place, place < len(view.order), key.descending, key.nulls_last, repr(key.column.dtype)
            if kind not in shared:
                shared[kind] = replace(key, column=context.column(key.column.dtype))
            items[shared[kind].column] = key.column.name
        steps.append(SqlStep((view.step,), items, lambda rows: f"FROM {rows}"))
    for kind, key in sorted(shared.items(), key=lambda pair: pair[0][0]):
        (order if kind[1] else ties).append(key)
    items = passed([*columns.values(), *(key.column for key in (*order, *ties))])
    step = SqlStep(
        tuple(steps), items, lambda *names: f"FROM ({' UNION ALL BY NAME '.join(f'FROM {n}' for n in names)})"
    )
    is_total, is_sorted = (all(getattr(view, name) for view in views) for name in ("is_total", "is_sorted"))
    return View(step, columns, tuple(order), tuple(ties), is_total, is_sorted)


def merge_sorted(context: Translating, node: Tree, views: Sequence[View]) -> View:
    by = [{"Column": name} for name in node["MergeSorted"]["key"]]
    return sorted_by(
        context, stacked(context, views), by, {"descending": [False], "nulls_last": [False], "maintain_order": True}
    )


def side_by_side(context: Translating, node: Tree, views: Sequence[View]) -> View:
    options = node["HConcat"]["options"]
    if options["broadcast_unit_length"] or not all(view.columns for view in views):
        raise Unsupported("Polars must compare the heights of its frames")
    return aligned(context, views, is_strict=options["strict"])


def aligned(context: Translating, views: Sequence[View], scalars: Sequence[View] = (), is_strict: bool = True) -> View:
    """Their columns side by side, row for row. Each of the `scalars` has one row, which is repeated."""
    views, scalars = views or scalars[:1], scalars if views else scalars[1:]
    if is_strict and views[1:] and not context.may_compute:
        raise Unsupported("Polars must compare the heights of its columns")
    view, place = views[0].with_position(context)
    for other, theirs in (each.renamed_apart(context).with_position(context) for each in views[1:]):
        uneven = "error('the frames differ in height')" if is_strict else f"coalesce({place}, {theirs})"
        items = passed([*view.columns.values(), *other.columns.values()])
        condition = f"{place} = {theirs}"
        items[place := context.column(pl.Int64())] = f"CASE WHEN {condition} THEN {theirs} ELSE {uneven} END"
        step = SqlStep((view.step, other.step), items, lambda a, b, on=condition: f"FROM {a} FULL JOIN {b} ON {on}")
        view = View(step, {**view.columns, **other.columns}, (RowOrderKey(place),), is_total=True)
    for other in (each.renamed_apart(context) for each in scalars):
        items = passed([*view.kept, *other.columns.values()])
        step = SqlStep((view.step, other.step), items, lambda a, b: f"FROM {a}, {b}")
        view = replace(view, step=step, columns={**view.columns, **other.columns}, is_sorted=False)
    return view
