"""`Expr.list`, `Expr.struct` and `Expr.name`."""

from collections.abc import Callable
from typing import Any, Generic

from millpond.api.absences import shown_as
from millpond.api.expressions.operations import scalars, selectors
from millpond.api.expressions.public.operands import E, expressions, flattened, operand
from millpond.api.expressions.public.strings import REST, SLICE
from millpond.api.expressions.tree import ListLambda, Selector
from millpond.datatype import BIGINT, VARCHAR


@shown_as("Expr.list")
class ListMethods(Generic[E]):
    """Positions count from 0, and from the end if negative."""

    def __init__(self, expr: E) -> None:
        self._expr = expr

    def len(self) -> E:
        return self._expr._sql("len({0})", type=BIGINT)

    def get(self, index: Any, *, null_on_oob: bool = True) -> E:
        """NULL past either end; unless `null_on_oob` is false, which fails the query."""
        item = "list_extract({0}, CASE WHEN {1} < 0 THEN {1} ELSE {1} + 1 END)"
        check = "{1} >= len({0}) OR {1} < - len({0})"
        failing = f"(CASE WHEN {check} THEN error('list.get: the index is out of bounds') ELSE {item} END)"
        return self._expr._sql(item if null_on_oob else failing, index)

    def __getitem__(self, index: Any) -> E:
        return self.get(index)

    __iter__ = None

    def first(self) -> E:
        return self.get(0)

    def last(self) -> E:
        return self.get(-1)

    def slice(self, offset: Any, length: Any = None) -> E:
        return self._expr._sql(REST, offset) if length is None else self._expr._sql(SLICE, offset, length)

    def head(self, n: Any = 5) -> E:
        return self.slice(0, n)

    def tail(self, n: Any = 5) -> E:
        return self.slice(-n, n)

    def contains(self, item: Any) -> E:
        template = "(CASE WHEN {0} IS NOT NULL THEN list_position({0}, {1}) IS NOT NULL END)"
        return self._expr._test(template, item)

    def sum(self) -> E:
        return self._expr._call(scalars.list_sum)

    def mean(self) -> E:
        return self._expr._sql("list_aggr({0}, 'avg')")

    def median(self) -> E:
        return self._expr._sql("list_aggr({0}, 'median')")

    def min(self) -> E:
        return self._expr._sql("list_aggr({0}, 'min')")

    def max(self) -> E:
        return self._expr._sql("list_aggr({0}, 'max')")

    def any(self) -> E:
        return self._expr._test("list_contains({0}, true)")

    def all(self) -> E:
        return self._expr._test("(NOT list_contains({0}, false))")

    def sort(self, *, descending: bool = False, nulls_last: bool = False) -> E:
        way, nulls = "DESC" if descending else "ASC", "NULLS LAST" if nulls_last else "NULLS FIRST"
        return self._expr._sql(f"list_sort({{0}}, '{way}', '{nulls}')")

    def reverse(self) -> E:
        return self._expr._sql("array_slice({0}, -1, 1, -1)")

    def unique(self) -> E:
        """In no order. NULL counts as a value."""
        return self._expr._sql(
            "(list_distinct({0}) || CASE WHEN len({0}) > list_aggr({0}, 'count') THEN [NULL] ELSE [] END)"
        )

    def n_unique(self) -> E:
        return ListMethods(self.unique()).len()

    def drop_nulls(self) -> E:
        return self._expr._sql("list_filter({0}, lambda item: item IS NOT NULL)")

    def concat(self, other: Any) -> E:
        return self._expr._sql("({0} || {1})", other)

    def join(self, separator: str) -> E:
        """The items that are not NULL, as one string."""
        items = "CAST({0} AS VARCHAR[])"
        joined = f"(CASE WHEN len({items}) = 0 THEN '' ELSE list_aggr({items}, 'string_agg', {{1}}) END)"
        return self._expr._sql(joined, separator, type=VARCHAR)

    def eval(self, expr: E) -> E:
        """Compute an expression of `element()` for each item."""
        return self._each("list_transform", expr)

    def filter(self, predicate: E) -> E:
        """The items for which an expression of `element()` holds."""
        return self._each("list_filter", predicate)

    def _each(self, function: str, body: E) -> E:
        return self._expr._of(ListLambda(function, operand(body), inputs=(self._expr._node,)))


@shown_as("Expr.struct")
class StructMethods(Generic[E]):
    def __init__(self, expr: E) -> None:
        self._expr = expr

    def field(self, name: str | list[str], *more_names: str) -> E:
        """One column for each name, under that name. "*" stands for all fields."""
        return self._expr._select(selectors.struct_fields, wanted=tuple(flattened([name, *more_names])))

    def __getitem__(self, name: str) -> E:
        return self.field(name)

    __iter__ = None

    def unnest(self) -> E:
        return self.field("*")

    def rename_fields(self, names: list[str]) -> E:
        return self._expr._select(selectors.with_field_names, new_names=tuple(names))

    def with_fields(self, *exprs: Any, **named_exprs: Any) -> E:
        """Add or replace fields."""
        node = Selector.of(selectors.with_fields, self._expr._node, *expressions(exprs, named_exprs))
        return self._expr._of(node, exprs, list(named_exprs.values()))

    def json_encode(self) -> E:
        return self._expr._sql("CAST(to_json({0}) AS VARCHAR)", type=VARCHAR)


@shown_as("Expr.name")
class NameMethods(Generic[E]):
    """`Expr.name`: naming the results of an expression that stands for several columns."""

    def __init__(self, expr: E) -> None:
        self._expr = expr

    def map(self, function: Callable[[str], str]) -> E:
        return self._expr._select(selectors.renamed, function=function)

    def prefix(self, prefix: str) -> E:
        return self._expr._select(selectors.affixed, prefix=prefix)

    def suffix(self, suffix: str) -> E:
        return self._expr._select(selectors.affixed, suffix=suffix)
