"""The SQL that a node has become, with what the nodes above need to know of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from millpond.datatype import DataType
from millpond.records import dataclass

NOT_CONSTANT: Any = object()


@dataclass(frozen=True)
class Sql:
    """Text that is safe as an operand: a name, a call, or something in brackets."""

    text: str
    #: Where it is known without asking DuckDB.
    type: DataType | None = None
    #: The Python value, if it is one.
    value: Any = NOT_CONSTANT
    is_volatile: bool = False
    #: Cheaper text that is zero exactly when this is.
    zero_like: str | None = None
    #: The operator, if the text is operands joined by it, in brackets.
    joined_by: str | None = None
    #: Which rows an aggregate of it is to see, and in which order.
    where: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    is_distinct: bool = False

    def __str__(self) -> str:
        return self.text

    @property
    def changes_rows(self) -> bool:
        return bool(self.where or self.order or self.is_distinct)

    def on_rows_of(self, operands: Sequence["Sql"]) -> "Sql":
        """For the rows that all these choose, in the first order that one of them gives."""
        return replace(
            self,
            where=tuple(dict.fromkeys(term for operand in operands for term in operand.where)),
            order=next((operand.order for operand in operands if operand.order), ()),
            is_distinct=any(operand.is_distinct for operand in operands),
        )


def direction(descending: bool, nulls_last: bool) -> str:
    return f"{'DESC' if descending else 'ASC'} NULLS {'LAST' if nulls_last else 'FIRST'}"
