"""What a node of Polars' plan has become: a step, its columns by Polars' names, and the order of its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace

import polars as pl

from millpond.api.polars_plans import dsl, kernels
from millpond.api.polars_plans.carriers import Dtype
from millpond.api.polars_plans.graph import ColumnNames, PlanColumn, PlanStep, RowOrderKey, SqlStep, order_by, passed
from millpond.engine.session.engine import Engine
from millpond.records import dataclass


@dataclass(frozen=True)
class Translating:
    """What all rules of one translation share."""

    engine: Engine
    #: With little data, rows come as they would from one thread of Polars, though it promises no such order.
    is_small: bool
    #: Whether SQL may compute what it can fail on, as by an overflow where Polars wraps around.
    may_compute: bool
    column: ColumnNames = field(default_factory=ColumnNames)

    def columns(self, schema: Mapping[str, Dtype]) -> dict[str, PlanColumn]:
        return {name: self.column(dtype) for name, dtype in schema.items()}


def piece_of(place: object, size: int) -> str:
    """Rounding towards zero makes the piece there twice as wide, which does no harm."""
    return f"({place}) // {size}"


@dataclass(frozen=True)
class View:
    step: PlanStep
    columns: Mapping[str, PlanColumn]
    #: The order that Polars promises, and further keys that would settle its ties.
    order: tuple[RowOrderKey, ...] = ()
    ties: tuple[RowOrderKey, ...] = ()
    #: Whether no two rows agree in all of those.
    is_total: bool = False
    #: Whether the step gives its rows in that order without a sort.
    is_sorted: bool = False
    #: Columns in which no two rows all agree.
    unique: frozenset[PlanColumn] | None = None

    @staticmethod
    def numbered(step: PlanStep, columns: Mapping[str, PlanColumn], position: PlanColumn) -> "View":
        return View(step, columns, (RowOrderKey(position),), is_total=True, is_sorted=True)

    @property
    def schema(self) -> dict[str, Dtype]:
        return {name: each.dtype for name, each in self.columns.items()}

    @property
    def keys(self) -> tuple[RowOrderKey, ...]:
        return (*self.order, *self.ties)

    @property
    def kept(self) -> list[PlanColumn]:
        """All that later nodes can ask for."""
        return list(dict.fromkeys([*self.columns.values(), *(key.column for key in self.keys)]))

    def slot(self, number: int = 0) -> dsl.Tree:
        return dsl.read(kernels.slot(number, self.schema).serialize())

    def extended(self, items: Mapping[PlanColumn, str], *, keeps_order: bool = True) -> "View":
        """Its step with further columns, which have no names of Polars' yet."""
        step = SqlStep((self.step,), passed(self.step.columns) | dict(items), lambda rows: f"FROM {rows}")
        return replace(self, step=step, is_sorted=self.is_sorted and keeps_order) if items else self

    def where(self, conditions: Iterable[str]) -> "View":
        text = " AND ".join(f"({each})" for each in conditions)
        step = SqlStep((self.step,), passed(self.step.columns), lambda rows: f"FROM {rows} WHERE {text}")
        return replace(self, step=step) if text else self

    def settled(self, context: Translating) -> "View":
        """In an order without ties, so that all steps which go by it agree."""
        if self.is_total:
            return replace(self, order=self.keys, ties=())
        view = self.extended({(number := context.column(pl.Int64())): "row_number() OVER ()"})
        return replace(view, order=(*self.keys, RowOrderKey(number)), ties=(), is_total=True)

    def with_position(self, context: Translating) -> tuple["View", PlanColumn]:
        """And each row's place, from 0."""
        position = context.column(pl.Int64())
        is_free = self.is_sorted or not self.keys
        view = self if is_free else self.settled(context)
        view = view.extended(
            {position: f"row_number() OVER ({order_by(() if is_free else view.order)}) - 1"}, keeps_order=is_free
        )
        return replace(view, order=(RowOrderKey(position),), ties=(), is_total=True, is_sorted=is_free), position

    def checked_sorted(self, context: Translating, key: PlanColumn) -> "View":
        """Polars raises an error if the rows are not sorted by the key."""
        if self.order[:1] and self.order[0].column == key and not self.order[0].descending:
            return self
        view, before = self.settled(context), context.column(key.dtype)
        view = view.extended({before: f"lag({key}) OVER ({order_by(view.order)})"}, keeps_order=False)
        return view.where([f"CASE WHEN {before} > {key} THEN error('not sorted') ELSE true END"])

    def overlapped(self, context: Translating, place: PlanColumn, reach: int, size: int) -> tuple["View", PlanColumn]:
        """Each row once for every piece of `size` that is within `reach` of its place, and that piece's number."""
        pieces = f"range({piece_of(f'{place} - {reach}', size)}, {piece_of(f'{place} + {reach}', size)} + 1)"
        piece = context.column(pl.Int64())
        return self.extended({piece: f"unnest(coalesce({pieces}, error('no place')))"}), piece

    def renamed_apart(self, context: Translating) -> "View":
        """With columns of its own, as a side of a join needs, since the other may be the same step."""
        new = {old: context.column(old.dtype) for old in self.kept}
        step = SqlStep((self.step,), {own: old.name for old, own in new.items()}, lambda rows: f"FROM {rows}")
        order, ties = (tuple(replace(key, column=new[key.column]) for key in keys) for keys in (self.order, self.ties))
        unique = (
            frozenset(map(new.__getitem__, self.unique))
            if self.unique is not None and self.unique <= set(new)
            else None
        )
        columns = {name: new[each] for name, each in self.columns.items()}
        return View(step, columns, order, ties, self.is_total, self.is_sorted, unique)
