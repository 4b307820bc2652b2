"""`mp.sum("v")` for `mp.col("v").sum()`, and its like."""

from typing import Any

from millpond.api.expr import functions, nodes
from millpond.api.expr.core import expressions, flattened, frames_of
from millpond.api.expr.expression import Expr


def _each(columns: tuple[Any, ...]) -> Expr:
    listed = list(flattened(columns))
    if not listed:
        raise TypeError("give at least one column; mp.len() counts rows")
    several = nodes.deferred(lambda _, *inputs: [node for found in inputs for node in found], *expressions(listed))
    return Expr(several, frames_of(listed))


def sum(*columns: Any) -> Expr:
    return _each(columns).sum()


def mean(*columns: Any) -> Expr:
    return _each(columns).mean()


def median(*columns: Any) -> Expr:
    return _each(columns).median()


def min(*columns: Any) -> Expr:
    return _each(columns).min()


def max(*columns: Any) -> Expr:
    return _each(columns).max()


def count(*columns: Any) -> Expr:
    return _each(columns).count() if columns else functions.len().alias("count")


def n_unique(*columns: Any) -> Expr:
    return _each(columns).n_unique()


def first(*columns: Any) -> Expr:
    return _each(columns).first()


def last(*columns: Any) -> Expr:
    return _each(columns).last()
