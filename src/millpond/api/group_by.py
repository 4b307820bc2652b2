"""A frame's rows in groups, waiting to be aggregated."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

from millpond.api.absences import shown_as
from millpond.api.arguments import names
from millpond.api.arguments.checks import whole_number
from millpond.api.expressions import kinds
from millpond.api.expressions.public import functions
from millpond.api.expressions.public.expr import Expr
from millpond.api.expressions.public.operands import expressions, operand
from millpond.api.expressions.tree import ExprNode
from millpond.api.frames.value import Verb
from millpond.api.frames.verbs import groups, rows
from millpond.datatype import BOOLEAN, DataType
from millpond.errors import QueryError


class Groupable(Protocol):
    """What a `GroupBy` needs of the `DataFrame` that made it."""

    @property
    def schema(self) -> dict[str, str]: ...
    def map_groups(self, by: Any, function: Callable[..., Any]) -> Self: ...
    def _row_wise(self, verb: Verb) -> Self: ...
    def _anew(self, verb: Verb) -> Self: ...


Frame = TypeVar("Frame", bound=Groupable)


@shown_as("GroupBy")
class GroupBy(Generic[Frame]):
    """Made by `DataFrame.group_by`. NULL is a key like any other."""

    def __init__(self, frame: Frame, keys: Sequence[ExprNode], maintain_order: bool) -> None:
        if not keys:
            raise QueryError("give at least one key to group by; select aggregates a whole frame")
        names.check_new(key.name for key in keys)
        self._frame, self._keys, self._maintain_order = frame, keys, maintain_order

    def agg(self, /, *aggs: Any, **named_aggs: Any) -> Frame:
        """One row for each group: its keys, then these aggregates. A column with no aggregate gives a list."""
        given = expressions(aggs, named_aggs)
        return self._frame._anew(
            partial(groups.aggregated, keys=self._keys, aggs=given, maintain_order=self._maintain_order)
        )

    def map_groups(self, function: Callable[..., Any], **options: Any) -> Frame:
        """`DataFrame.map_groups`, by these keys."""
        return self._frame.map_groups(self._keys, function, **options)

    def len(self, name: str = "len") -> Frame:
        """The number of rows in each group."""
        return self.agg(functions.len().alias(name))

    def count(self) -> Frame:
        """The same as `len("count")`."""
        return self.len("count")

    def _numbers(self) -> Expr:
        keys = {key.name for key in self._keys}
        schema = {name: DataType.parse(kind) for name, kind in self._frame.schema.items() if name not in keys}
        return functions.col([name for name, kind in schema.items() if kinds.is_number(kind) or kind == BOOLEAN])

    def sum(self) -> Frame:
        """Of each column of numbers, as are `mean` and `median`."""
        return self.agg(self._numbers().sum())

    def mean(self) -> Frame:
        return self.agg(self._numbers().mean())

    def median(self) -> Frame:
        return self.agg(self._numbers().median())

    def min(self) -> Frame:
        """Of each column that is not a key, as are the aggregates below."""
        return self.agg(functions.all().min())

    def max(self) -> Frame:
        return self.agg(functions.all().max())

    def first(self) -> Frame:
        return self.agg(functions.all().first())

    def last(self) -> Frame:
        return self.agg(functions.all().last())

    def n_unique(self) -> Frame:
        return self.agg(functions.all().n_unique())

    def head(self, n: int = 5) -> Frame:
        """The first `n` rows of each group, with the frame's columns."""
        return self._ranked(functions.row_index(), n)

    def tail(self, n: int = 5) -> Frame:
        return self._ranked(functions.len() - 1 - functions.row_index(), n)

    def _ranked(self, place: Expr, n: int) -> Frame:
        condition = operand(place.over(self._keys) < whole_number("n", n, 0))
        return self._frame._row_wise(partial(rows.filtered, condition=condition))

    def __repr__(self) -> str:
        return f"<millpond.GroupBy of {', '.join(repr(key.name) for key in self._keys)}>"
