"""Transactions. No connection outlives a task, so a transaction is a copy of the session's databases to go back to.

Only `_begin` and `_roll_back` know that it is a copy. A cheaper way to go back would replace those two.
"""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import MillpondError, QueryError
from millpond.plan.duck.kinds import Transaction
from millpond.tasks import Database

_POLICY = "SELECT system.main.current_setting('default_transaction_invalidation_policy')"


@dataclass
class _OpenTransaction:
    folder: Path
    #: What was attached at its beginning.
    databases: tuple[Database, ...]
    is_read_only: bool
    has_failed: bool = False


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

    def apply(self, statement: Transaction) -> None:
        begins = statement.action == "begin"
        if begins == (self._open is not None):
            problem = "a transaction is already active" if begins else "no transaction is active"
            raise QueryError(f"cannot {statement.action}: {problem}")
        if self._open is None:
            self._open = self._begin(statement.is_read_only)
            return
        ended, self._open = self._open, None
        try:
            if statement.action == "rollback" or ended.has_failed:
                self._roll_back(ended)
        finally:
            shutil.rmtree(ended.folder)

    def _begin(self, is_read_only: bool) -> _OpenTransaction:
        if self._uncovered() and not is_read_only:
            raise QueryError("a transaction cannot cover attached databases; attach them READ_ONLY")
        opened = _OpenTransaction(
            self._engine.runtime.scratch.new_folder("transaction"), self._databases(), is_read_only
        )
        for file, copy in self._files(opened):
            if file.exists():
                shutil.copyfile(file, copy)
        return opened

    def _roll_back(self, ended: _OpenTransaction) -> None:
        uncovered = [] if ended.is_read_only else self._uncovered()
        for file, copy in self._files(ended):
            file.unlink(missing_ok=True)
            if copy.exists():
                copy.rename(file)
        # What was attached in the transaction goes, and what was detached stays so.
        kept = tuple(database for database in ended.databases if database in self._databases())
        self._engine.catalog.change_environment(databases=kept)
        self._engine.durability.note_rollback()
        if uncovered:
            raise QueryError(
                f"the transaction is rolled back, but for any changes to {uncovered[0].name}, which was attached in it"
            )

    def _databases(self) -> tuple[Database, ...]:
        return self._engine.catalog.snapshot().environment.databases

    def _uncovered(self) -> list[Database]:
        """The user's own files that can be written."""
        return [each for each in self._databases() if not (each.read_only or self._engine.catalog.owns(each))]

    def _files(self, opened: _OpenTransaction) -> Iterator[tuple[Path, Path]]:
        """Each file that the transaction covers, and the place of its copy."""
        for number, database in enumerate(filter(self._engine.catalog.owns, opened.databases)):
            for ending in ("", ".wal"):
                yield Path(database.path + ending), opened.folder / f"{number}{ending}"
