"""Recognising a filter that keeps only the first places of a ranking window."""

from dataclasses import replace

from millpond.datatype import SHORT_INTEGERS
from millpond.plan.expressions import Expression, conjuncts
from millpond.plan.operators import Filter, Op, Project, Window
from millpond.records import dataclass

#: Kinds of which `min`, `max` and the comparisons agree with a sort, and are quick.
PLAIN_ORDER = {*SHORT_INTEGERS, "DECIMAL", "FLOAT", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"}
# DuckDB keeps no larger heap for a group.
_MOST_PLACES = 100_000


@dataclass(frozen=True)
class Ranked:
    #: The filter, or a projection of it.
    top: Op
    filter: Filter
    window: Window
    function: str
    #: The last place that can pass.
    places: int

    @property
    def wanted(self) -> list[str]:
        """The columns of the window's input that are still read after it."""
        items = self.top.items.values() if isinstance(self.top, Project) else None
        read = self.filter.condition.columns.union(
            *([self.top.columns] if items is None else (i.columns for i in items))
        )
        return [name for name in self.window.child.columns if name in read]

    def over(self, placed: Op) -> Op:
        """The top, over rows that have their places, and of which hardly any are behind the last."""
        kept = replace(self.filter, child=placed, keeps=1)
        return kept if self.top is self.filter else self.top.with_inputs(kept)


def ranked(top: Op) -> Ranked | None:
    """A filter whose share is known has been through a shortcut already."""
    op = top.child if isinstance(top, Project) else top
    if not isinstance(op, Filter) or op.keeps is not None or not isinstance(window := op.child, Window):
        return None
    call, *others = window.calls.values()  # DuckDB repeats a call that is both selected and tested
    if any(other.function != call.function or other.order for other in (call, *others)):
        return None
    if call.function not in ("row_number", "rank", "dense_rank"):
        return None
    bounds = [last for term in conjuncts(op.condition) if (last := _last_place(term, window)) is not None]
    is_few = bounds and 1 <= min(bounds) <= _MOST_PLACES
    return Ranked(top, op, window, call.function, min(bounds)) if is_few and window.partition else None


def _last_place(term: Expression, window: Window) -> int | None:
    if term.op not in ("=", "<=", "<", "between") or term.args[0].name not in window.calls:
        return None
    limit = term.args[-1].integer
    return None if limit is None else limit - (term.op == "<")
