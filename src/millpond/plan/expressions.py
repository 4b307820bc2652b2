"""Expressions. Their SQL is DuckDB's own and stays opaque; the tree beside it serves only for estimates."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property

from millpond.datatype import DataType
from millpond.records import dataclass

# Random, so that no name, field or string of a user's can be the same as one of the planner's names.
_PREFIX = f"mp_{os.urandom(4).hex()}_"
FRESH_NAME = re.compile(rf"\b{_PREFIX}\d+\b")
_numbers = itertools.count(1)


def fresh() -> str:
    """A column name that nothing else has. Plans use only such names, so they need neither quoting nor scopes."""
    return f"{_PREFIX}{next(_numbers)}"


@dataclass(frozen=True, eq=False)
class Expression:
    #: "column", "constant", "cast", a comparison such as "=", "and", "or", or a function's name.
    op: str
    args: tuple["Expression", ...]
    #: A column's name, a constant's text, or a cast's type.
    detail: str
    #: Called only when the SQL is needed, which for a query that runs whole is never.
    render: Callable[[], str]
    is_volatile: bool = False

    @cached_property
    def sql(self) -> str:
        return self.render()

    @cached_property
    def columns(self) -> frozenset[str]:
        if self.op == "column":
            return frozenset([self.detail])
        return frozenset().union(*(arg.columns for arg in self.args))

    @property
    def name(self) -> str | None:
        """The column that it merely refers to."""
        return self.detail if self.op == "column" else None

    @property
    def constant(self) -> str | None:
        """The text of a constant, seen through casts."""
        if self.op == "cast":
            return self.args[0].constant
        return self.detail if self.op == "constant" else None

    @property
    def integer(self) -> int | None:
        text = self.constant
        return int(text) if text and re.fullmatch(r"-?\d+", text) else None


def column(name: str) -> Expression:
    return Expression("column", (), name, lambda: name)


def integer(value: int) -> Expression:
    return Expression("constant", (), str(value), lambda: str(value))


def cast(value: Expression, target: DataType) -> Expression:
    return Expression("cast", (value,), target.name, lambda: f"CAST({value.sql} AS {target})", value.is_volatile)


def sql(text: str, op: str = "sql") -> Expression:
    """An expression that the planner wrote itself. `op` names a function whose result it resembles in size."""
    return Expression(op, tuple(map(column, dict.fromkeys(FRESH_NAME.findall(text)))), "", lambda: f"({text})")


def conjunction(terms: Iterable[Expression]) -> Expression:
    args = tuple(terms)
    volatile = any(arg.is_volatile for arg in args)
    return Expression("and", args, "", lambda: " AND ".join(f"({arg.sql})" for arg in args) or "true", volatile)


def conjuncts(condition: Expression) -> list[Expression]:
    return [term for arg in condition.args for term in conjuncts(arg)] if condition.op == "and" else [condition]
