"""What the algorithms for a window over one huge partition share: its rows, cut into ranges of the window's order."""

from collections.abc import Mapping
from dataclasses import replace

from millpond.plan.expressions import cast, column, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Call, Frame, Op, Scan, SortKey, Window, extend
from millpond.plan.row_numbers import can_number, numbered
from millpond.plan.split.exchange.input_order import in_input_order
from millpond.plan.split.exchange.ranges import by_range, scans
from millpond.plan.split.goal import Goal
from millpond.plan.split.lanes import piece_count
from millpond.plan.split.planner import Planner, stored_source, with_position
from millpond.records import dataclass

RANKS = ("rank", "dense_rank", "percent_rank", "cume_dist")
#: Functions that look at a row's place in the partition and ignore the frame.
PLACES = ("row_number", "ntile", "lag", "lead")


@dataclass(frozen=True)
class Stretch:
    rows: Op
    count: int
    #: The stretches, this one among them, that together hold one run of tied rows; or just this one.
    peers: range
    is_tied: bool

    def with_position(self, name: str) -> Op:
        """The rows, with a further column that tells them apart, the same each time that they are read."""
        return with_position(self.rows, name) if isinstance(self.rows, Scan) else numbered(self.rows, name)


def sees_ties(call: Call) -> bool:
    """Whether the result depends on the order among rows that tie, which a further key may settle.

    That key would leave no peers for a frame to exclude.
    """
    by_rows = call.frame is not None and call.frame.unit == "ROWS" and call.frame.exclude in (None, "CURRENT ROW")
    return call.function in PLACES or (by_rows and call.function not in RANKS)


def windows(rows: Op, order: tuple[SortKey, ...], position: str, calls: Mapping[str, Call]) -> Op:
    """The calls over `rows`, whose ties fall by `position` for those that can see it."""
    by_rows = {name: call for name, call in calls.items() if sees_ties(call)}
    by_peers = {name: call for name, call in calls.items() if name not in by_rows}
    for some, keys in ((by_rows, (*order, SortKey(position))), (by_peers, order)):
        rows = Window(rows, (), keys, some) if some else rows
    return rows


async def with_compared_key(planner: Planner, op: Window, frame: Frame) -> Window:
    """For a RANGE frame: ordered by the key in the type in which DuckDB compares it with the frame's ends.

    That is the common type of the key and of each end. Under a float offset, integers that round alike are peers.
    """
    (key,), common = op.order, fresh()
    ends = [f"{key.column} + {bound.offset.sql}" for bound in (frame.start, frame.end) if bound.offset]
    types = await planner.types(extend(op.child, {common: sql(f"coalesce({', '.join([key.column, *ends])})")}))
    if types[common] == types[key.column] or types[common].kind not in ("FLOAT", "DOUBLE"):  # others lose nothing
        return op
    rows = extend(op.child, {common: cast(column(key.column), types[common])})
    return replace(op, child=rows, order=(replace(key, column=common),))


async def stretches(
    planner: Planner, op: Window, goal: Goal, *, cut_ties: bool = True, more: float = 0
) -> list[Stretch]:
    """Tied rows keep their stored order, so a run of them that is too long can be cut anywhere.

    `more` is the memory that the algorithm takes beyond the window's own.
    """
    count = piece_count(op, own_need(op).state + more, goal)
    if can_number(op.child) and (clustered := await in_input_order(planner, op.child, op.order, count, goal)):
        return [Stretch(rows, size, range(n, n + 1), is_tied=False) for n, (rows, size) in enumerate(clustered)]
    if op.order:
        pieces = await by_range(planner, [(op.child, op.order)], count, goal, shuffle=True)
        ranges = list(zip(scans(pieces), (piece.is_tied for piece in pieces), strict=True))
    else:
        ranges = [(await planner.stored(op.child, goal), True)]
    total = max(1, sum(stored_source(scan).rows for scan, _ in ranges))
    found: list[Stretch] = []
    for scan, is_tied in ranges:
        source = stored_source(scan)
        parts = source.slices(round(count * source.rows / total)) if is_tied and cut_ties else [source]
        peers = range(len(found), len(found) + len(parts))
        found += [Stretch(replace(scan, source=part), part.rows, peers, is_tied) for part in parts]
    return found
