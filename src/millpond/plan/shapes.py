"""How many rows each operator yields and how wide they are. Estimates steer speed and memory, never the answer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from millpond.plan.columns import HANDLE, UNKNOWN_ELEMENTS, Column, describe, selectivity
from millpond.plan.expressions import conjunction
from millpond.plan.functions import PICKS, keeps_several, kept_values
from millpond.plan.operators import (
    Aggregate,
    Apply,
    Call,
    Filter,
    Join,
    Lateral,
    Limit,
    Op,
    Opaque,
    Project,
    Scan,
    Union,
    Unnest,
    Window,
)
from millpond.plan.positional_join import PositionalJoin
from millpond.plan.recursion import Recursion
from millpond.records import dataclass

_BATCH_BYTES = 2 << 20
_ROUNDS = 3
_RETURNS_AN_INPUT = PICKS | {"min", "max", "median", "quantile_disc", "mode"}
_RETURNS_AN_INPUT |= {"lag", "lead", "first_value", "last_value", "nth_value"}


@dataclass(frozen=True)
class Shape:
    rows: float
    columns: Mapping[str, Column]

    def width(self, names: Iterable[str] | None = None) -> float:
        return sum(self.columns[name].width for name in (self.columns if names is None else names))

    @property
    def bytes(self) -> float:
        return self.rows * self.width()

    def batch_rows(self) -> int:
        """How many of these rows go into an Arrow batch."""
        return int(min(122_880, max(1, _BATCH_BYTES / (self.width() + 1))))

    def domain(self, names: Iterable[str]) -> float:
        """How many combinations these columns draw from."""
        columns = [self.columns[name] for name in names]
        return max(1, min(math.prod(c.distinct for c in columns), max((c.table_rows for c in columns), default=1)))

    def groups(self, names: Iterable[str]) -> float:
        """However often a join repeats a table's rows, its columns have no more combinations than it has rows."""
        tables: dict[str, list[Column]] = {}
        for name in names:
            tables.setdefault(self.columns[name].origin or name, []).append(self.columns[name])
        each = (min(math.prod(c.distinct for c in some), _most_rows(some)) for some in tables.values())
        return max(1, min(self.rows, math.prod(each)))


def _most_rows(columns: Sequence[Column]) -> float:
    return max(each.table_rows for each in columns) if columns[0].origin else math.inf


def shape(op: Op) -> Shape:
    return op.noted("shape", _shape)


def _shape(op: Op) -> Shape:
    if isinstance(op, Scan):
        return _scan(op)
    if isinstance(op, Opaque):
        rows = max((shape(part).rows for part in op.parts), default=1000)
        return Shape(rows, dict.fromkeys(op.outputs, Column(HANDLE)))
    below = shape(op.inputs[0])
    match op:
        case Project():
            return Shape(below.rows, {name: describe(expr, below.columns) for name, expr in op.items.items()})
        case Filter():
            keeps = selectivity(op.condition, below.columns) if op.keeps is None else op.keeps
            return Shape(below.rows * keeps, below.columns)
        case Unnest():
            lists = {name: describe(expr, below.columns) for name, expr in op.lists.items()}
            items = {name: Column(max(8, (c.width - HANDLE) / max(1, c.elements))) for name, c in lists.items()}
            return Shape(below.rows * max(2, *(c.elements for c in lists.values())), {**below.columns, **items})
        case Lateral():
            elements = max(describe(op.function, below.columns).elements, UNKNOWN_ELEMENTS / 2)
            return Shape(below.rows * elements, {**below.columns, **dict.fromkeys(op.outputs, Column(HANDLE))})
        case Apply():
            return Shape(below.rows * op.growth, op.outputs)
        case Aggregate():
            return _aggregate(op, below)
        case Window():
            size = below.rows / below.groups(op.partition)
            return Shape(below.rows, {**below.columns, **{n: _result(c, below, size) for n, c in op.calls.items()}})
        case Join():
            return _join(op, below, shape(op.right))
        case Union():
            return _union(op)
        case Limit():
            return Shape(min(below.rows, math.inf if op.count is None else op.count), below.columns)
        case PositionalJoin():
            return Shape(max(below.rows, shape(op.right).rows), {**below.columns, **shape(op.right).columns})
        case Recursion():
            return _recursion(op, below, shape(op.first_round))
    return below


def _scan(op: Scan) -> Shape:
    columns = {name: op.source.statistics(field) for name, field in op.fields.items()}
    if not op.source.is_arrow:  # stored rows remember their tables
        origin = next(iter(op.fields), None)
        columns = {name: replace(each, origin=origin) for name, each in columns.items()}
    return Shape(op.source.rows, columns)


def _recursion(op: Recursion, seed: Shape, first: Shape) -> Shape:
    """A few rounds like the first, or else as many as reach each row of its largest table once."""
    rows = seed.rows + max([first.rows * _ROUNDS, *(shape(table).rows for table in op.invariants.values())])
    widths = {name: max(seed.columns[name].width, first.columns[name].width) for name in op.columns}
    return Shape(rows, {name: Column(width) for name, width in widths.items()})


def _aggregate(op: Aggregate, below: Shape) -> Shape:
    groups = sum(below.groups(keys) for keys in op.sets or [op.keys])
    if op.rows_per_group:
        groups = max(1, below.rows / op.rows_per_group)
    results = {name: _result(call, below, below.rows / groups) for name, call in op.calls.items()}
    keys = {name: below.columns[name] for name in op.keys}
    return Shape(groups, {**keys, **results, **dict.fromkeys(op.groupings, Column(8, len(op.sets or ()) or 1))})


def _result(call: Call, below: Shape, group_rows: float) -> Column:
    value = describe(call.args[0], below.columns) if call.args else Column()
    if call.frame and call.frame.start.offset:
        group_rows = min(group_rows, 2 * (call.frame.start.offset.integer or UNKNOWN_ELEMENTS))
    if call.function in ("list", "string_agg"):
        count = min(group_rows, value.distinct) if call.distinct else group_rows
        return Column(HANDLE + count * value.width, elements=count)
    if keeps_several(call):
        count = min(group_rows, kept_values(call))
        return Column(HANDLE + count * value.width, elements=count)
    if call.function == "ntile" and value.high:
        return Column(8, value.high)
    if call.function in _RETURNS_AN_INPUT:
        return value
    return Column(16 if call.function == "sum" or any(call.around) else 8)


def _join(op: Join, left: Shape, right: Shape) -> Shape:
    columns = {**left.columns, **right.columns, **({op.mark: Column(1, 3)} if op.mark else {})}
    pairs = left.rows * right.rows * selectivity(conjunction(op.residual), columns)
    if op.keys:
        # Most joins follow a foreign key, whose values all lie in the smaller domain.
        domain = min(left.domain(k.left for k in op.keys), right.domain(k.right for k in op.keys))
        pairs /= max(left.rows, right.rows, 1) if math.isinf(domain) else domain
        if len(op.keys) == 1:
            one, other = left.columns[op.keys[0].left], right.columns[op.keys[0].right]
            pairs *= (
                _share_in_range(left.rows, one, other)
                if one.distinct > other.distinct
                else _share_in_range(right.rows, other, one)
            )
    if op.asof:
        pairs = left.rows
    rows = {
        "inner": pairs,
        "left": max(pairs, left.rows),
        "right": max(pairs, right.rows),
        "full": max(pairs, left.rows, right.rows),
        "semi": min(pairs, left.rows),
        "right_semi": min(pairs, right.rows),
        "right_anti": right.rows,
    }.get(op.kind, left.rows)
    return Shape(rows, {name: columns[name] for name in op.columns})


def _share_in_range(rows: float, key: Column, other: Column) -> float:
    """Of a table's rows, those whose keys the other side's could equal, as the days of a calendar that have sales.

    Rows that a filter has kept are taken to lie there as far as they can.
    """
    if key.low is None or key.high is None or other.low is None or other.high is None or math.isinf(key.table_rows):
        return 1
    if not key.type.is_integer or not key.low <= other.low <= other.high <= key.high:
        return 1
    return min(1, max(1, key.table_rows / max(1, rows)) * (other.high - other.low + 1) / (key.high - key.low + 1))


def _union(op: Union) -> Shape:
    parts = [shape(part) for part in op.parts]
    large = [part for part in parts if part.bytes > _BATCH_BYTES]  # a few stored rows seem far wider than they are

    def merged(name: str) -> Column:
        columns = [part.columns[name] for part in parts]
        distinct = max(c.distinct for c in columns) if op.is_split else sum(c.distinct for c in columns)
        width, rows = max(part.columns[name].width for part in large or parts), sum(c.table_rows for c in columns)
        return replace(columns[0], width=width, distinct=distinct, low=None, high=None, table_rows=rows, origin=None)

    return Shape(sum(part.rows for part in parts), {name: merged(name) for name in op.columns})
