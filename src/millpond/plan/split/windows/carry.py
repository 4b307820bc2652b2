"""Ranks and running aggregates over one huge partition: each range computes its own, and adds what came before.

Before: sum(x) OVER (ORDER BY t ROWS UNBOUNDED PRECEDING). After, for each range of t: the same within the range,
plus the sum of the earlier ranges' totals. What has no such sum, like stddev, combines DuckDB's aggregate states.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.functions import EXPORTS_STATE, MERGED_BY, is_mergeable
from millpond.plan.operators import Aggregate, Bound, Call, Frame, Join, JoinKey, Op, Window, call, extend, select
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.split.aggregates.partial import PartialState, states_of
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import Together
from millpond.plan.split.planner import Planner
from millpond.plan.split.windows.stretch import RANKS, Stretch, stretches, windows
from millpond.records import dataclass

# How a range's own running value `{0}` takes in the carried one `{1}`; either is NULL if it has seen no value.
COMBINED = {
    **dict.fromkeys(("count", "count_star", "count_if", "regr_count", "sum"), "coalesce({0} + {1}, {0}, {1})"),
    **dict.fromkeys(("min", "bool_and"), "least({0}, {1})"),
    **dict.fromkeys(("max", "bool_or"), "greatest({0}, {1})"),
    "product": "coalesce({0} * {1}, {0}, {1})",
    "bit_and": "coalesce({0} & {1}, {0}, {1})",
    "bit_or": "coalesce({0} | {1}, {0}, {1})",
    "bit_xor": "coalesce(xor({0}, {1}), {0}, {1})",
}
_BY_STATE = EXPORTS_STATE - {"first"} | {"combine_aggr"}
# What a state for each row costs, with its grouping, sorting and joining. Sketches take far more than other states.
_STATE_BYTES = 320
_SKETCH_BYTES = 4096
_THROUGH_PEERS = Frame("RANGE", Bound("unbounded"), Bound("current"))


def kind(op: Window, function: Call) -> bool:
    frame = function.frame
    if function.function in ("row_number", *RANKS):
        return not function.order
    if function.function == "ntile":
        return not function.order and (function.args[0].integer or 0) > 0
    is_running = frame is not None and {frame.start.kind, frame.end.kind} == {"unbounded", "current"}
    is_plain = frame is not None and not frame.exclude and (is_mergeable(function) or _is_combining(function))
    return is_running and is_plain and function.function in (*COMBINED, *_BY_STATE)


async def needed_states(planner: Planner, op: Window, types: Mapping[str, DataType]) -> dict[str, PartialState]:
    """For the calls that have no plain components, and that are not yet in terms of states."""
    by_state = {
        name: c
        for name, c in op.calls.items()
        if c.function in _BY_STATE and not _is_combining(c) and (c.function, types[name].kind) != ("avg", "DOUBLE")
    }
    return await states_of(planner, op.child, by_state)


async def split(planner: Planner, op: Window, goal: Goal) -> list[Op]:
    types = await planner.types(op)
    states = await needed_states(planner, op, types)
    width = sum(_SKETCH_BYTES if op.calls[name].function.startswith("approx") else _STATE_BYTES for name in states)
    states |= {
        name: PartialState(replace(c, frame=None), c.args[0].detail) for name, c in op.calls.items() if _is_combining(c)
    }
    parts = await stretches(planner, op, goal, more=shape(op).rows * width)
    carry = await _carry(planner, op, parts, states, goal)
    pieces = []
    for index in range(len(parts)):
        piece = _Piece(op, parts, index, carry)
        values = {name: sql(types[name].cast(piece.value(name, c))) for name, c in op.calls.items()}
        pieces.append(prune(piece.plan(values), op.columns))
    return pieces if goal.depth else await planner.divide_all(pieces, goal.for_piece())


def _is_combining(function: Call) -> bool:
    """Whether it is what a first split left of a call that goes by states."""
    return function.function == "combine_aggr" and function.args[0].op == "state"


def components(function: Call) -> list[Call]:
    """The aggregates from which a running call is carried over."""
    if function.function == "avg":
        return [replace(function, function="sum"), replace(function, function="count")]
    return [function] if function.function in COMBINED else []


def from_components(function: Call, values: list[str]) -> str:
    return f"{values[0]}::DOUBLE / nullif({values[1]}, 0)" if function.function == "avg" else values[0]


@dataclass(frozen=True)
class _Carry:
    """What each range takes over from the others."""

    #: One row for each range, whose number is in the column `index`.
    totals: Op | None
    index: str
    #: For each call, its columns in `totals`.
    columns: dict[str, list[str]]
    states: dict[str, PartialState]
    #: How many different keys start in each range.
    distinct: list[int]


async def _carry(
    planner: Planner, op: Window, parts: list[Stretch], states: dict[str, PartialState], goal: Goal
) -> _Carry:
    carried = {name: [states[name].exporting] if name in states else components(c) for name, c in op.calls.items()}
    columns, index = {name: [fresh() for _ in each] for name, each in carried.items()}, fresh()
    calls = {
        total: replace(component, frame=None, order=())
        for name, each in carried.items()
        for total, component in zip(columns[name], each, strict=True)
    }
    each_total = (prune(Aggregate(part.rows, (), calls), list(calls)) for part in parts)
    totals = await planner.store_tagged(list(each_total), index, goal) if calls else None
    is_dense = op.order and any(c.function == "dense_rank" for c in op.calls.values())

    async def distinct(number: int, part: Stretch) -> int:
        if not is_dense or len(part.peers) != 1:
            return int(part.peers.start == number)
        keys = Aggregate(part.rows, tuple(dict.fromkeys(key.column for key in op.order)), {})
        counted = Aggregate(keys, (), {(name := fresh()): call("count_star")})
        ((count,),) = await planner.rows(prune(counted, [name]), goal, guess=[(part.count,)])
        return int(count)

    return _Carry(totals, index, columns, states, await Together(distinct(*each) for each in enumerate(parts)))


class _Piece:
    def __init__(self, op: Window, parts: list[Stretch], index: int, carry: _Carry) -> None:
        self._op, self._parts, self._index, self._carry = op, parts, index, carry
        self._peers = parts[index].peers
        self._local: dict[str, Call] = {}
        #: The state of each single row, and the windows that combine those.
        self._exported: dict[str, Call] = {}
        self._combining: dict[str, Call] = {}
        self._carried: dict[str, Call] = {}
        self._flags: dict[str, Expression] = {}

    def value(self, name: str, function: Call) -> str:
        total, peers = self._rows(range(len(self._parts))), self._peers
        match function.function:
            case "row_number":
                return self._row_number()
            case "ntile":
                return _tile(f"({self._row_number()} - 1)", total, min(function.args[0].integer or 1, max(1, total)))
            case "rank" | "percent_rank":
                rank = f"({self._own(Call('rank'))} + {self._rows(range(peers.start))})"
                return rank if function.function == "rank" else f"({rank} - 1)::DOUBLE / {max(1, total - 1)}"
            case "dense_rank":
                return f"{self._own(Call('dense_rank'))} + {sum(self._carry.distinct[: peers.start])}"
            case "cume_dist":
                others = self._rows(range(peers.stop)) - self._parts[self._index].count
                return f"({self._own(Call('count_star', frame=_THROUGH_PEERS))} + {others})::DOUBLE / {max(1, total)}"
        if name in self._carry.states:
            return self._by_state(function, self._carry.states[name], *self._carry.columns[name])
        running = [self._running(c, t) for c, t in zip(components(function), self._carry.columns[name], strict=True)]
        return from_components(function, running)

    def plan(self, values: dict[str, Expression]) -> Op:
        rows, order = self._parts[self._index].rows, self._op.order
        op: Op = Window(rows, (), order, self._local)
        if self._exported:  # DuckDB exports no state from a window, so each row is a group first
            position, same = fresh(), fresh()
            rows = self._parts[self._index].with_position(position)
            each = Aggregate(rows, tuple(dict.fromkeys((position, *(k.column for k in order)))), self._exported)
            states = windows(replace(each, rows_per_group=1), order, position, self._combining)
            states = select(extend(states, {same: column(position)}), [same, *self._combining])
            op = Join(windows(rows, order, position, self._local), states, "inner", (JoinKey(position, same),))
        if self._carry.totals:
            op = Join(op, Aggregate(extend(self._carry.totals, self._flags), (), self._carried), "inner")
        return extend(op, values)

    def _rows(self, indexes: range) -> int:
        return sum(self._parts[index].count for index in indexes)

    def _own(self, function: Call) -> str:
        self._local[name := fresh()] = function
        return name

    def _row_number(self) -> str:
        return f"({self._own(Call('row_number'))} + {self._rows(range(self._index))})"

    def _running(self, function: Call, total: str) -> str:
        carried = self._earlier(function, call(MERGED_BY[function.function], total))
        return COMBINED[function.function].format(self._own(function), carried)

    def _by_state(self, function: Call, state: PartialState, total: str) -> str:
        assert function.frame
        if _is_combining(function):
            own = self._own(function)
        else:
            self._exported[single := fresh()] = state.exporting
            self._combining[own := fresh()] = replace(state.combining(single), frame=function.frame)
        both = [self._earlier(function, state.combining(total)), own]
        both = both if function.frame.start.kind == "unbounded" else both[::-1]
        combined = f"combine({', '.join(state.restored(name).sql for name in both)})"
        return combined if _is_combining(function) else f"finalize({combined})"

    def _earlier(self, function: Call, merging: Call) -> str:
        """The column that merges the totals of the other ranges in the call's frame."""
        assert function.frame
        index, peers = self._carry.index, range(self._index, self._index + 1)
        peers = peers if function.frame.unit == "ROWS" else self._peers
        side = f"{index} < {peers.stop}" if function.frame.start.kind == "unbounded" else f"{index} >= {peers.start}"
        self._flags[flag := fresh()] = sql(f"{side} AND {index} <> {self._index}")
        self._carried[carried := fresh()] = replace(merging, filter=flag)
        return carried


def _tile(position: str, total: int, tiles: int) -> str:
    """The first `total % tiles` tiles hold one row more than the rest."""
    size, larger = max(1, total // tiles), total % tiles
    rest = f"{larger} + ({position} - {larger * (size + 1)}) // {size}"
    return f"1 + CASE WHEN {position} < {larger * (size + 1)} THEN {position} // {size + 1} ELSE {rest} END"
