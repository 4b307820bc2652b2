"""`select`, `with_columns` and `filter`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.expressions.scalars import NoSql, constant
from millpond.api.polars_plans.nodes import groups, rows, shapes
from millpond.api.polars_plans.nodes.polars_steps import in_polars, over_slots
from millpond.api.polars_plans.view import Translating, View

_VALUE = "value"


def _outputs(given: list[Tree], view: View) -> dict[str, Tree]:
    found = trees.expanded(given, view.schema)
    return {next(iter(trees.outputs(tree, view.schema))): tree for tree in found}


def with_columns(context: Translating, node: Tree, views: Sequence[View]) -> View:
    evaluator, made = Evaluator(context, views[0]), _outputs(node["HStack"]["exprs"], views[0])
    if not views[0].columns:
        raise Unsupported("it adds columns to a frame without any")
    columns = dict(zip(made, evaluator.columns(list(made.values())), strict=True))
    return replace(evaluator.view, columns={**views[0].columns, **columns})


def select(context: Translating, node: Tree, views: Sequence[View]) -> View:
    (view,), keeps_height = views, node["Select"]["options"]["maintain_dataframe_height"]
    if not (made := _outputs(node["Select"]["expr"], view)):
        return replace(view if keeps_height else view.where(["false"]), columns={})
    try:
        return selected(context, view, made, keeps_height=keeps_height)
    except Unsupported as reason:
        read = {name for tree in made.values() for name in trees.columns_read(tree, view.schema)} or list(view.columns)[
            :1
        ]
        narrow = replace(view, columns={name: each for name, each in view.columns.items() if name in read})
        exact = {"Select": node["Select"] | {"expr": list(made.values())}}
        return in_polars(context, node, [narrow], "all", plan=over_slots(exact, [narrow]), reason=str(reason))


def selected(context: Translating, view: View, made: dict[str, Tree], *, keeps_height: bool = False) -> View:
    given = list(made.values())
    if not keeps_height and all(trees.is_scalar(tree, view.schema) for tree in given):
        return groups.aggregated(context, Evaluator(context, view), {}, made)
    if all(trees.called(trees.bare(tree))[0] == "Reverse" for tree in given):
        inner = {name: trees.operands(trees.bare(tree))[0] for name, tree in made.items()}
        view = selected(context, view, inner).settled(context)
        return replace(view, order=tuple(key.reversed() for key in view.order), is_sorted=False)
    if len(made) == 1 and (found := _as_frame(context, view, given[0])):
        return replace(found, columns={next(iter(made)): found.columns[_VALUE]})
    evaluator = Evaluator(context, view)
    columns = dict(zip(made, evaluator.columns(given), strict=True))
    return replace(evaluator.view, columns=columns)


def _as_frame(context: Translating, view: View, tree: Tree) -> View | None:
    """A lone expression that drops, adds or moves rows does so as the verb of a frame would."""
    name, options = trees.called(tree := trees.bare(tree))
    if name not in ("Filter", "SortBy", "Sort", "DropNulls", "Unique", "Slice", "Explode"):
        return None
    inner, *others = trees.operands(tree)
    beside = {f"by{number}": each for number, each in enumerate(others)} if name in ("Filter", "SortBy") else {}
    if beside and not all(trees.keeps_length(each, view.schema) for each in (inner, *others)):
        return None
    view = selected(context, view, {_VALUE: inner, **beside})
    value, by = view.columns[_VALUE], [{"Column": each} for each in beside or [_VALUE]]
    match name:
        case "Filter" | "DropNulls":
            return view.where([view.columns["by0"].name if beside else f"{value} IS NOT NULL"])
        case "Sort":
            how = options["options"]
            return rows.sorted_by(context, view, by, how | {key: [how[key]] for key in ("descending", "nulls_last")})
        case "SortBy":
            return rows.sorted_by(context, view, by, options["sort_options"])
        case "Unique":
            return rows.distinct_on(context, view, [value], "First" if options else "Any", keeps_order=bool(options))
        case "Explode":
            return shapes.exploded(context, view, [_VALUE], options["options"]) if value.dtype.is_nested() else None
    try:
        offset, length = (constant(each)[0] for each in others)
    except NoSql:
        return None
    return rows.sliced(context, view, offset, length) if isinstance(offset, int) else None


def filtered(context: Translating, node: Tree, views: Sequence[View]) -> View:
    return where(context, views[0], [node["Filter"]["predicate"]])


def where(context: Translating, view: View, conditions: list[Tree]) -> View:
    """What SQL can test comes first, so that Polars sees fewer rows."""
    evaluator = Evaluator(context, view)
    given = [term for tree in trees.expanded(conditions, view.schema) for term in _conjuncts(tree, view)]
    if any(evaluator.dtype(tree) != pl.Boolean for tree in given):
        raise Unsupported("its condition is not a Boolean")
    terms = [evaluator.row_wise(tree) for tree in given]
    texts = [evaluator.sql(tree) for tree in terms]
    evaluator.view = evaluator.view.where(filter(None, texts))
    left = evaluator.columns([tree for tree, text in zip(terms, texts, strict=True) if text is None])
    return evaluator.view.where(map(str, left))


def _conjuncts(tree: Tree, view: View) -> Iterator[Tree]:
    name, options = trees.called(trees.bare(tree))
    is_and = name == "Boolean.AllHorizontal" or (name == "BinaryExpr" and options["op"] in ("And", "LogicalAnd"))
    given = trees.operands(trees.bare(tree)) if is_and else []
    if given and all(trees.dtype_of(each, view.schema) == pl.Boolean for each in given):
        yield from (term for each in given for term in _conjuncts(each, view))
    else:
        yield tree


def statistics(context: Translating, node: Tree, views: Sequence[View]) -> View:
    """As `frame.sum()`."""
    (view,), (name, options) = views, dsl.parts(node["MapFunction"]["function"]["Stats"])
    if name not in ("Sum", "Min", "Max", "Mean", "Median", "Std", "Var") or not all(
        each.is_numeric() for each in view.schema.values()
    ):
        raise Unsupported(f"Polars' {name} of a frame needs all rows at once")
    return selected(context, view, _outputs([dsl.tree_of(getattr(pl.all(), name.lower())(**options or {}))], view))
