"""Dropping the columns that nothing reads, so that they are neither estimated nor shuffled.

Before: Sort(Project(Scan(a, b, c), a, b + 1), a), of which only a is read. After: Sort(Scan(a), a).
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from millpond.plan.operators import (
    Aggregate,
    Filter,
    Join,
    Lateral,
    Limit,
    Op,
    Project,
    Scan,
    Shared,
    Sort,
    Union,
    Unnest,
    Whole,
    Window,
    select,
)

_T = TypeVar("_T")


def prune(op: Op, wanted: Sequence[str]) -> Op:
    """`op` with exactly the wanted columns."""
    return select(_Pruner().narrow(op, set(wanted)), wanted)


class _Pruner:
    def __init__(self) -> None:
        self._shared: dict[Op, Op] = {}

    def exactly(self, op: Op, wanted: set[str]) -> Op:
        return select(self.narrow(op, wanted), [name for name in op.columns if name in wanted])

    def narrow(self, op: Op, wanted: set[str]) -> Op:
        """`op` with at least the wanted columns."""
        match op:
            case Scan():
                return replace(op, fields=_only(op.fields, wanted))
            case Project():
                items = _only(op.items, wanted)
                child = self.narrow(op.child, _read(set(), (expr.columns for expr in items.values())))
                if _only_selects(child):
                    child = child.inputs[0]
                narrowed = Project(child, items)
                return select(child, list(items)) if _only_selects(narrowed) else narrowed
            case Filter():
                return op.with_inputs(self.narrow(op.child, wanted | op.condition.columns))
            case Unnest():
                return op.with_inputs(self.exactly(op.child, _read(wanted, (e.columns for e in op.lists.values()))))
            case Lateral():
                return op.with_inputs(self.exactly(op.child, wanted | op.function.columns))
            case Aggregate():
                calls = _only(op.calls, wanted)
                child = self.exactly(op.child, _read(op.keys, (call.columns for call in calls.values())))
                return replace(op, child=child, calls=calls)
            case Window():
                if not (calls := _only(op.calls, wanted)):
                    return self.narrow(op.child, wanted)
                keys = {*wanted, *op.partition, *(key.column for key in op.order)}
                child = self.exactly(op.child, _read(keys, (call.columns for call in calls.values())))
                return replace(op, child=child, calls=calls)
            case Join():
                needed = _read(wanted, (term.columns for term in op.conditions))
                return op.with_inputs(self.exactly(op.left, needed), self.exactly(op.right, needed))
            case Union():
                return op.with_inputs(*(self.exactly(part, wanted) for part in op.parts))
            case Sort():
                return op.with_inputs(self.exactly(op.child, wanted | {key.column for key in op.keys}))
            case Limit() | Whole():
                return op.with_inputs(self.narrow(op.child, wanted))
            case Shared():
                if op not in self._shared:
                    self._shared[op] = Shared(self.exactly(op.child, set(op.columns)))
                return self._shared[op]
        return op.with_inputs(*(self.exactly(child, set(child.columns)) for child in op.inputs))


def _only_selects(op: Op) -> bool:
    return isinstance(op, Project) and all(name == expr.name for name, expr in op.items.items())


def _only(items: Mapping[str, _T], wanted: set[str]) -> dict[str, _T]:
    return {name: item for name, item in items.items() if name in wanted}


def _read(names: Iterable[str], more: Iterable[frozenset[str]]) -> set[str]:
    return set(names).union(*more)
