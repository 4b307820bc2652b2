"""Applying changes to a table of a DuckDB database, in one transaction of one task.

DuckDB holds a transaction's updates and deletions in memory. So only a few are applied in place. For more, the table's
new rows are stored, range by range of its row ids, and the task drops the table and fills a new one with them.
"""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from millpond.engine.changes.finding import ACTION, ROW, Action, ChangeQuery, value
from millpond.engine.changes.indexes import IndexLoad, index_bytes
from millpond.engine.changes.stored import Changes, store
from millpond.engine.changes.target import DatabaseTable
from millpond.engine.execution.tasks import too_large
from millpond.engine.frames.partitions import Regrouped, Shuffled
from millpond.engine.frames.relations import Relation, Step
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.output.sinks import TableSink
from millpond.engine.query import Query
from millpond.engine.runs.goals import first_goal
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import OutOfMemoryError
from millpond.plan.operators import Op
from millpond.plan.repeatable import pipeline_scan
from millpond.plan.shapes import shape
from millpond.plan.sources.simple import CatalogTable
from millpond.plan.split.goal import MOST_PIECES, Goal
from millpond.plan.split.planner import with_scan
from millpond.records import dataclass
from millpond.sqltext import identifier, literal
from millpond.storage.paths import stamps
from millpond.tasks import Environment, Failure, Job

# An update in place holds the old values and the new, beside the join that finds their rows.
_COPIES_IN_PLACE = 6
# The rows of a range are held by a join and by a sort.
_COPIES_IN_RANGE = 3
_MOVED = "the table's rows have moved since its changes were found, so nothing was changed; run the statement again"


def fits_in_place(size: float, goal: Goal) -> bool:
    """For changes of that many bytes."""
    return goal.holds(size * _COPIES_IN_PLACE)


@dataclass(frozen=True)
class _InPlaceSink(TableSink):
    tail: str = ""

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        # DuckDB itself must see that the changes are the small side of the join.
        tuning = {name: setting for name, setting in job.tuning.items() if name != "disabled_optimizers"}
        return super().deliver(replace(job, sql=f"({job.sql}) {self.tail}", tuning=tuning), piece, goal)

    def give_up(self, piece: Op, goal: Goal, failure: Failure) -> None:
        raise OutOfMemoryError(failure.message)


@dataclass(frozen=True)
class _FillingSink(TableSink):
    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return super().deliver(replace(job, sql=f"({job.sql})"), piece, goal)


@dataclass(frozen=True, eq=False, kw_only=True)
class _InRanges(Table):
    """The scan of a table, with a partition for each range of row ids."""

    ranges: Sequence[range]

    def resolve(self, resolver: Resolver) -> Rows:
        rows = resolver.rows(self.inputs[0])
        (op,) = rows.partitions
        scan = pipeline_scan(op)
        assert scan
        assert isinstance(scan.source, CatalogTable)
        parts = (replace(scan.source, row_ids=ids, is_slice=True) for ids in self.ranges)
        return replace(rows, partitions=tuple(with_scan(op, replace(scan, source=part)) for part in parts))


class Applier:
    """It is made before the changes are found. The caller holds the catalog's lock for writing from then on."""

    def __init__(self, engine: Engine, table: DatabaseTable, marker: str) -> None:
        self._engine, self._table, self._marker = engine, table, marker
        self._goal = first_goal(engine, None)
        inspector = SnapshotInspector(engine)
        self._extent = f"SELECT coalesce(system.main.max(rowid), -1) FROM {table.name}"
        ((self._last_row,),) = inspector.ask(self._extent, catalog=True)
        # Another program can write to an attached file between two tasks.
        own = (each.path for each in inspector.environment.databases if each.name == table.path[0])
        self._files = [stamps.stamp(path) for path in own if os.path.isfile(path)]

    def apply(self, changes: Changes, held: contextlib.ExitStack) -> None:
        table, goal = self._table, self._goal
        if not changes.count:
            return
        if not changes.existing:
            return self._fill(f"INSERT INTO {table.name}", changes.applied, changes, table.rows)
        if table.is_referenced or (fits_in_place(changes.bytes, goal) and not goal.forced):
            try:
                return self._in_place(changes)
            except OutOfMemoryError as error:
                if table.is_referenced:
                    why = f"a foreign key refers to {table.path[2]}, so DuckDB must hold all of the change in memory"
                    need = changes.bytes * _COPIES_IN_PLACE + index_bytes(table, changes.count - changes.existing, {})
                    remedy = "change the rows in several statements"
                    raise too_large(self._engine.runtime.config, why, need, remedy) from error
        rows = store(self._engine, self._new_rows(changes), held)
        anew = "\n".join([f"DROP TABLE {table.name};", *table.definition, f"INSERT INTO {table.name}"])
        return self._fill(anew, rows, changes, 0)

    def _fill(self, head: str, rows: Relation, changes: Changes, rows_before: int) -> None:
        table = self._table
        values = [_drawn(changes.finding, n) for n in range(len(table.columns))]
        load = IndexLoad(self._engine.runtime.config, lambda: replace(table, rows=rows_before))
        self._write(rows, _FillingSink(f"{head} SELECT {', '.join(values)} FROM", *self._transaction(), load))

    def _in_place(self, changes: Changes) -> None:
        table, finding = self._table, changes.finding
        assigned = ", ".join(f"{identifier(table.columns[n].name)} = {_drawn(finding, n)}" for n in finding.assigned)
        values = ", ".join(_drawn(finding, n) for n in range(len(table.columns)))
        clauses = {
            Action.DELETE: f"WHEN MATCHED AND {ACTION} = {Action.DELETE} THEN DELETE",
            Action.UPDATE: f"WHEN MATCHED THEN UPDATE SET {assigned}" if assigned else "WHEN MATCHED THEN DO NOTHING",
            Action.INSERT: f"WHEN NOT MATCHED THEN INSERT VALUES ({values})",
        }
        tail = f"ON target.rowid = {ROW} {' '.join(clauses[action] for action in sorted(finding.actions))}"
        # A checkpoint renumbers the rows when it drops deleted ones, and the last row's number then falls.
        check = f"SELECT system.main.error({literal(_MOVED)}) WHERE ({self._extent}) <> {self._last_row};"
        head = f"{check}\nMERGE INTO {table.name} AS target USING"
        self._write(changes.applied, _InPlaceSink(head, *self._transaction(), tail=tail))

    def _transaction(self) -> tuple[Environment, str, Callable[[], None]]:
        """The table's definition and its defaults name things as its own schema does."""
        schema = ".".join(map(identifier, self._table.path[:2]))
        environment = replace(SnapshotInspector(self._engine).environment, search_path=schema)
        return environment, self._marker, self._engine.catalog.lock.exclude_readers

    def _write(self, rows: Relation, sink: TableSink) -> None:
        files, self._files = self._files, []  # an attempt that fails has written to them too
        stamps.verify(files)
        with self._engine.catalog.lock.shared():
            Query(self._engine, rows).collect(sink)

    def _new_rows(self, changes: Changes) -> Relation:
        """All of the table as it will be: its rows in their old order, and then the inserted ones."""
        table, goal, found = self._table, self._goal, changes.applied
        values = [f"{identifier(column.name)} AS {value(n)}" for n, column in enumerate(table.columns)]
        marks = [draw.mark for draw in changes.finding.draws]
        items = ", ".join([*values, *(f"false AS {mark}" for mark in marks)])
        old = Step(sql=f"SELECT rowid AS {ROW}, {items} FROM {table.name}")
        size = max(shape(Query(self._engine, old).estimate()[0].partitions[0]).bytes, changes.bytes)
        count = min(MOST_PIECES, max(goal.parts, math.ceil(size * _COPIES_IN_RANGE / goal.capacity)))
        step = self._last_row // count + 1
        ranges = [range(start, start + step) for start in range(0, self._last_row + 1, step)]
        kept = _InRanges(inputs=(Step(sql=f"FROM {old.name}", inputs=(old,)),), ranges=ranges)
        routing = f'SELECT *, system.main."//"({ROW}, {step}) FROM {found.name} WHERE {ROW} IS NOT NULL'
        routed = Shuffled(inputs=(Step(sql=routing, inputs=(found,)),), count=len(ranges), keys=1, is_hashed=False)
        columns = ", ".join([*map(value, range(len(values))), *marks])
        merging = (
            f"SELECT {columns} FROM (FROM {kept.name} ANTI JOIN {routed.name} USING ({ROW}) UNION ALL "
            f"SELECT {ROW}, {columns} FROM {routed.name} WHERE {ACTION} = {Action.UPDATE}) ORDER BY {ROW} ASC"
        )
        merged = Step(sql=merging, inputs=(kept, routed), is_partial=True)
        inserted = Step(sql=f"SELECT {columns} FROM {found.name} WHERE {ROW} IS NULL", inputs=(found,))
        if Action.INSERT not in changes.finding.actions:
            return merged
        return Regrouped(inputs=(merged, inserted), groups=(*(((0, n),) for n in range(len(ranges))), ((1, 0),)))


def _drawn(finding: ChangeQuery, position: int) -> str:
    """A column's new value, which may still have to come from a sequence."""
    cases = [f"WHEN {draw.mark} THEN {draw.call}" for draw in finding.draws if draw.position == position]
    return f"CASE {' '.join(cases)} ELSE {value(position)} END" if cases else value(position)
