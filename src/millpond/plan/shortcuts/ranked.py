"""Recognising a filter that keeps only the first places of a ranking window."""

from millpond.plan.expressions import Expression, conjuncts
from millpond.plan.operators import Filter, Op, Window
from millpond.records import dataclass

# Each group keeps a heap of this many, which stops being cheaper than sorting it.
_MOST_PLACES = 100


@dataclass(frozen=True)
class Ranked:
    window: Window
    function: str
    #: The last place that can pass.
    places: int


def ranked(op: Op) -> Ranked | None:
    """A filter whose share is known has been through a shortcut already."""
    if not isinstance(op, Filter) or op.keeps is not None or not isinstance(window := op.child, Window):
        return None
    call, *others = window.calls.values()  # DuckDB repeats a call that is both selected and tested
    if any(other.function != call.function or other.order for other in (call, *others)):
        return None
    if call.function not in ("row_number", "rank", "dense_rank"):
        return None
    bounds = [last for term in conjuncts(op.condition) if (last := _last_place(term, window)) is not None]
    is_few = bounds and 1 <= min(bounds) <= _MOST_PLACES
    return Ranked(window, call.function, min(bounds)) if is_few and window.partition else None


def _last_place(term: Expression, window: Window) -> int | None:
    if term.op not in ("=", "<=", "<", "between") or term.args[0].name not in window.calls:
        return None
    limit = term.args[-1].integer
    return None if limit is None else limit - (term.op == "<")
