"""Leaving a whole node to Polars: on batches, on groups, or on all of its rows."""

from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl

from millpond.api.polars_plans import dsl
from millpond.api.polars_plans.dsl import Tree
from millpond.api.polars_plans.graph import PlanColumn, PolarsStep, RowOrderKey
from millpond.api.polars_plans.view import Translating, View

_PLACE = "__millpond_place"


def over_slots(node: Tree, views: Sequence[View]) -> pl.LazyFrame:
    slots = (view.slot(number) for number, view in enumerate(views))
    return dsl.lazy(dsl.with_inputs(node, lambda _: next(slots)))


def schema_of(node: Tree, views: Sequence[View]) -> pl.Schema:
    """A slot would do too, but has to be pickled."""
    empty = (dsl.read(pl.LazyFrame(schema=view.schema).serialize()) for view in views)
    return dsl.lazy(dsl.with_inputs(node, lambda _: next(empty))).collect_schema()


def label_of(node: Tree) -> str:
    variant, payload = dsl.parts(node)
    return dsl.parts(payload["function"])[0] if variant == "MapFunction" else variant


def hidden(columns: Sequence[PlanColumn]) -> dict[str, PlanColumn]:
    """Names under which Polars can pass on columns that the user does not see."""
    return {f"__millpond_{each}": each for each in columns}


def in_polars(
    context: Translating,
    node: Tree,
    views: Sequence[View],
    unit: Literal["rows", "groups", "each", "all"],
    keys: Sequence[Sequence[PlanColumn]] | None = None,
    *,
    plan: pl.LazyFrame | None = None,
    same: Mapping[str, PlanColumn] | None = None,
    carried: Sequence[PlanColumn] = (),
    reason: str = "",
) -> View:
    """Its rows are ordered by their place in the result of each call.

    `plan` stands in for the node. The columns that are the `same` as an input's keep their names, and are not shown.
    """
    plan, same = over_slots(node, views) if plan is None else plan, same or {}
    columns = context.columns({name: dtype for name, dtype in plan.collect_schema().items() if name not in same})
    place = context.column(pl.get_index_type())
    step = PolarsStep(
        tuple(view.step for view in views),
        unit,
        plan.with_row_index(_PLACE).serialize(),
        [view.columns for view in views],
        {_PLACE: place, **columns, **same},
        [() if unit == "rows" else view.order for view in views],
        keys or [()] * len(views),
        carried,
        is_per_group=unit == "each",
        label=f"Polars {label_of(node)}",
        reason=reason,
    )
    return View(step, columns, (RowOrderKey(place),), is_total=unit == "all", is_sorted=unit == "all")
