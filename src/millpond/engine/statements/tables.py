"""INSERT, UPDATE, DELETE and MERGE on a Delta or Iceberg table.

The changes are found from the columns that the statement names. Then only the files that hold a changed row are read
whole, and written again.
"""

import contextlib
import itertools
from dataclasses import replace

from millpond.engine.binding.reading import table_alias
from millpond.engine.binding.text_jobs import text_job
from millpond.engine.changes import stored
from millpond.engine.changes.finding import ACTION, ROW, Action, ChangeQuery, finding, returned, source_query, value
from millpond.engine.changes.target import Target, TargetColumn
from millpond.engine.frames.relations import Relation, Step
from millpond.engine.query import Query
from millpond.engine.session.built_ins import Generated
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.changes import columns_in, parameters_in
from millpond.engine.statements.frames import with_empty_frames
from millpond.engine.statements.parameters import needs_numbers, with_numbers
from millpond.engine.statements.scope import StatementScope
from millpond.engine.tables import conforming
from millpond.engine.tables.committing import TableWrite, commit, differing, once_in_job, reads_table
from millpond.engine.tables.handles import TableHandle, named
from millpond.engine.tables.rewriting import rewritten
from millpond.engine.tables.staging import StagedFiles
from millpond.engine.tables.writing import check_allowed, check_removable, refusing
from millpond.errors import QueryError
from millpond.plan.duck.changes import read_change
from millpond.plan.duck.kinds import Change, Clause, WholeWrite
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tokens import tokens
from millpond.plan.sources.tables.view import ROW_ID, TableRows
from millpond.plan.stages.writing import RowsSink
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.storage.tables.model import ROW_BITS, TableVersion
from millpond.tasks import ToRows

_BEFORE_TARGET = ("into", "update", "from")


@dataclass(frozen=True)
class _Found:
    finding: ChangeQuery
    query: Query
    target: Target
    #: What the target's name stands for.
    handle: TableHandle


class TableChange:
    def __init__(self, scope: StatementScope, whole: WholeWrite, handle: TableHandle) -> None:
        self._scope, self._handle, self._inspector = scope, handle, SnapshotInspector(scope.engine)
        if handle.address.version is not None or handle.address.timestamp:
            raise QueryError(f"cannot write to {handle.address} through a frame of an earlier version")
        self._base = handle.existing(self._inspector)
        assert whole.table
        last = tokens(whole.table)[-1]
        self._name = identifier(table_alias(last.value) if last.text[0] == "'" else last.value)
        self._check(whole)
        try:
            change = read_change(whole, tokens(whole.text), takes_values=True)
        except NotUnderstood as reason:
            raise QueryError(f"cannot write to {handle.address}: Millpond does not know {reason}") from None
        self._change = replace(change, alias=change.alias or self._name)

    def _check(self, whole: WholeWrite) -> None:
        """DuckDB binds the statement to an empty table with these columns, and says what is wrong with it."""
        scope, columns = self._scope, self._base.definition.columns
        table, words = str(whole.table), tokens(whole.text)
        start = next(
            word.start
            for before, word in itertools.pairwise(words)
            if before.keyword in _BEFORE_TARGET and not word.depth and whole.text.startswith(table, word.start)
        )
        text = whole.text[:start] + self._name + whole.text[start + len(table) :]
        others = {name: frame for name, frame in scope.frames.items() if identifier(name).lower() != self._name.lower()}
        text = f"EXPLAIN {with_empty_frames(replace(scope, frames=others), text)}"
        job = text_job(self._inspector, text, scope.parameters, only_binds=True)
        listed = ", ".join(f"{identifier(column.name)} {column.type}" for column in columns)
        job = replace(job, output=ToRows(), tables={tokens(self._name)[0].value: listed})
        for parameters in (scope.parameters, with_numbers(scope.parameters)):
            try:
                self._inspector.answer(replace(job, parameters=parameters))
                return
            except QueryError as error:
                if parameters is not scope.parameters or not needs_numbers(parameters, str(error)):
                    raise QueryError(str(error).partition("\n\nLINE ")[0]) from None

    def _find(self, change: Change, rows: TableRows) -> _Found:
        scope, handle = self._scope, TableHandle(rows.version.address, rows=rows)
        columns = rows.version.definition.columns
        listed = tuple(TargetColumn(c.name, c.type, conforming.default_of(c), not c.is_required) for c in columns)
        target = Target(named(self._inspector, handle), listed, (), tuple(c.name for c in columns), (), ROW_ID)
        source = source_query(change)
        found = finding(change, target, columns_in(scope, source) if source else (), is_partial=not change.returning)
        if found.draws:
            raise QueryError(f"cannot write to {self._handle.address}: a sequence can fill only a DuckDB table")
        for text in found.queries[:-1]:
            with contextlib.suppress(QueryError):
                columns_in(scope, text)
                break
        else:
            text = found.queries[-1]
        return _Found(found, replace(scope, parameters=parameters_in(scope, text)).query(text), target, handle)

    def explain(self) -> str:
        found = self._find(self._change, TableRows(self._base, has_row_id=True))
        return found.query.explain()

    def apply(self) -> Query | int:
        engine, base, change, handle = self._scope.engine, self._base, self._change, self._handle
        if self._scope.transactions.is_open:
            raise QueryError(f"cannot write to {handle.address} in a transaction: a ROLLBACK could not undo it")
        found = self._find(change, TableRows(base, has_row_id=True))
        with refusing(handle):
            check_allowed(base.definition, "add")
        with contextlib.ExitStack() as held:
            staged, result = held.enter_context(StagedFiles(engine, base, None, None)), None
            if found.finding.actions == {Action.INSERT} and not change.returning:
                staged.write(self._inserted(found.query.root))
                changes, count, read = None, staged.rows, staged.stamps
            else:
                changes = stored.find(engine, found.finding, found.query.root, held)
                count, read = changes.count, changes.stamps
            if changes and change.returning:
                text = returned(change, found.target, changes.returned.name, found.finding.actions)
                step = Step(sql=text, parameters=parameters_in(self._scope, text), inputs=(changes.returned,))
                result = Query(engine, stored.store(engine, step, None))
            once = once_in_job(self._inspector, base, self._scope.query(change.whole.text).root, read)
            if once and once.earlier_rows is not None:
                return result or once.earlier_rows
            removed = self._rewrite(changes, staged) if changes else frozenset[str]()
            if staged.files or removed:
                write = TableWrite(handle, base, base.definition, change.whole.label, removed=removed)
                commit(self._inspector, write, staged, once, lambda later: self._conflict(later, removed))
            if once:
                once.finish(count)
        if handle.rows:
            handle.rows = TableRows(handle.existing(self._inspector))
        return result or count

    def _inserted(self, changes: Relation) -> Relation:
        items = (f"{value(n)} AS {identifier(c.name)}" for n, c in enumerate(self._base.definition.columns))
        text = f"SELECT {', '.join(items)} FROM {changes.name} WHERE {ACTION} = {Action.INSERT}"
        return Generated(sql=text, inputs=(changes,))

    def _rewrite(self, changes: stored.Changes, staged: StagedFiles) -> frozenset[str]:
        """Returns the files that the staged ones replace."""
        base, applied = self._base, changes.applied
        counts = f"SELECT {ROW} >> {ROW_BITS} AS file, count(*) FILTER ({ACTION} = {Action.DELETE}) FROM {applied.name}"
        step = Generated(sql=f"{counts} WHERE {ROW} IS NOT NULL GROUP BY file", inputs=(applied,))
        results = Query(self._scope.engine, step).collect(RowsSink()) if changes.existing else []
        deleted = dict[int, int](sorted(row for result in results for row in result.rows))
        with refusing(self._handle):
            check_allowed(base.definition, *("remove", "rewrite") * bool(deleted))
        check_removable(self._handle, {base.files[number] for number in deleted})
        if left := [number for number, count in deleted.items() if count != base.files[number].rows]:
            if len(left) < len(deleted):
                emptied = ", ".join(map(str, deleted.keys() - left))
                applied = Generated(
                    sql=f"FROM {applied.name} WHERE {ROW} >> {ROW_BITS} NOT IN ({emptied})", inputs=(applied,)
                )
            size = changes.bytes * changes.existing / changes.count
            rows = rewritten(self._inspector, base, left, applied, changes.finding.assigned, size)
            staged.write(rows, is_in_order=True)
        if Action.INSERT in changes.finding.actions and changes.count > changes.existing:
            staged.write(self._inserted(changes.applied))
        return frozenset(base.files[number].path for number in deleted)

    def _conflict(self, later: TableVersion, removed: frozenset[str]) -> str | None:
        """The statement holds for a later version if it matches no row of the files that have come or gone."""
        change, paths = self._change, {file.path for file in differing(self._base, later)}
        if paths & removed:
            return "changed a file that this statement changes too"
        for version in (self._base, later) if paths else ():
            numbers = tuple(number for number, file in enumerate(version.files) if file.path in paths)
            # Under another identity, only the statement's other uses of the table pass for it.
            rows = TableRows(replace(version, identity=""), numbers, has_row_id=True)
            whole = self._find(change, rows)
            if version is later and reads_table(whole.query, later):
                return "changed rows that this statement read"
            if not numbers or change.whole.label == "INSERT":
                continue
            unmatched = (Clause("target", "delete", c.condition) for c in change.clauses if c.match == "target")
            clauses = (Clause("both", "delete"), *unmatched)
            probe = self._find(replace(change, clauses=clauses, returning=None), rows)
            first = Generated(sql=f"SELECT 1 FROM {probe.query.root.name} LIMIT 1", inputs=(probe.query.root,))
            if any(result.rows for result in Query(self._scope.engine, first).collect(RowsSink())):
                return "added or removed rows that this statement matches"
        return None
