"""The verbs that change a frame's shape."""

from collections.abc import Sequence
from typing import Any, Self

from millpond.api.expr import functions, nodes, values
from millpond.api.expr.core import resolved
from millpond.api.expr.step import Step
from millpond.api.grouping import GroupBy
from millpond.api.steps import groups, rows, shapes
from millpond.api.steps.base import Steps
from millpond.errors import QueryError


class Reshaping(Steps):
    def explode(self, columns: Any, *more_columns: Any, empty_as_null: bool = False, keep_nulls: bool = True) -> Self:
        """One row for each item of these lists, which must be equally long in each row.

        An empty list gives no row, unless `empty_as_null`. A NULL gives one row, if `keep_nulls`.
        """
        listed = self._columns([columns, *more_columns])
        return self._row_wise(lambda step: shapes.exploded(step, listed, bool(empty_as_null), bool(keep_nulls)))

    def unnest(self, columns: Any, *more_columns: Any, separator: str | None = None) -> Self:
        """Replace each of these structs by its fields. With a `separator`, their names start with the struct's."""
        structs = self._columns([columns, *more_columns])

        def fields(name: str) -> Any:
            found = functions.col(name).struct.unnest()
            return found if separator is None else found.name.prefix(name + separator)

        given = [fields(name) if name in structs else name for name in self.schema]
        return self._row_wise(lambda step: rows.select(step, resolved(step, given)))

    def unpivot(
        self, on: Any = None, *, index: Any = None, variable_name: str = "variable", value_name: str = "value"
    ) -> Self:
        """Make a row of each value in the columns `on`, beside the `index` columns. By default, all others are `on`."""
        kept = self._columns([] if index is None else index)
        melted = [name for name in self.schema if name not in kept] if on is None else self._columns(on)
        return self._row_wise(lambda step: shapes.unpivoted(step, melted, kept, variable_name, value_name))

    def pivot(
        self,
        on: Any,
        on_columns: Any = None,
        *,
        index: Any = None,
        values: Any = None,
        aggregate_function: Any = None,
        sort_columns: bool = True,
        separator: str = "_",
    ) -> Self:
        """Make a column of each value in the columns `on`, and a row of each in the columns `index`.

        Args:
            on_columns: The values that become columns. Without them, a query runs now to find them.
            values: The columns that fill the cells. Either this or `index` may be left out, to mean all the rest.
            aggregate_function: first, last, sum, min, max, mean, median, len, count, or an aggregate of `element()`.
                With none, several values for one cell fail the query.
            sort_columns: If false, the columns are in the order of their first rows.
        """
        if index is None and values is None:
            raise QueryError("pivot needs index, values or both")
        across, down, shown = (self._columns([] if given is None else given) for given in (on, index, values))
        if not across:
            raise QueryError("give at least one column to pivot on")
        rest = [name for name in self.schema if name not in (*across, *down, *shown)]
        down, shown = rest if index is None else down, rest if values is None else shown
        headings = self._headings(across, sort_columns) if on_columns is None else _listed(on_columns, across)
        cells = groups.pivot_cells(across, headings, shown, aggregate_function, separator)
        if down:
            return GroupBy(self, list(map(nodes.column, down)), self._is_ordered).agg(cells)
        return self._anew(lambda step: rows.select(step, resolved(step, cells)))

    def _headings(self, across: Sequence[str], is_sorted: bool) -> Sequence[Sequence[Any]]:
        found = GroupBy(self, list(map(nodes.column, across)), not is_sorted).agg()
        step = Step(found)
        query = rows.sort(step, across, False, False, False) if is_sorted else step.select(step.unchanged())
        headings = found._derive(f"{query} LIMIT {groups.MOST_PIVOTED + 1}")._rows()
        if len(headings) > groups.MOST_PIVOTED:
            raise QueryError(
                f"pivot would make more than {groups.MOST_PIVOTED} columns; filter first, or give on_columns"
            )
        return headings

    def describe(
        self, percentiles: Sequence[float] | float | None = (0.25, 0.5, 0.75), *, interpolation: str = "linear"
    ) -> Self:
        """A row each for count, null_count, mean, std, min, the percentiles and max. All are exact."""
        shares = [percentiles] if isinstance(percentiles, int | float) else sorted(percentiles or ())
        return self._anew(lambda step: groups.described(step, shares, interpolation))


def _listed(on_columns: Any, across: Sequence[str]) -> list[Sequence[Any]]:
    headings = [item if len(across) > 1 else (item,) for item in values.members(on_columns)]
    if any(not isinstance(heading, tuple | list) or len(heading) != len(across) for heading in headings):
        raise QueryError(f"each of on_columns needs a value for each of {', '.join(across)}")
    return headings
