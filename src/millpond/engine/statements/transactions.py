"""Transactions. No connection outlives a task, so statements write to stand-ins for the database files."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import field, replace

from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import MillpondError, QueryError
from millpond.plan.duck.kinds import Transaction
from millpond.records import dataclass
from millpond.sqltext import literal
from millpond.storage.stand_ins import StandIn
from millpond.tasks import Database

_POLICY = "SELECT system.main.current_setting('default_transaction_invalidation_policy')"


@dataclass
class _OpenTransaction:
    #: What was attached at its beginning.
    databases: tuple[Database, ...]
    is_read_only: bool
    has_failed: bool = False
    #: By the real path of each file.
    stand_ins: dict[str, StandIn] = field(default_factory=dict)


class Transactions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: _OpenTransaction | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """As in DuckDB, an error spoils the transaction, so that a COMMIT cannot keep half of it."""
        try:
            yield
        except MillpondError as error:
            if (opened := self._open) and not self._forgives(error):
                opened.has_failed = True
            raise

    def _forgives(self, error: MillpondError) -> bool:
        """DuckDB has a setting that lets a transaction go on after a mistake in a statement's text."""
        if not str(error).startswith(("Parser Error", "Binder Error", "Catalog Error")):
            return False
        ((policy,),) = SnapshotInspector(self._engine).ask(_POLICY)
        return str(policy).upper() == "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"

    def check(self, *, writes: bool) -> None:
        """Raise if a statement may not run now."""
        if self._open and self._open.has_failed:
            raise QueryError("a statement of this transaction has failed; end it with ROLLBACK")
        if self._open and self._open.is_read_only and writes:
            raise QueryError("cannot write in a transaction that is READ ONLY")
        for stand_in in list(self._open.stand_ins.values()) if self._open else ():
            stand_in.check(is_idle=False)

    @contextlib.contextmanager
    def covering(self) -> Iterator[None]:
        """Around any other statement that may change a database. The caller holds the catalog's lock for writing."""
        if not (opened := self._open) or opened.is_read_only:
            yield
            return
        for stand_in in opened.stand_ins.values():
            stand_in.check(is_idle=True)
        self._cover(opened)
        try:
            yield
        finally:
            for stand_in in opened.stand_ins.values():
                stand_in.note_writes()
        self._cover(opened)  # what it has attached

    def apply(self, statement: Transaction) -> None:
        begins = statement.action == "begin"
        if begins == (self._open is not None):
            problem = "a transaction is already active" if begins else "no transaction is active"
            raise QueryError(f"cannot {statement.action}: {problem}")
        if self._open is None:
            self._open = _OpenTransaction(self._databases(), statement.is_read_only)
            return
        ended, self._open = self._open, None
        databases = tuple(map(_uncovered, self._databases()))
        # What was attached in the transaction goes, and what was detached stays so.
        self._engine.catalog.change_environment(databases=tuple(d for d in ended.databases if d in databases))
        with contextlib.ExitStack() as discarding, contextlib.ExitStack() as undo:
            for stand_in in ended.stand_ins.values():
                discarding.callback(stand_in.discard)
            undo.callback(self._engine.durability.note_rollback)
            if statement.action == "commit" and not ended.has_failed:
                self._commit(ended, databases)
                undo.pop_all()

    def _commit(self, ended: _OpenTransaction, databases: tuple[Database, ...]) -> None:
        for stand_in in ended.stand_ins.values():
            stand_in.check(is_idle=True)
        has_logs = [stand_in.commit() for stand_in in ended.stand_ins.values()]
        self._engine.catalog.change_environment(databases=databases)
        if any(has_logs):  # DuckDB takes them in as it closes the files; else whoever opens one next does
            inspector = SnapshotInspector(self._engine)
            with contextlib.suppress(MillpondError):
                inspector.answer(
                    replace(inspector.job("SELECT 1"), environment=replace(inspector.environment, writes=True))
                )

    def _cover(self, opened: _OpenTransaction) -> None:
        def covered(database: Database) -> Database:
            if database.original or database.read_only:
                return database
            if database.statement and not database.statement.startswith(f"ATTACH {literal(database.path)}"):
                raise QueryError(f"a transaction cannot cover {database.name}, which is no file of DuckDB's")
            if (file := os.path.realpath(database.path)) not in opened.stand_ins:
                opened.stand_ins[file] = StandIn(file, self._engine.runtime.scratch)
            return replace(_moved(database, str(opened.stand_ins[file].path)), original=database.path)

        self._engine.catalog.change_environment(databases=tuple(map(covered, self._databases())))

    def _databases(self) -> tuple[Database, ...]:
        return self._engine.catalog.snapshot().environment.databases


def _uncovered(database: Database) -> Database:
    return replace(_moved(database, database.original), original=None) if database.original else database


def _moved(database: Database, path: str) -> Database:
    statement = database.statement and database.statement.replace(literal(database.path), literal(path), 1)
    return replace(database, path=path, statement=statement)
