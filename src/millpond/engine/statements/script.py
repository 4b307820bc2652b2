"""Running a script: its queries are handed back, and every other statement goes to the module of its family."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from millpond.engine.actions.actions import titled
from millpond.engine.output.writing import copy
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements import changes, definitions, settings, writes
from millpond.engine.statements.limits import check_script
from millpond.engine.statements.parameters import parameters_for
from millpond.engine.statements.scope import Frames, StatementScope
from millpond.engine.statements.table_targets import table_change
from millpond.engine.statements.transactions import Transactions
from millpond.errors import DiskBudgetError, MillpondError, QueryError
from millpond.plan.duck.kinds import (
    AnySetting,
    Change,
    Copy,
    Definition,
    Fill,
    Prepare,
    Select,
    Statement,
    Transaction,
    changes_database,
    for_binding,
    text_of,
)
from millpond.plan.duck.statements import read_script
from millpond.records import dataclass
from millpond.storage.intermediate.scratch import trim_database
from millpond.storage.stores.secrets import without_secrets
from millpond.tasks import Parameters

_NO_FRAMES: Frames = {}


@dataclass(frozen=True)
class StatementResult:
    """What a statement gave: a query not yet run, or the count of rows that it changed."""

    query: Query
    has_rows: bool
    is_last: bool


class Scripts:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._transactions = engine, Transactions(engine)

    @property
    def is_in_transaction(self) -> bool:
        return self._transactions.is_open

    def run(self, script: str, parameters: Parameters | None, frames: Frames = _NO_FRAMES) -> Iterator[StatementResult]:
        """A query must be used before the next result is asked for, since later statements may change what it reads."""
        actions = self._engine.actions
        with self._transactions.watching(), actions.doing(titled(script)):
            statements = self._statements(script)
        if not statements:
            raise QueryError("there is no statement to run")
        for number, (statement, names) in enumerate(statements, 1):
            with self._transactions.watching(), actions.doing(titled(text_of(statement))):
                scope = StatementScope(self._engine, self._transactions, parameters_for(names, parameters), frames)
                given = self._run(*_settled(scope, statement))
            query = given if isinstance(given, Query) else self._count(given)
            yield StatementResult(query, has_rows=query is given, is_last=number == len(statements))

    def explain(self, script: str, parameters: Parameters | None) -> str:
        """The plan of each query. Only what is needed to bind them is carried out: no data is read or written."""
        plans, catalog = [], self._engine.catalog
        for statement, names in self._statements(script):
            scope = StatementScope(self._engine, self._transactions, parameters_for(names, parameters), _NO_FRAMES)
            if change := table_change(scope, statement):
                plans.append(change.explain())
            elif isinstance(statement, Select | Fill) or (isinstance(statement, Copy) and not statement.is_whole):
                plans.append(scope.query(statement.query).explain())
            elif isinstance(statement, Change):
                plans.append(changes.explain(scope, statement))
            if needed := for_binding(statement):
                # Only the session's own databases may change.
                databases = catalog.snapshot().environment.databases
                read_only = (each if catalog.owns(each) else replace(each, read_only=True) for each in databases)
                catalog.change_environment(databases=tuple(read_only))
                self._run(scope, needed)
        return "\n\n".join(plans) or "The script has no query to plan."

    def define_views(self, find: Callable[[SnapshotInspector], Mapping[str, str]], script: str) -> None:
        """`find` gives the query of each view that the script may use."""
        check_script(script, self._engine.runtime.config.memory_limit)
        with self._engine.actions.doing(titled(script)):
            definitions.define_views(self._engine, find(SnapshotInspector(self._engine)), script)

    def _statements(self, script: str) -> list[tuple[Statement, set[str]]]:
        check_script(script, self._engine.runtime.config.memory_limit)
        try:
            return read_script(script)
        except QueryError as error:
            raise QueryError(without_secrets(str(error), script)) from None

    def _run(self, scope: StatementScope, statement: Statement) -> Query | int:
        if isinstance(statement, Transaction):
            with self._changing_catalog():
                self._transactions.apply(statement)
            return 0
        self._transactions.check(writes=changes_database(statement))
        if isinstance(statement, Select):
            return scope.query(statement.query)
        if isinstance(statement, Copy):  # it only reads the catalog, so other queries may run beside it
            return copy(scope.query(statement.query), statement)
        with self._changing_catalog(), self._transactions.covering():
            if change := table_change(scope, statement):
                with self._engine.catalog.lock.shared():  # it changes none of the session's own tables
                    return change.apply()
            if isinstance(statement, AnySetting):
                if isinstance(statement, Prepare):
                    scope.refuse_frames(statement.text)
                settings.apply(self._engine, statement, scope.parameters)
            elif isinstance(statement, Definition):
                return definitions.apply(scope, statement)
            else:
                return writes.apply(scope, statement)
        return 0

    @contextlib.contextmanager
    def _changing_catalog(self) -> Iterator[None]:
        """Even a statement that fails may have changed something, so a new version starts either way."""
        with self._engine.catalog.lock.held(write=True):
            try:
                yield
            except DiskBudgetError:
                _reclaim_disk(SnapshotInspector(self._engine))
                raise
            finally:
                self._engine.catalog.change()

    def _count(self, rows: int) -> Query:
        return Query.of_text(self._engine, f'SELECT {rows}::BIGINT AS "Count"')


def _settled(scope: StatementScope, statement: Statement) -> tuple[StatementScope, Statement]:
    """The statement as it can be run, given what only the catalog and the parameters tell."""
    if isinstance(statement, Copy):
        return writes.settled_copy(scope, statement)
    if isinstance(statement, Select | Fill) and scope.advances_sequence(statement.query):
        return scope, statement.whole
    return scope, statement


def _reclaim_disk(inspector: SnapshotInspector) -> None:
    """The blocks that a failed statement wrote stay in the database file, past the last that it knows of."""
    if not inspector.engine.catalog.owns(own := inspector.environment.databases[0]) or own.original:
        return
    size = "SELECT total_blocks, block_size FROM system.main.pragma_database_size() WHERE database_name = $1"
    environment = replace(inspector.environment, databases=(own,), search_path="", writes=True)
    with contextlib.suppress(MillpondError, OSError):
        job = replace(inspector.job(f"CHECKPOINT; {size}"), environment=environment, parameters=[own.name])
        ((blocks, each),) = inspector.answer(job).rows
        trim_database(own.path, blocks * each)
