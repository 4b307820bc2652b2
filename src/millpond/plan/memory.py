"""How much memory each operator takes in DuckDB. `tests/plan/test_estimates.py` holds the factors to measured peaks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from millpond.plan.columns import HANDLE, VECTOR_ROWS, describe, working_width
from millpond.plan.expressions import Expression
from millpond.plan.functions import KEEPS_ALL, PICKS, QUANTILES, keeps_several, kept_values, streams
from millpond.plan.operators import (
    Aggregate,
    Apply,
    Call,
    Filter,
    Join,
    Limit,
    Op,
    Project,
    Scan,
    SetOperation,
    Shared,
    Sort,
    Unnest,
    Window,
)
from millpond.plan.shapes import Shape, shape
from millpond.records import dataclass

# A hash table's row carries its hash and a validity mask, and has about two slots that point to it.
_HASH_ROW = 32
# Threads fill hash tables of their own, which hold the same groups until they are merged.
THREAD_COPIES = 2
# With this many rows for each copy every thread meets all groups, and merging their tables takes this share more.
_REPEATS_TO_FILL, _MERGING_SHARE = 4, 0.5
# Sorting holds each key in a form of its own beside the row, and part of the input twice while it merges.
_SORT_FACTOR = 1.3
# DuckDB 2.0 can leak this much for each input row of an aggregate with few groups and a sum among several functions.
_LEAK_PER_ROW = 8
_LEAK_GROUPS = 1024


@dataclass(frozen=True)
class MemoryNeed:
    #: State that DuckDB can move to disk.
    spillable: float = 0
    #: State that it cannot.
    pinned: float = 0
    #: Buffers of each thread, which smaller pieces do not shrink.
    buffers: float = 0
    #: What else would go to disk with the spillable state: a join's other side.
    dragged: float = 0

    def __add__(self, other: "MemoryNeed") -> "MemoryNeed":
        return MemoryNeed(
            self.spillable + other.spillable,
            self.pinned + other.pinned,
            self.buffers + other.buffers,
            self.dragged + other.dragged,
        )

    @property
    def state(self) -> float:
        return self.spillable + self.pinned

    def total(self, threads: int) -> float:
        return self.state + self.buffers * threads


def needs(op: Op) -> Iterator[tuple[Op, MemoryNeed]]:
    """Each operator of the plan with its own need. A sort under a limit keeps only the rows that it will return."""
    operators = list(op.walk())
    topped = {o.child for o in operators if isinstance(o, Limit) and o.count is not None and isinstance(o.child, Sort)}
    return ((operator, own_need(operator)) for operator in operators if operator not in topped)


def plan_need(op: Op) -> MemoryNeed:
    """All state is counted as if it were held at once, but only the largest scan's buffers: scans take turns."""
    return op.noted("need", _plan_need)


def _plan_need(op: Op) -> MemoryNeed:
    each = list(needs(op))
    scans = max((need.buffers for o, need in each if isinstance(o, Scan)), default=0)
    return sum((need for o, need in each if not isinstance(o, Scan)), MemoryNeed(buffers=scans))


def own_need(op: Op) -> MemoryNeed:
    return op.noted("own", _own_need)


def _own_need(op: Op) -> MemoryNeed:
    if isinstance(op, Scan):
        return MemoryNeed(buffers=op.source.buffer_bytes(list(op.fields.values())))
    if not op.inputs:
        return MemoryNeed()
    below = shape(op.inputs[0])
    match op:
        case Project():
            return _evaluation(op.items.values(), below)
        case Filter():
            return _evaluation([op.condition], below)
        case Unnest():
            return _evaluation(op.lists.values(), below)
        case Apply() if op.keys:
            return MemoryNeed(_sorted(below, 2 * below.width(op.keys)))
        case Aggregate():
            return _aggregate(op, below)
        case Window():
            if not op.partition and not op.order and all(map(streams, op.calls.values())):
                return MemoryNeed()
            keys = [*op.partition, *(key.column for key in op.order)]
            results = shape(op).width(op.calls)
            return MemoryNeed(_sorted(below, below.width(keys) + results) * 1.2)
        case Join():
            return _join(op, below, shape(op.right))
        case SetOperation():
            return MemoryNeed((below.rows + shape(op.right).rows) * (below.width() + _HASH_ROW))
        case Sort():
            return MemoryNeed(_sorted(below, below.width(key.column for key in op.keys)))
        case Limit(child=Sort(), count=int(count)):
            return MemoryNeed(pinned=min(below.rows, count + op.offset) * (below.width() + _HASH_ROW) * 5)
        case Shared():
            return MemoryNeed(below.bytes)
    return MemoryNeed()


def leak(op: Aggregate) -> float:
    functions = [call.function for call in op.calls.values()]
    leaks = op.keys and len(functions) > 1 and "sum" in functions and shape(op).rows <= _LEAK_GROUPS
    return shape(op.child).rows * _LEAK_PER_ROW if leaks else 0


def group_bytes(op: Aggregate) -> float:
    """The states of one group, less what grows with its rows."""
    below = shape(op.child)
    return 8 + sum(
        _call(replace(call, distinct=False), op, replace(below, rows=0), 1).state for call in op.calls.values()
    )


def held_bytes(rows: Shape) -> float:
    """The hash table of a join that holds these rows."""
    return rows.rows * (rows.width() + _HASH_ROW) * 1.2


def _evaluation(expressions: Iterable[Expression], below: Shape) -> MemoryNeed:
    return MemoryNeed(buffers=min(below.rows, VECTOR_ROWS) * sum(working_width(e, below.columns) for e in expressions))


def _sorted(rows: Shape, more_width: float) -> float:
    return rows.rows * (rows.width() + more_width + 16) * _SORT_FACTOR


def _join(op: Join, left: Shape, right: Shape) -> MemoryNeed:
    if op.asof or (op.residual and not op.keys and min(left.rows, right.rows) > 1000):  # both sides are sorted
        return MemoryNeed(_sorted(left, 16) + _sorted(right, 16))
    return MemoryNeed(held_bytes(right), dragged=left.bytes)


def _aggregate(op: Aggregate, below: Shape) -> MemoryNeed:
    if op.sorted_as is not None:  # it could spill, but one thread reads its runs, so several pieces are always quicker
        order = {key.column for call in op.calls.values() for key in call.order}
        return MemoryNeed(pinned=_sorted(below, below.width({*op.keys, *order})))
    groups = shape(op).rows
    copies = min(below.rows * len(op.sets or [()]), groups * THREAD_COPIES)
    need = MemoryNeed(copies * (below.width(op.keys) + _HASH_ROW), leak(op))
    need = sum((_call(call, op, below, copies) for call in op.calls.values()), need)
    # Past half of its limit DuckDB starts to spill, and writes twenty times the state of grouped quantiles to do so.
    # Heaps fare no better, and grouping sets each get only a share of that half.
    is_touchy = op.keys and (op.sets or any(c.function in QUANTILES or keeps_several(c) for c in op.calls.values()))
    if is_touchy:
        return need + MemoryNeed(need.state)
    return need + MemoryNeed(need.spillable * _MERGING_SHARE) if below.rows > copies * _REPEATS_TO_FILL else need


def _call(call: Call, op: Aggregate, below: Shape, groups: float) -> MemoryNeed:
    values = [describe(arg, below.columns).width for arg in call.args if arg.columns]
    rows, need = below.rows * len(op.sets or [()]), MemoryNeed()
    if call.distinct:
        names = {*op.keys, *call.columns}
        rows = below.groups(names)
        need = MemoryNeed(min(below.rows, rows * THREAD_COPIES) * (below.width(names) + _HASH_ROW))
    if call.order:  # every row is buffered, in lists of each group's own, and sorted at the end
        width = sum(values) + below.width(key.column for key in call.order)
        need += MemoryNeed(groups * 128, rows * width * 1.5 + groups * 96)
    if call.function in QUANTILES:
        return need + MemoryNeed(groups * 48, rows * sum(values) * 2 + groups * 32)
    if call.function in KEEPS_ALL:
        growth = {"list": 2.2, "string_agg": 2.8}.get(call.function, 1.5)  # their buffers double as they fill
        return need + MemoryNeed(groups * 32, rows * sum(values) * growth + groups * 80)
    if call.function in ("approx_quantile", "reservoir_quantile", "approx_top_k"):
        return need + MemoryNeed(groups * 16, min(rows * 32, groups * 20_000) + groups * 256)
    if call.function in ("min", "max", *PICKS):  # a long value lies outside the group's row, where it cannot spill
        groups *= kept_values(call)
        inline = sum(min(width, HANDLE) + 8 for width in values)
        return need + MemoryNeed(
            groups * inline, groups * sum(width - HANDLE for width in values if width > HANDLE) * 1.3
        )
    return need + MemoryNeed(groups * {"count": 8, "count_star": 8, "sum": 24, "avg": 24}.get(call.function, 64))
