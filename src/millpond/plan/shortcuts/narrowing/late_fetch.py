"""Work on wide Parquet rows: do it on the columns that it reads, and fetch the others afterwards by row number.

Before: Window(t). After: t joined by row number with Window(t's keys, arguments and row numbers).
DISTINCT ON is the same, which DuckDB plans as one arg_min for each column.
"""

from collections.abc import Sequence
from dataclasses import replace

from millpond.plan.expressions import fresh
from millpond.plan.memory import held_bytes, own_need
from millpond.plan.operators import (
    Aggregate,
    Call,
    Filter,
    Join,
    JoinKey,
    Op,
    Project,
    Scan,
    Window,
    call,
    extend,
    select,
    union,
)
from millpond.plan.prune import prune
from millpond.plan.row_numbers import can_number, first_number, numbered
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.ranked import ranked
from millpond.plan.sources.parquet.source import Parquet
from millpond.plan.split.exchange.partitioning import ByRange, Side, prefers_rescan
from millpond.plan.split.exchange.sampling import rows_per_key
from millpond.plan.split.goal import Goal
from millpond.plan.split.lanes import piece_count
from millpond.plan.split.planner import Planner, with_scan

NAME = "wide columns fetched last"
_NUMBER_BYTES = 8


def applies(op: Op, goal: Goal) -> bool:
    if isinstance(op, Aggregate):
        return _picks_one_row(op) and can_number(op.child) and not goal.holds(own_need(op).state)
    found = ranked(op)
    window = found.window if found else op.child if isinstance(op, Filter) else op
    if not isinstance(window, Window) or not can_number(window.child) or goal.holds(own_need(window).state):
        return False
    if found:
        return len(set(found.wanted) - set(window.partition)) > 1 or _spares(found.filter, window)
    return _spares(op, window)


async def rewritten(planner: Planner, op: Op, goal: Goal) -> Op:
    number = fresh()
    if isinstance(op, Aggregate):
        own, key = fresh(), next(iter(op.calls.values())).args[1].sql
        best = Aggregate(numbered(op.child, own), op.keys, {number: call("arg_min", own, key)})
        best = replace(best, rows_per_group=await rows_per_key(planner, op.child, op.keys, goal))
        rows = extend(op.child, {name: each.args[0] for name, each in op.calls.items()})
        return union(await _fetched(planner, rows, prune(best, [number]), number, op.columns, goal), is_split=True)
    found = ranked(op)
    top = found.filter if found else op
    window = top.child if isinstance(top, Filter) else top
    assert isinstance(window, Window)
    narrow: Op = window.with_inputs(numbered(window.child, number))
    narrow = prune(narrow if top is window else top.with_inputs(narrow), [number, *window.calls])
    if found:  # how many rows stay is known only once they are chosen
        narrow = await planner.store(narrow, goal)
    wanted = [*found.wanted, *window.calls] if found else top.columns
    pieces = await _fetched(planner, window.child, narrow, number, wanted, goal)
    return union([piece if op is top else op.with_inputs(piece) for piece in pieces], is_split=True)


def _spares(top: Op, window: Window) -> bool:
    """Whether the columns that are merely carried are wider than a row's number."""
    read = {*window.partition, *(key.column for key in window.order)}.union(*(c.columns for c in window.calls.values()))
    read |= top.condition.columns if isinstance(top, Filter) else set()
    return shape(window.child).width(set(window.child.columns) - read) > _NUMBER_BYTES


def _picks_one_row(op: Aggregate) -> bool:
    """A sort key is never NULL, so such calls all take their values from the same row."""
    calls = list(op.calls.values())
    if len(calls) < 2 or not op.keys or op.sets is not None or not isinstance(op.child, Project):
        return False
    if any(len(c.args) != 2 or not c.args[0].name or not c.args[1].name for c in calls):
        return False
    key = calls[0].args[1].sql
    is_alike = all(replace(c, args=()) == Call("arg_min_null") and c.args[1].name == key for c in calls)
    return is_alike and op.child.items[key].op == "create_sort_key"


async def _fetched(planner: Planner, rows: Op, found: Op, number: str, columns: Sequence[str], goal: Goal) -> list[Op]:
    """Pieces with `columns`, from `found` and from the one of `rows` that each of its rows names in `number`."""
    own = fresh()
    wide = prune(numbered(rows, own), [own, *(name for name in rows.columns if name in columns)])
    scan = next(wide.walk())
    assert isinstance(scan, Scan)
    slices = scan.source.slices(piece_count(wide, held_bytes(shape(found)), goal))
    ranges = ByRange(tuple(str(first_number(part)) for part in slices[1:] if isinstance(part, Parquet)))
    is_small = goal.holds(shape(found).bytes * ranges.count, 4)
    side = Side(found := await planner.stored(found, goal) if is_small else found, number, ranges)
    if not prefers_rescan(found, 1 if is_small else ranges.count, goal):
        await side.shuffle(planner, goal)
    pieces = []
    for n, part in enumerate(slices):
        own_rows = side.take(range(n, n + 1), part.rows / max(1, scan.source.rows))
        joined = Join(with_scan(wide, replace(scan, source=part)), own_rows, "inner", (JoinKey(own, number),))
        pieces.append(select(joined, columns))
    return pieces
