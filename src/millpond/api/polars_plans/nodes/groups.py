"""Groups: by SQL where it has all their aggregates, and else by Polars on pieces that hold whole groups."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.aggregates import aggregate_sql
from millpond.api.polars_plans.expressions.evaluation import SPANS_IN_A_PIECE, Evaluator
from millpond.api.polars_plans.expressions.scalars import NoSql, need
from millpond.api.polars_plans.expressions.windows import span
from millpond.api.polars_plans.graph import PlanColumn, RowOrderKey, SqlStep, order_by, passed
from millpond.api.polars_plans.nodes.polars_steps import hidden, in_polars, over_slots, schema_of
from millpond.api.polars_plans.view import Translating, View, piece_of

_UNITS = {"months": "mo", "weeks": "w", "days": "d", "nsecs": "ns"}


def group_by(context: Translating, node: Tree, views: Sequence[View]) -> View:
    (view,), payload = views, node["GroupBy"]
    given, evaluator = trees.expanded(payload["keys"], view.schema), Evaluator(context, view)
    if not given:
        with contextlib.suppress(NoSql):
            return _over_time(context, node, view)
        raise Unsupported("Polars' windows with these options need all rows at once, unless they have a group_by")
    names = [next(iter(trees.outputs(tree, view.schema))) for tree in given]
    if all(trees.is_scalar(tree, view.schema) for tree in given) and not context.may_compute:
        raise Unsupported("it has only one group")
    keys = dict(zip(names, evaluator.columns(given), strict=True))
    # A selector among the aggregates leaves out the keys.
    others = {name: dtype for name, dtype in view.schema.items() if name not in names}
    is_plain = not (payload["apply"] or payload["options"]["dynamic"] or payload["options"]["rolling"])
    made = _aggregates(node, views, others if is_plain else None)
    with contextlib.suppress(Unsupported):
        if made is not None:
            result = aggregated(context, Evaluator(context, evaluator.view), keys, made, payload["predicates"])
            return result if payload["maintain_order"] else replace(result, order=(), ties=result.keys)
    result = _by_polars(context, node, evaluator.view, keys, given)
    return result if payload["maintain_order"] else replace(result, order=(), ties=result.keys)


def _aggregates(node: Tree, views: Sequence[View], others: trees.Schema | None) -> dict[str, Tree] | None:
    if others is None:
        return None
    schema, payload = views[0].schema, node["GroupBy"]
    names = schema_of(node, views).names()[len(trees.expanded(payload["keys"], schema)) :]
    with contextlib.suppress(Unsupported, pl.exceptions.PolarsError):
        found = [each for tree in payload["aggs"] for each in _expanded(tree, schema, others)]
        if [next(iter(trees.outputs(tree, schema))) for tree in found] == names:
            return dict(zip(names, found, strict=True))
    return None


def _expanded(tree: Tree, schema: trees.Schema, others: trees.Schema) -> list[Tree]:
    def narrowed(each: Tree) -> Tree:
        variant, selector = dsl.parts(each)
        if variant != "Selector" or "ByName" in selector:
            return trees.with_operands(each, narrowed)
        names = [name for name in trees.selected(selector, schema) if name in others]
        return {"Selector": {"ByName": {"names": names, "strict": True}}}

    return trees.expanded([narrowed(tree)], schema)


def aggregated(
    context: Translating,
    evaluator: Evaluator,
    keys: Mapping[str, PlanColumn],
    made: Mapping[str, Tree],
    conditions: Sequence[Tree] = (),
) -> View:
    """Groups come in the order of their first rows."""
    evaluator.partition, calls, results = list(dict.fromkeys(keys.values())), {}, {}

    def over_results(tree: Tree) -> Tree:
        if trees.is_constant(tree):
            return tree
        if not trees.is_scalar(tree, evaluator.schema):
            raise Unsupported("Polars must aggregate all its rows at once")
        with contextlib.suppress(NoSql):
            text = aggregate_sql(evaluator, tree, "")
            calls[column := context.column(evaluator.dtype(tree))] = text
            results[name := f"__millpond_{column}"] = column
            return {"Alias": [{"Column": name}, next(iter(trees.outputs(tree, evaluator.schema)))]}
        outer = trees.with_operands(tree, over_results)
        if not trees.is_row_wise(outer, {name: each.dtype for name, each in results.items()}):
            raise Unsupported(f"Polars' {trees.called(tree)[0]} needs all rows at once")
        return outer

    def as_scalar(tree: Tree) -> Tree:
        return (
            tree
            if trees.is_scalar(tree, evaluator.schema)
            else {"Agg": {"Implode": {"input": tree, "maintain_order": True}}}
        )

    outer = [over_results(as_scalar(tree)) for tree in (*made.values(), *conditions)]
    view, order = evaluator.view, []
    for key in view.keys if keys else ():
        order.append(replace(key, column=context.column(key.column.dtype)))
        calls[order[-1].column] = (
            f"min({key.column})"
            if view.keys == (RowOrderKey(key.column),)
            and view.is_total
            and key.column.dtype == pl.Int64
            and view.is_sorted
            else f"first({key.column}{order_by(view.keys)})"
        )
    listed = ", ".join(map(str, evaluator.partition)) or "()"
    calls[context.column(pl.Int64())] = "count(*)"  # so that it has a column even if it has no other
    step = SqlStep(
        (view.step,), passed(keys.values()) | calls, lambda rows: f"FROM {rows} GROUP BY {listed}", is_total=True
    )
    count = len(view.order)
    groups = View(
        step,
        results,
        tuple(order[:count]),
        tuple(order[count:]),
        view.is_total or not keys,
        not keys,
        frozenset(keys.values()),
    )
    columns = (after := Evaluator(context, groups)).columns(outer)
    shown = {**keys, **dict(zip(made, columns, strict=False))}
    return replace(after.view.where(map(str, columns[len(made) :])), columns=shown)


def with_group_order(context: Translating, view: View, keys: Sequence[PlanColumn]) -> tuple[View, list[RowOrderKey]]:
    """Keys that are the same throughout a group, and order the groups by their first rows."""
    view, listed = view.settled(context), ", ".join(map(str, dict.fromkeys(keys)))
    firsts = [replace(key, column=context.column(key.column.dtype)) for key in view.order]
    window = f"OVER (PARTITION BY {listed}{order_by(view.order)})"
    items = {new.column: f"first_value({old.column}) {window}" for new, old in zip(firsts, view.order, strict=True)}
    return view.extended(items, keeps_order=False), firsts


def _by_polars(context: Translating, node: Tree, view: View, keys: Mapping[str, PlanColumn], given: list[Tree]) -> View:
    payload, columns = node["GroupBy"], list(keys.values())
    if not all(trees.is_row_wise(tree, view.schema) for tree in given):
        raise Unsupported("its keys need all rows at once")
    is_ordered = payload["maintain_order"] or context.is_small
    view, firsts = with_group_order(context, view, columns) if is_ordered else (view, [])
    if payload["apply"]:
        made = in_polars(context, node, [view], "each", [columns], carried=[key.column for key in firsts])
    else:  # as further keys, those change no group, and no selector takes them for values
        same = hidden([key.column for key in firsts])
        wide = replace(view, columns={**view.columns, **same})
        keyed = {"GroupBy": payload | {"keys": [*given, *({"Column": name} for name in same)]}}
        made = in_polars(context, node, [wide], "groups", [columns], plan=over_slots(keyed, [wide]), same=same)
    return replace(made, order=(*firsts, *made.order) if firsts else (), is_total=bool(firsts))


def _over_time(context: Translating, node: Tree, view: View) -> View:
    """Windows without keys are given one: the stretch of time that they lie in."""
    payload, evaluator = node["GroupBy"], Evaluator(context, view)
    how = payload["options"]["rolling"] or payload["options"]["dynamic"]
    need(how and context.may_compute and not payload["apply"])
    index = view.columns[name := how["index_column"]]
    width, evaluator.view = span(index.dtype, how["period"], how["offset"]), view.checked_sorted(context, index)
    if is_rolling := "every" not in how:
        place = evaluator.stored(index)
        view, piece = evaluator.view.overlapped(context, place, width, SPANS_IN_A_PIECE * width)
    else:  # where windows overlap or are shifted, the first one depends on the first row
        need(how["every"] == how["period"] and span(index.dtype, how["offset"]) == 1 and not how["offset"]["nsecs"])
        need((how["closed_window"], how["start_by"]) == ("Left", "WindowBound"))
        need(getattr(index.dtype, "time_zone", None) in (None, "UTC"))
        every, value = how["every"], dsl.expression({"Column": name})
        need(index.dtype != pl.Date or not every["nsecs"])
        text = "".join(f"{every[key]}{unit}" for key, unit in _UNITS.items() if every[key])
        piece = evaluator.column(
            dsl.tree_of(value // every["nsecs"] if every["parsed_int"] else value.dt.truncate(text))
        )
        view = evaluator.view
    wide = replace(view, columns={**view.columns, **(same := hidden([piece]))})
    plan = over_slots({"GroupBy": payload | {"keys": [{"Column": each} for each in same]}}, [wide])
    made = in_polars(context, node, [wide], "groups", [[piece]], plan=plan, same=same)
    made = replace(made, order=(RowOrderKey(piece), *made.order), is_total=True)
    if not is_rolling:
        return made
    place = (after := Evaluator(context, made)).stored(made.columns[name])
    return after.view.where([f"{piece_of(place, SPANS_IN_A_PIECE * width)} = {piece}"])
