"""`select`, `with_columns` and `filter`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from millpond.api.polars_plans import dsl, kernels
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.evaluation import Evaluator
from millpond.api.polars_plans.expressions.scalars import NoSql, constant
from millpond.api.polars_plans.nodes import groups, rows, scans, shapes
from millpond.api.polars_plans.nodes.polars_steps import in_polars, over_slots
from millpond.api.polars_plans.view import Translating, View

_VALUE, _NULL = "value", dsl.tree_of(pl.lit(None))
_VERBS = ("Filter", "SortBy", "Sort", "DropNulls", "Unique", "Slice", "Explode", "GatherEvery")


def _outputs(given: list[Tree], view: View) -> dict[str, Tree]:
    found = trees.expanded(given, view.schema)
    return {next(iter(trees.outputs(tree, view.schema))): tree for tree in found}


def with_columns(context: Translating, node: Tree, views: Sequence[View]) -> View:
    evaluator, made = Evaluator(context, views[0]), _outputs(node["HStack"]["exprs"], views[0])
    if not views[0].columns:
        raise Unsupported("it adds columns to a frame without any")
    others = {name: tree for name, tree in made.items() if not trees.keeps_length(tree, views[0].schema)}
    own = {name: tree for name, tree in made.items() if name not in others}
    columns = dict(zip(own, evaluator.columns(list(own.values())), strict=True))
    view = replace(evaluator.view, columns={**views[0].columns, **columns})
    if others:
        view = rows.aligned(context, [view, *(selected(context, views[0], {n: each}) for n, each in others.items())])
    return replace(view, columns={name: view.columns[name] for name in (*views[0].columns, *made)})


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
        try:
            return groups.aggregated(context, Evaluator(context, view), {}, made)
        except Unsupported:
            if found := _resized(context, view, made):
                return found
            raise
    if all(trees.called(trees.bare(tree))[0] == "Reverse" for tree in given):
        inner = {name: trees.operands(trees.bare(tree))[0] for name, tree in made.items()}
        view = selected(context, view, inner).settled(context)
        return replace(view, order=tuple(key.reversed() for key in view.order), is_sorted=False)
    if len(made) == 1 and (found := _as_frame(context, view, given[0])):
        return replace(found, columns={next(iter(made)): found.columns[_VALUE]})
    if not all(trees.keeps_length(tree, view.schema) for tree in given) and (found := _resized(context, view, made)):
        return found
    evaluator = Evaluator(context, view)
    columns = dict(zip(made, evaluator.columns(given), strict=True))
    return replace(evaluator.view, columns=columns)


def _resized(context: Translating, view: View, made: dict[str, Tree]) -> View | None:
    """For expressions that have other rows than their input, or that work on a part which has."""
    schema = view.schema
    if not any(trees.reads_rows(tree) for tree in made.values()):
        plan = pl.LazyFrame().select(dsl.expression(tree).alias(name) for name, tree in made.items())
        return scans.scan(context, dsl.read(plan.serialize()))
    parts = [each for tree in made.values() for each in trees.outside_groups(tree)]
    for core in (each for each in parts if trees.called(each)[0] in _VERBS and trees.reads_rows(each)):
        rest = {name: trees.replaced(tree, [core], [{"Column": _VALUE}]) for name, tree in made.items()}
        is_all = not any(trees.reads_rows(trees.replaced(tree, [core], [_NULL])) for tree in made.values())
        if is_all and (found := _as_frame(context, view, core)):
            return selected(context, replace(found, columns={_VALUE: found.columns[_VALUE]}), rest)
    if len(made) > 1:
        scalars = {name: tree for name, tree in made.items() if trees.is_scalar(tree, schema)}
        others = [selected(context, view, {name: tree}) for name, tree in made.items() if name not in scalars]
        found = rows.aligned(context, others, [selected(context, view, {name: tree}) for name, tree in scalars.items()])
        return replace(found, columns={name: found.columns[name] for name in made})
    ((name, tree),) = made.items()
    totals = [each for each in parts[1:] if trees.reads_rows(each) and trees.is_scalar(each, schema)]
    if not totals or trees.reads_rows(trees.replaced(tree, totals, [_NULL] * len(totals))):
        return None
    one = selected(context, view, {f"total{number}": each for number, each in enumerate(totals)})
    outer = trees.replaced(tree, totals, [dsl.tree_of(pl.col(each).first()) for each in one.columns])
    plan = kernels.slot(0, one.schema).select(dsl.expression(outer).alias(name))
    return replace(in_polars(context, {"Select": None}, [one], "rows", plan=plan), is_total=True)


def _as_frame(context: Translating, view: View, tree: Tree) -> View | None:
    """A lone expression that drops, adds or moves rows does so as the verb of a frame would."""
    name, options = trees.called(tree := trees.bare(tree))
    if name not in _VERBS:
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
        case "GatherEvery":
            view, place = view.with_position(context)
            return view.where(
                [f"{place} >= {options['offset']}", f"({place} - {options['offset']}) % {options['n']} = 0"]
            )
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
    is_numeric = all(each.is_numeric() for each in view.schema.values())
    if name not in ("Min", "Max", *("Sum", "Mean", "Median", "Std", "Var") * is_numeric):
        raise Unsupported(f"Polars' {name} of a frame needs all rows at once")
    return selected(context, view, _outputs([dsl.tree_of(getattr(pl.all(), name.lower())(**options or {}))], view))
