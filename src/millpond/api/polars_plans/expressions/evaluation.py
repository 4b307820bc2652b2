"""Giving a view a column for each of some expressions.

What is not row-wise in one is taken out, and computed first: by SQL's windows; by Polars on whole groups or on pieces
that overlap; or as a last resort by Polars on all rows of just the columns that it reads.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from millpond.api.polars_plans import dsl, kernels
from millpond.api.polars_plans.carriers import Dtype
from millpond.api.polars_plans.dsl import Tree, Unsupported, parts
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.expressions.aggregates import aggregate_sql
from millpond.api.polars_plans.expressions.scalars import NoSql, ScalarSql, is_plain, need
from millpond.api.polars_plans.expressions.windows import reach, span, window_sql
from millpond.api.polars_plans.graph import PlanColumn, PolarsStep, RowOrderKey, SqlStep, order_by, passed
from millpond.api.polars_plans.view import Translating, View, piece_of

# The rows of a piece that overlaps its neighbours, unless the overlap calls for more.
_PIECE_ROWS, _SMALL_PIECE_ROWS = 1 << 16, 4
#: A piece of a time series is so many times as long as the window.
SPANS_IN_A_PIECE = 8


class Evaluator:
    def __init__(self, context: Translating, view: View) -> None:
        self.context, self.view = context, view
        #: The view's columns, and those that stand for parts of expressions.
        self.scope = dict(view.columns)
        #: What an aggregate or a window is within, and an order that goes before the view's.
        self.partition: Sequence[PlanColumn] = ()
        self._first: tuple[RowOrderKey, ...] = ()

    @property
    def schema(self) -> Mapping[str, Dtype]:
        return {name: each.dtype for name, each in self.scope.items()}

    @property
    def order(self) -> tuple[RowOrderKey, ...]:
        return (*self._first, *self.view.order)

    def dtype(self, tree: Tree) -> Dtype:
        return trees.dtype_of(tree, self.schema)

    def settled_order(self) -> tuple[RowOrderKey, ...]:
        self.view = self.view.settled(self.context)
        return self.order

    def over(self, order: Sequence[RowOrderKey], frame: str = "", also: Sequence[PlanColumn] = ()) -> str:
        keys = ", ".join(map(str, [*self.partition, *also]))
        return f" OVER ({f'PARTITION BY {keys}' * bool(keys)}{order_by(order)}{frame})"

    def place_in_group(self, order: Sequence[RowOrderKey]) -> PlanColumn:
        return self._added(f"row_number(){self.over(order)} - 1", pl.Int64(), keeps_order=False)

    def column(self, tree: Tree) -> PlanColumn:
        return self.columns([tree])[0]

    def columns(self, given: Sequence[Tree]) -> list[PlanColumn]:
        """Each must give a value for every row, or one for all."""
        found: dict[int, PlanColumn] = {}
        items, left = {}, {}
        for number, tree in enumerate(map(self.row_wise, given)):
            variant, name = parts(trees.bare(tree))
            if variant == "Column":
                found[number] = self.scope[name]
                continue
            found[number] = self.context.column(self.dtype(tree))
            if (text := self.sql(tree)) is None:
                left[found[number]] = tree
            else:
                items[found[number]] = text
        self.view = self.view.extended(items)
        if left:
            self._in_polars(left, "rows")
        return list(found.values())

    def sql(self, tree: Tree) -> str | None:
        """Of a row-wise expression."""
        before = self.view
        if self.context.may_compute or trees.is_constant(tree):
            with contextlib.suppress(NoSql):
                return ScalarSql(self.scope, lambda text, dtype: self._added(text, dtype).name).sql(tree)
        self.view = before
        return None

    def order_keys(
        self, given: Sequence[Tree], descending: Sequence[bool], nulls_last: Sequence[bool]
    ) -> list[RowOrderKey]:
        """What SQL would sort otherwise is sorted by the bytes that Polars encodes it as."""
        keys = []
        for number, column in enumerate(self.columns(given)):
            down, last = descending[number % len(descending)], nulls_last[number % len(nulls_last)]
            if is_plain(column.dtype):
                keys.append(RowOrderKey(column, down, last))
            else:
                encoded = dsl.expression(self.named(column))._row_encode(descending=down, nulls_last=last)
                keys.append(RowOrderKey(self.column(dsl.tree_of(encoded.cast(pl.Binary)))))
        return keys

    def named(self, column: PlanColumn, like: Tree | None = None) -> Tree:
        """An expression that reads it, with the output name of the one that it is `like`."""
        self.scope[name := f"__millpond_{column}"] = column
        own = next(iter(trees.outputs(like, self.schema))) if like else name
        return {"Alias": [{"Column": name}, own]}

    def row_wise(self, tree: Tree) -> Tree:
        """The same values, from columns that are added for all else."""
        if trees.is_row_wise(tree, self.schema):
            return tree
        if not trees.keeps_length(tree, self.schema):
            raise Unsupported(f"{_label(tree)} changes the number of rows")
        for attempt in (self._by_window, self._by_operands, self._by_neighbours, self._by_time):
            with self._trying():
                return attempt(tree)
        if self.partition:
            raise Unsupported(f"{_label(tree)} needs its whole group")
        return self.named(self._at_once(tree), tree)

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        before = self.view, self.partition, self._first
        try:
            yield
        except (NoSql, Unsupported):
            self.view = before[0]
        finally:
            self.partition, self._first = before[1:]

    def _added(self, text: str, dtype: Dtype, *, keeps_order: bool = True) -> PlanColumn:
        self.view = self.view.extended({(column := self.context.column(dtype)): text}, keeps_order=keeps_order)
        return column

    def _by_window(self, tree: Tree) -> Tree:
        name, options = trees.called(tree)
        if name == "Over":
            return self._over(tree, options)
        text = (
            aggregate_sql(self, tree, self.over(())) if trees.is_scalar(tree, self.schema) else window_sql(self, tree)
        )
        return self.named(self._added(text, self.dtype(tree), keeps_order=False), tree)

    def _over(self, tree: Tree, options: Tree) -> Tree:
        if options["mapping"] != "GroupsToRows" or self.partition:
            raise NoSql
        keys = self.columns(options["partition_by"])
        with self._trying():
            if options["order_by"]:
                by, how = options["order_by"]
                is_several = trees.called(by)[0] == "RowEncode" and not how["descending"]
                need(is_several or trees.called(by)[0] != "RowEncode")
                given = trees.operands(by) if is_several else [by]
                self._first = tuple(self.order_keys(given, [how["descending"]], [how["nulls_last"] and not is_several]))
            self.partition = keys
            return self.named(self.column(options["function"]), tree)
        if not keys:
            raise NoSql
        column = self.context.column(self.dtype(tree))
        self._in_polars({column: tree}, "groups", keys)
        return self.named(column, tree)

    def _by_operands(self, tree: Tree) -> Tree:
        if parts(tree)[0] in ("Over", "Agg", "Rolling"):
            raise NoSql
        probes: dict[str, Dtype] = {}

        def stand_in(operand: Tree) -> Tree:
            if trees.is_constant(operand):
                return operand
            probes[name := f"__millpond_probe{len(probes)}"] = self.dtype(operand)
            return {"Column": name}

        probe = trees.with_operands(tree, stand_in)
        if not probes or not trees.is_row_wise(probe, {**self.schema, **probes}):
            raise NoSql
        return trees.with_operands(tree, self.row_wise)

    def _by_neighbours(self, tree: Tree) -> Tree:
        name, _ = trees.called(tree)
        if self.partition or ((rows := reach(tree)) is None and name != "String.Strptime"):
            raise NoSql
        source, *others = trees.operands(tree)
        if trees.is_scalar(source, self.schema) or not all(map(trees.is_constant, others)):
            raise NoSql
        value, column = dsl.expression(self.named(self.column(source))), self.context.column(self.dtype(tree))

        def over(new: pl.Expr) -> Tree:
            return trees.with_operands(tree, lambda operand: dsl.tree_of(new) if operand is source else operand)

        if rows is None:  # the format is that of the first value, so each batch is shown that one first
            first = dsl.expression(self.row_wise(dsl.tree_of(value.first(ignore_nulls=True))))
            self._in_polars({column: dsl.tree_of(dsl.expression(over(first.head(1).append(value))).slice(1))}, "rows")
        else:
            self.view, place = self.view.with_position(self.context)
            size = max(4 * rows, _SMALL_PIECE_ROWS if self.context.is_small else _PIECE_ROWS)
            self._overlapping(column, over(value), place, rows, size)
        return self.named(column, tree)

    def _by_time(self, tree: Tree) -> Tree:
        name, options = trees.called(tree)
        need(name in ("Rolling", "RollingExprBy") and not self.partition and self.context.may_compute)
        given = trees.operands(tree)
        need(all(trees.is_row_wise(each, self.schema) for each in given[name == "Rolling" :]))
        index, column = self.column(given[1]), self.context.column(self.dtype(tree))
        durations = [options["period"], options["offset"]] if name == "Rolling" else [options["options"]["window_size"]]
        width = span(index.dtype, *durations)
        self.view = self.view.checked_sorted(self.context, index) if name == "Rolling" else self.view
        self._overlapping(column, tree, self.stored(index), width, SPANS_IN_A_PIECE * width)
        return self.named(column, tree)

    def stored(self, index: PlanColumn) -> PlanColumn:
        """A date or a time as the number that it is stored as."""
        return self.column(dsl.tree_of(dsl.expression(self.named(index)).to_physical().cast(pl.Int64)))

    def _overlapping(self, column: PlanColumn, tree: Tree, place: PlanColumn, width: int, size: int) -> None:
        self.view, piece = self.view.overlapped(self.context, place, width, size)
        self._in_polars({column: tree}, "groups", [piece], within=piece)
        self.view = self.view.where([f"{piece_of(place, size)} = {piece}"])

    def _at_once(self, tree: Tree) -> PlanColumn:
        view, place = self.view.with_position(self.context)
        self.view, column, same = view, self.context.column(self.dtype(tree)), self.context.column(pl.Int64())
        self._in_polars({column: tree}, "all")
        made = SqlStep((self.view.step,), {column: column.name, same: place.name}, lambda rows: f"FROM {rows}")
        items = passed([*view.step.columns, column])
        step = SqlStep((view.step, made), items, lambda rows, new: f"FROM {rows} JOIN {new} ON {place} = {same}")
        self.view = replace(view, step=step, is_sorted=False)
        return column

    def _in_polars(
        self,
        made: Mapping[PlanColumn, Tree],
        unit: Literal["rows", "groups", "all"],
        keys: Sequence[PlanColumn] = (),
        within: PlanColumn | None = None,
    ) -> None:
        view, expressions = self.view, {column.name: dsl.expression(tree) for column, tree in made.items()}
        names = (name for tree in made.values() for name in trees.columns_read(tree, self.schema))
        reads = {name: self.scope[name] for name in names} or {"__millpond_any": view.step.columns[0]}
        if within:
            reads[within.name] = within
            expressions = {name: each.over(within.name) for name, each in expressions.items()}
        slot = kernels.slot(0, {name: each.dtype for name, each in reads.items()})
        plan = slot.with_columns(**expressions).select(list(expressions)).serialize()
        label = _label(next(iter(made.values())))
        step = PolarsStep(
            (view.step,),
            unit,
            plan,
            [reads],
            {column.name: column for column in made},
            [() if unit == "rows" else view.order],
            [keys],
            view.step.columns,
            label=f"Polars {label}",
            reason=f"Polars' {label} needs all rows at once" * (unit == "all"),
        )
        self.view = replace(view, step=step, is_sorted=view.is_sorted and unit == "rows")


def _label(tree: Tree) -> str:
    return trees.called(trees.bare(tree))[0]
