"""From Polars' plan to views, from the leaves up. A node that no rule can split is left to Polars in one task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import msgpack
import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree, Unsupported
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.nodes import groups, joins, pivots, projections, rows, scans, shapes
from millpond.api.polars_plans.nodes.polars_steps import in_polars, label_of, schema_of
from millpond.api.polars_plans.view import Translating, View

RULES: Mapping[str, Callable[[Translating, Tree, Sequence[View]], View]] = {
    "DataFrameScan": scans.in_memory,
    "Scan": scans.scan,
    "PythonScan": scans.scan,
    "Select": projections.select,
    "HStack": projections.with_columns,
    "Filter": projections.filtered,
    "Stats": projections.statistics,
    "Sort": rows.sort,
    "Slice": rows.slice_of,
    "Distinct": rows.distinct,
    "RowIndex": rows.row_index,
    "Union": rows.union,
    "HConcat": rows.side_by_side,
    "MergeSorted": rows.merge_sorted,
    "GroupBy": groups.group_by,
    "Pivot": pivots.pivot,
    "Join": joins.join,
    "Rename": shapes.renamed,
    "Explode": shapes.explode,
    "Unpivot": shapes.unpivot,
    "OpaquePython": shapes.python_function,
    **dict.fromkeys(("Unnest", "FillNan", "MatchToSchema"), shapes.row_for_row),
    **dict.fromkeys(("Cache", "Hint", "Rechunk"), shapes.unchanged),
}
# Made of these alone, a part of a plan is read again for each use, so that each gets its own filters and columns.
_CHEAP = ("Scan", "Select", "HStack", "Filter", "Rename", "Join")
_HEIGHT = "__POLARS_INTERNAL_HEIGHT_COLUMN"


class Translator:
    def __init__(self, context: Translating) -> None:
        self._context = context
        self._identities: dict[int, tuple[Tree, int, bool]] = {}
        self._numbers: dict[bytes, int] = {}
        self._views: dict[int, View] = {}

    def view(self, node: Tree) -> View:
        """Raises `Unsupported` if its columns cannot pass through SQL."""
        number, is_cheap = self._identity(node)
        if number not in self._views or is_cheap:
            view = self._translated(_without_height(node))
            self._views[number] = replace(view, order=view.keys, ties=()) if self._context.is_small else view
        return self._views[number]

    def _identity(self, node: Tree) -> tuple[int, bool]:
        """A number that equal nodes share, and whether it is cheap to repeat."""
        if id(node) not in self._identities:
            own = dsl.with_inputs(node, lambda below: self._identity(below)[0])
            text = msgpack.packb(own, default=lambda each: each.node if isinstance(each, dsl.Input) else hash(each))
            is_cheap = label_of(node) in _CHEAP and b"AnonymousFunction" not in text and b"Random" not in text
            is_cheap = is_cheap and all(self._identity(below)[1] for below in dsl.inputs(node))
            self._identities[id(node)] = node, self._numbers.setdefault(text, len(self._numbers)), is_cheap
        return self._identities[id(node)][1:]

    def _translated(self, node: Tree) -> View:
        context, label, below = self._context, label_of(node), dsl.inputs(node)
        views = list(map(self.view, below))
        if label == "Filter" and scans.is_left_to_polars(views[0]) and not dsl.inputs(below[0]):
            conditions = trees.expanded([node["Filter"]["predicate"]], views[0].schema)
            if len(conditions) == 1 and trees.is_row_wise(conditions[0], views[0].schema):
                return scans.scan(context, below[0], condition=dsl.expression(conditions[0]))
        try:
            if label not in RULES:
                raise Unsupported(f"Polars' {label} needs all rows at once")
            view = RULES[label](context, node, views)
            if views and list(view.schema.items()) != list(schema_of(node, views).items()):
                raise Unsupported(f"Polars gives its {label} other types than SQL would")
        except (Unsupported, pl.exceptions.PolarsError) as reason:
            if not views:
                raise
            return in_polars(context, node, views, "all", reason=str(reason).partition("\n")[0])
        return view


def _without_height(node: Tree) -> Tree:
    """Polars wraps some verbs in a column of its own, for the sake of frames that have none."""
    if label_of(node) != "Select" or _HEIGHT not in str(node["Select"]["expr"][:1]):
        return node
    (verb,) = dsl.inputs(node)
    wrapper = next(iter(dsl.inputs(verb)), None)
    if wrapper is None or label_of(wrapper) != "HStack" or _HEIGHT not in str(wrapper["HStack"]["exprs"]):
        return node
    (source,) = dsl.inputs(wrapper)
    if "Select" in verb:
        verb = {"Select": verb["Select"] | {"expr": [e for e in verb["Select"]["expr"] if e != {"Column": _HEIGHT}]}}
    return dsl.with_inputs(verb, lambda _: source) if dsl.lazy(source).collect_schema() else node
