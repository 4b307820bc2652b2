"""The rows of a table's files once changes have been applied to them, a few files at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from millpond.engine.changes.finding import ACTION, ROW, Action, value
from millpond.engine.frames.partitions import Shuffled
from millpond.engine.frames.relations import Relation
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.session.built_ins import Generated
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.tables.handles import TableHandle, step_of
from millpond.engine.tables.staging import FILE_BYTES
from millpond.plan.operators import Op, Scan
from millpond.plan.sources.base import balanced_ranges
from millpond.plan.sources.tables.fields import listed
from millpond.plan.sources.tables.files import TableFiles
from millpond.plan.sources.tables.view import ROW_ID, TableRows
from millpond.plan.split.goal import MOST_PIECES
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.storage.tables.model import ROW_BITS, TableVersion

# Under this share of a task's memory, the changes to a run of files are held without a further split.
_CHANGES_SHARE = 1 / 4


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByRuns(Table):
    """A table's rows, with a partition for each run of its files."""

    runs: tuple[range, ...]

    def resolve(self, resolver: Resolver) -> Rows:
        rows = resolver.rows(self.inputs[0])
        return replace(rows, partitions=tuple(_of_files(rows.partitions[0], run) for run in self.runs))


def _of_files(op: Op, run: range) -> Op:
    if isinstance(op, Scan):
        return replace(op, source=op.source.of_files(run) or op.source) if isinstance(op.source, TableFiles) else op
    return op.with_inputs(*(_of_files(child, run) for child in op.inputs))


def rewritten(
    inspector: SnapshotInspector,
    table: TableVersion,
    numbers: Sequence[int],
    changes: Relation,
    assigned: Sequence[int],
    change_bytes: float,
) -> Relation:
    """The rows that these files are to have. `assigned` are the columns in which a change has a new value."""
    sizes, capacity = [table.files[number].size for number in numbers], inspector.engine.runtime.config.capacity
    wanted = max(sum(sizes) / (2 * FILE_BYTES), change_bytes / (capacity * _CHANGES_SHARE))
    runs = balanced_ranges(sizes, min(MOST_PIECES // 2, math.ceil(wanted)))
    files: Relation = step_of(inspector, TableHandle(table.address, rows=TableRows(table, tuple(numbers), True)))
    kept = ", ".join([ROW, ACTION, *map(value, assigned)])
    changes = Generated(sql=f"SELECT {kept} FROM {changes.name} WHERE {ROW} IS NOT NULL", inputs=(changes,))
    if len(runs) > 1:
        run_of = {numbers[index]: place for place, run in enumerate(runs) for index in run}
        places = listed([run_of.get(number) for number in range(numbers[-1] + 1)])
        text = f"SELECT *, CAST({places} AS INTEGER[])[({ROW} >> {ROW_BITS}) + 1] AS run FROM {changes.name}"
        changes = Shuffled(inputs=(Generated(sql=text, inputs=(changes,)),), count=len(runs), keys=1, is_hashed=False)
        files = _ByRuns(inputs=(files,), runs=tuple(runs))
    items = []
    for place, column in enumerate(table.definition.columns):
        name, new = identifier(column.name), f"new.{value(place)}" if place in assigned else "NULL"
        is_changed = place in assigned or column.generation  # a NULL there is computed anew
        items.append(
            f"CASE WHEN new.{ROW} IS NULL THEN old.{name} ELSE {new} END AS {name}" if is_changed else f"old.{name}"
        )
    joined = f"{files.name} AS old LEFT JOIN {changes.name} AS new ON old.{ROW_ID} = new.{ROW}"
    text = f"SELECT {', '.join(items)} FROM {joined} WHERE new.{ACTION} IS DISTINCT FROM {Action.DELETE}"
    return Generated(sql=text, inputs=(files, changes), is_partial=len(runs) > 1)
