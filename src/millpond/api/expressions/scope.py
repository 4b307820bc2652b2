"""Where an expression stands, which decides what its aggregates and windows become."""

from collections.abc import Sequence
from dataclasses import replace

from millpond.api.expressions.select_builder import SelectBuilder
from millpond.api.expressions.sql import NOT_CONSTANT, Sql
from millpond.datatype import DataType
from millpond.errors import QueryError
from millpond.records import dataclass

# Longer text is computed once and not repeated, or nesting would double it at each level.
_REPEATABLE = 200


@dataclass(frozen=True)
class Scope:
    query: SelectBuilder
    #: The groups that aggregates and windows work in.
    partition: tuple[str, ...] = ()
    #: The order in a group, if it is not the frame's.
    order: tuple[str, ...] | None = None
    #: Whether there is one row for each group. If not, an aggregate's value is set beside each row.
    is_grouped: bool = False
    #: What the expression is for, if that leaves no room for a subquery under it.
    confined_to: str | None = None

    def type_of(self, sql: Sql) -> DataType:
        return self.query.type_of(sql)

    def once(self, sql: Sql) -> Sql:
        """The same value, in a form that may be written several times."""
        is_cheap = sql.value is not NOT_CONSTANT or (len(sql.text) <= _REPEATABLE and not sql.is_volatile)
        if is_cheap or self.is_grouped or self.confined_to:
            return sql
        name = self.query.computed(sql.text, is_volatile=sql.is_volatile)
        return replace(sql, text=name, is_volatile=False, zero_like=None, joined_by=None)

    def aggregate(self, function: str, *args: Sql | str, only: str | None = None, in_order: bool = False) -> str:
        """An aggregate over the rows that its arguments ask for, and for which `only` holds."""
        rows = Sql("*").on_rows_of([arg for arg in args if isinstance(arg, Sql)])
        inside = ("DISTINCT " if rows.is_distinct else "") + ", ".join(map(str, args))
        if in_order:
            order = rows.order or ((f"{args[0]} ASC NULLS FIRST",) if rows.is_distinct else self.row_order())
            inside += f" ORDER BY {', '.join(order)}"
        where = (*rows.where, only) if only else rows.where
        return self.place(f"{function}({inside})" + (f" FILTER (WHERE {' AND '.join(where)})" if where else ""))

    def place(self, call: str) -> str:
        """An aggregate call, as it can stand here."""
        if self.is_grouped:
            return call
        self.query.reorders = True
        return self.window(call, order=())

    def window(self, call: str, frame: str = "", order: Sequence[str] | None = None) -> str:
        self.check_room()
        return self.query.window(call, self.partition, self.order if order is None else order, frame)

    def check_room(self) -> None:
        if self.confined_to:
            raise QueryError(f"{self.confined_to} works on one value at a time, and takes no aggregate or window")

    def row_order(self) -> tuple[str, ...]:
        self.check_room()
        return self.order or (self.query.position(),)

    @property
    def rows(self) -> "Scope":
        """The scope of an aggregate's arguments."""
        return replace(self, is_grouped=False)
