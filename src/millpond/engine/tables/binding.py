"""The tables that a statement reads, each at one version, as the views that its job is given."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.session.tables import MARK
from millpond.engine.tables.handles import handle_for
from millpond.errors import QueryError
from millpond.plan.operators import Op, Scan
from millpond.plan.sources.base import Comparison, QueryInputs, Source
from millpond.plan.sources.simple import positional
from millpond.plan.sources.tables.opening import opened
from millpond.plan.sources.tables.view import TableRows, UnopenedFiles


class BoundTables:
    def __init__(self, inspector: SnapshotInspector, names: Iterable[str]) -> None:
        self._inspector, self._tables = inspector, dict[str, TableRows]()
        for name in names:
            if twin := next((other for other in self._tables if other.lower() == name.lower()), None):
                raise QueryError(f"one statement cannot read both {twin[len(MARK) :]} and {name[len(MARK) :]}")
            if (handle := handle_for(inspector, name)) is None:
                raise QueryError(f"{name.removeprefix(MARK)} is no longer a Delta or Iceberg table")
            self._tables[name] = handle.rows or TableRows(handle.existing(inspector))
        self.placeholders = {name: table.placeholder(name) for name, table in self._tables.items()}

    @property
    def for_binding(self) -> Mapping[str, str]:
        """Views that read no file, and have none of the rows."""
        return {name: table.view(self.placeholders[name].view) for name, table in self._tables.items()}

    @property
    def for_running(self) -> Mapping[str, str]:
        """Views of all files, for text that DuckDB runs as it is."""
        views = {}
        for name, table in self._tables.items():
            fields = {field: field for field in positional(len(table.types))}
            views[name] = table.view(self._opened(table, frozenset()).select(fields, QueryInputs()))
        return views

    def opened(self, plan: Op) -> Op:
        """With each placeholder replaced by the files that its filters leave."""
        done: dict[Op, Op] = {}
        for old in plan.walk():
            if isinstance(old, Scan) and isinstance(old.source, UnopenedFiles):
                done[old] = replace(old, source=self._opened(old.source.table, old.source.clauses))
            else:
                is_same = all(done[child] is child for child in old.inputs)
                done[old] = old if is_same else old.with_inputs(*(done[child] for child in old.inputs))
        return done[plan]

    def _opened(self, table: TableRows, clauses: frozenset[tuple[Comparison, ...]]) -> Source:
        inspector, is_collated = self._inspector, self._inspector.snapshot.has_collations
        key = table.version, table.only, clauses, is_collated
        return inspector.registry.table(key, lambda: opened(table, clauses, inspector, is_collated=is_collated))
