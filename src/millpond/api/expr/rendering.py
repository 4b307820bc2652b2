"""Expressions as plain SQL over a frame's own columns, for verbs that put them into a query of their own."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from millpond.api.expr import nodes
from millpond.api.expr.core import Flags, ordering, resolved
from millpond.api.expr.scope import Scope
from millpond.api.expr.step import Step

if TYPE_CHECKING:
    from millpond.api.base import FrameBase


def row_sql(
    frame: "FrameBase", verb: str, exprs: Iterable[Any], named: Mapping[str, Any] | None = None
) -> list[tuple[str, str]]:
    """Each column's name and SQL. `verb` is named in the error for an aggregate or a window."""
    scope = Scope(Step(frame), confined_to=verb)
    return [(node.name, scope.values(node).text) for node in resolved(scope.step, exprs, named)]


def sort_sql(
    frame: "FrameBase", verb: str, by: Iterable[Any], descending: Flags = False, nulls_last: Flags = False
) -> str:
    """What follows ORDER BY."""
    scope = Scope(Step(frame), confined_to=verb)
    return ", ".join(scope.render(nodes.resolve(ordering(by, descending, nulls_last), scope.step)[0]).order)
