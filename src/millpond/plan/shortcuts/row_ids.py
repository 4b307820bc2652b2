"""Numbering the rows of Parquet files, and fetching their wide columns by those numbers at the end.

A row's number is its file's followed by its place in the file, so each slice of the scan has one range of them.
"""

from dataclasses import replace

from millpond.plan.expressions import column, fresh, sql
from millpond.plan.memory import held_bytes
from millpond.plan.operators import Filter, Join, JoinKey, Op, Project, Scan, extend, select
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.sources.parquet import Parquet
from millpond.plan.split.context import Context, with_scan
from millpond.plan.split.goal import Goal
from millpond.plan.split.lanes import piece_count
from millpond.plan.split.partitioning import ByRange, Side, prefers_rescan

_ROW_BITS = 40
_MOST_FILES = 1 << 22


def can_number(op: Op) -> bool:
    scan = op
    while isinstance(scan, Project | Filter):
        scan = scan.child
    if not isinstance(scan, Scan) or not isinstance(source := scan.source, Parquet) or not source.can_slice:
        return False
    # A condition on a file's path drops files from the list, which numbers the others anew.
    reads_path = {"filename", "file_index", *source.shared.set.path_fields} & set(scan.fields.values())
    return is_cheap(op) and not reads_path and source.files.stop < _MOST_FILES


def spared_width(op: Op, needed: set[str]) -> float:
    """The bytes of each row that need not be carried along if they can be fetched later."""
    return shape(op).width(set(op.columns) - needed) if can_number(op) else 0


def numbered(op: Op, name: str) -> Op:
    """`op`, for which `can_number` holds, with the rows' numbers in a further column."""
    if isinstance(op, Scan):
        file, row = fresh(), fresh()
        scan = replace(op, fields={**op.fields, file: "file_index", row: "file_row_number"})
        number = sql(f"{file}::BIGINT * {1 << _ROW_BITS} + {row}")
        return select(extend(scan, {name: number}), [*op.columns, name])
    below = numbered(op.inputs[0], name)
    return Project(below, {**op.items, name: column(name)}) if isinstance(op, Project) else op.with_inputs(below)


def fetched(context: Context, rows: Op, found: Op, number: str, columns: tuple[str, ...], goal: Goal) -> list[Op]:
    """Pieces with `columns`, from `found` and from the one of `rows` that each of its rows names in `number`."""
    found = prune(found, [number, *(name for name in found.columns if name in columns and name not in rows.columns)])
    own = fresh()
    wide = prune(numbered(rows, own), [own, *(name for name in rows.columns if name in columns)])
    scan = next(wide.walk())
    assert isinstance(scan, Scan)
    slices = scan.source.divide(piece_count(wide, held_bytes(shape(found)), goal))
    ranges = ByRange(tuple(str(_first_number(part)) for part in slices[1:] if isinstance(part, Parquet)))
    is_small = goal.holds(shape(found).bytes * ranges.count, 4)
    side = Side(found := context.store(found, goal) if is_small else found, number, ranges)
    if not prefers_rescan(found, 1 if is_small else ranges.count, goal):
        side.shuffle(context, goal)
    pieces = []
    for n, part in enumerate(slices):
        own_rows = side.take(range(n, n + 1), part.rows / max(1, scan.source.rows))
        joined = Join(with_scan(wide, replace(scan, source=part)), own_rows, "inner", (JoinKey(own, number),))
        pieces.append(select(joined, columns))
    return pieces


def _first_number(part: Parquet) -> int:
    return (part.files.start << _ROW_BITS) + (part.within.start if part.within else 0)
