"""How long a plan takes. Its work is counted in a few kinds, and each kind has a measured rate.

The rates only have to rank the ways to run one plan, so a faster or slower machine changes no choice.
`docs/performance.md` has the method, and the error.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from millpond.plan.clustering import is_clustered
from millpond.plan.columns import Column, describe
from millpond.plan.expressions import Expression
from millpond.plan.functions import KEEPS_ALL, keeps_several
from millpond.plan.memory import THREAD_COPIES, MemoryNeed, needs, own_need, plan_need
from millpond.plan.operators import (
    Aggregate,
    Call,
    Filter,
    Join,
    Limit,
    Op,
    Project,
    Scan,
    SetOperation,
    Sort,
    Unnest,
    Window,
)
from millpond.plan.shapes import Shape, shape
from millpond.plan.split.late_columns import narrowest
from millpond.sizes import MiB

#: Nanoseconds of one thread for each unit of work.
RATES = {
    "byte scanned": 0.7,
    "byte computed on": 0.1,
    "byte hashed": 0.3,
    "cache miss": 40.0,
    "byte held": 0.8,
    "row sorted": 80.0,
    "byte sorted": 1.5,
    "value kept": 50.0,
    "pair compared": 1.0,
    "byte spilled": 6.4,
    "byte stored": 4.0,
    "byte fetched": 1.5,
    "byte written": 3.5,
}
#: Binding a task's SQL, and passing it and its result on.
TASK_SECONDS = 0.03
# A sample, a further stage and its tasks.
_SPLIT_SECONDS = 0.4
# Of a hash table this large, a lookup finds half in the CPU's cache.
_CACHE_BYTES = 16 * MiB
# A byte of a sort key is encoded, moved and compared again and again, where others are only copied.
_KEY_COST = 4
# Against keeping one value: the buffer of a group that keeps all, and sorting each group by itself.
_BUFFER_COST, _ORDERED_COST = 12, 8
# And choosing a row for a call that has a filter, or for a CASE.
_FILTER_COST = 1 / 6
# And aggregating one row's frame from a tree of partial states, which these functions have no need of.
_FRAME_COST = 6
_BY_POSITION = {"row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"}
# A single group that does not fit takes several passes, which cost about this many shuffles.
_ONE_GROUP_COST = 3
# DuckDB narrows columns by their statistics before it holds them, but has none for a set of files.
_FULL_WIDTH_COST = 2
# An aggregate spills by appending to partitions that it has anyway. A join first makes them, for both sides.
_AGGREGATE_SPILL, _JOIN_SPILL = 1 / 4, 2
# DuckDB goes over what it has spilled again. With this many times the room in state, each byte costs double.
_DOUBLING_RATIO, _SORTS_DOUBLING_RATIO = 16, 8
# An operator whose state takes less of the room than this keeps it, while others spill or are cut.
_KEPT_SHARE = 1 / 4

Work = Mapping[str, float]


def seconds(units: Work, threads: int) -> float:
    return sum(RATES[kind] * amount for kind, amount in units.items()) / 1e9 / threads


def work(op: Op) -> Work:
    """Of the whole plan, given all the memory that it wants."""
    return op.noted("work", lambda plan: _total(_own_work(each) for each, _ in needs(plan)))


def spilling(op: Op, room: float) -> Work:
    """What DuckDB adds to that in one task with this much room for state."""
    if (ratio := plan_need(op).state / room) <= 1:
        return {}

    def spilled(each: Op, need: MemoryNeed) -> float:
        if need.spillable <= room * _KEPT_SHARE:
            return 0
        if isinstance(each, Aggregate):
            size = max(need.spillable * (1 - 1 / ratio) * _repeats(each), input_bytes(each)) * _AGGREGATE_SPILL
        elif need.dragged:
            size = (need.spillable + need.dragged) * _JOIN_SPILL
        else:
            size = input_bytes(each) * (1 + (_frames(each) if isinstance(each, Window) else 0))  # their trees spill too
            return size * (1 - 1 / ratio) * (1 + ratio / _SORTS_DOUBLING_RATIO)
        return size * (1 + ratio / _DOUBLING_RATIO)

    is_narrowed = all(len(scan.source.stamps) <= 1 for scan in op.walk() if isinstance(scan, Scan))
    return {"byte spilled": sum(spilled(*each) for each in needs(op)) * (1 if is_narrowed else _FULL_WIDTH_COST)}


def split_seconds(op: Op, room: float, threads: int) -> float:
    """What a split adds instead. An aggregate with few groups for its rows sends partial results."""

    def shuffled(each: Op, need: MemoryNeed) -> float:
        if not isinstance(each, Aggregate):
            return _unsorted_bytes(each)
        return min(_unsorted_bytes(each), need.state) * (
            _ONE_GROUP_COST if need.pinned > room * shape(each).rows else 1
        )

    moved = sum(shuffled(each, need) for each, need in needs(op) if need.state > room * _KEPT_SHARE)
    return _SPLIT_SECONDS + seconds({"byte stored": moved, "byte fetched": moved}, threads)


def input_bytes(op: Op) -> float:
    return sum(shape(rows).bytes for rows in op.inputs)


def _unsorted_bytes(op: Op) -> float:
    """Of the inputs that must be shuffled, since they are not clustered on a key that the operator can be split by."""
    keys: list[Sequence[str]] = [()] * len(op.inputs)
    match op:
        case Aggregate(sets=None):
            keys = [op.keys]
        case Window():
            keys = [op.partition or [key.column for key in op.order[:1]]]
        case Sort():
            keys = [[op.keys[0].column]]
        case Join():
            keys = [[key.left for key in op.keys], [key.right for key in op.keys]]
    pairs = zip(op.inputs, keys, strict=True)
    unsorted = ((rows, names) for rows, names in pairs if not any(is_clustered(rows, name) for name in names))
    return sum(shape(narrowest(rows, names)).bytes for rows, names in unsorted)


def _repeats(op: Aggregate) -> float:
    """An aggregate that spills no longer finds a row's group, and writes a whole state for each row."""
    if any(call.distinct for call in op.calls.values()):  # its state is about as long as its input already
        return 1
    return max(1, shape(op.child).rows * len(op.sets or [()]) / max(1, shape(op).rows * THREAD_COPIES))


def _own_work(op: Op) -> Work:
    if isinstance(op, Scan):
        return {"byte fetched" if op.source.is_arrow else "byte scanned": shape(op).bytes}
    if not op.inputs:
        return {}
    below = shape(op.inputs[0])
    match op:
        case Project():
            choices = below.rows * _FILTER_COST * sum(item.op == "case" for item in op.items.values())
            return _total([_computing(op.items.values(), below), {"value kept": choices}])
        case Filter():
            return _computing([op.condition], below)
        case Unnest():
            return _total([_computing(op.lists.values(), below), {"byte hashed": shape(op).bytes}])
        case Aggregate() if op.sorted_as is not None:
            kept = below.rows * sum(call.function != "list" for call in op.calls.values())
            lists = {"byte fetched": below.bytes, "byte hashed": below.bytes * len(op.calls), "value kept": kept}
            return _total([_sorting(below, op.keys), lists])
        case Aggregate():
            return _grouping(op, below)
        case Window() if own_need(op).state:
            calls = {"value kept": below.rows * (len(op.calls) / 2 + _frames(op) * _FRAME_COST)}
            return _total([_sorting(below, [*op.partition, *(key.column for key in op.order)]), calls])
        case Sort():
            return _sorting(below, [key.column for key in op.keys])
        case Limit(child=Sort()):
            return _hashing(below.rows, below.width(), own_need(op).state)
        case Join():
            return _joining(op, below, shape(op.right))
        case SetOperation():
            return _hashing(below.rows + shape(op.right).rows, below.width(), own_need(op).state)
    return {}


def _frames(op: Window) -> int:
    return sum(bool(op.order and call.frame) and call.function not in _BY_POSITION for call in op.calls.values())


def _computing(expressions: Iterable[Expression], below: Shape) -> Work:
    return {"byte computed on": below.rows * sum(_operand_width(each, below.columns) for each in expressions)}


def _operand_width(expr: Expression, columns: Mapping[str, Column]) -> float:
    if expr.constant is not None:
        return 0
    return sum(describe(arg, columns).width + _operand_width(arg, columns) for arg in expr.args)


def _hashing(rows: float, width: float, table: float) -> Work:
    return {
        "byte hashed": rows * (width + 8),
        "cache miss": rows * table / (table + _CACHE_BYTES),
        "byte held": table,
    }


def _sorting(rows: Shape, keys: Iterable[str]) -> Work:
    depth = math.log2(rows.rows + 2) / 20
    return {"row sorted": rows.rows * depth, "byte sorted": rows.rows * (rows.width() + _KEY_COST * rows.width(keys))}


def _grouping(op: Aggregate, below: Shape) -> Work:
    rows = below.rows * len(op.sets or [()])
    width = below.width() + 8 * len(op.calls)
    parts = [_hashing(rows, width, min(own_need(op).state, rows * width))]  # the need has margins
    for call in op.calls.values():
        if call.distinct:
            names = {*op.keys, *call.columns}
            pairs = below.groups(names)
            parts.append(_hashing(rows + pairs, below.width(names), pairs * below.width(names)))
        parts.append({"value kept": _kept(call, rows, shape(op).rows) + rows * _FILTER_COST * bool(call.filter)})
        parts.append({"byte sorted": rows * below.width(call.columns) * _KEY_COST * bool(call.order)})
    return _total(parts)


def _kept(call: Call, rows: float, groups: float) -> float:
    """A heap of the best few turns most values away."""
    if call.distinct or not (call.order or call.function in KEEPS_ALL):
        return rows * len(call.args) / 4 if keeps_several(call) else 0
    return (rows + groups * _BUFFER_COST) * (_ORDERED_COST if call.order else 1)


def _joining(op: Join, left: Shape, right: Shape) -> Work:
    given = {"byte hashed": shape(op).rows * shape(op).width(set(op.columns) & set(op.right.columns))}
    if op.asof:
        keys = (*op.keys, op.asof)
        return _total([given, _sorting(left, [k.left for k in keys]), _sorting(right, [k.right for k in keys])])
    values = min(left.domain(key.left for key in op.keys), right.domain(key.right for key in op.keys))
    pairs = {"pair compared": left.rows * right.rows / values * len(op.residual)}
    width = left.width(key.left for key in op.keys)
    return _total([given, pairs, _hashing(left.rows + right.rows, width, own_need(op).state)])


def _total(parts: Iterable[Work]) -> Work:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return total
