"""What a session's statements have set up. It is the one thing that they change.

Tables, views, macros and types live in one DuckDB file in scratch storage, which executors attach for each job.
Settings are a log that executors replay. So executors hold no state.
"""

import os
from dataclasses import replace
from typing import Any

import _duckdb

from millpond.cluster.runtime import Runtime
from millpond.engine.session.locks import ReadWriteLock
from millpond.engine.session.snapshot import Snapshot
from millpond.sqltext import literal
from millpond.tasks import Database, Environment


class Catalog:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: Held for a whole statement, so that a table does not change between the pieces that read it.
        self.lock = ReadWriteLock()
        # Named as DuckDB's default database is, so that `memory.main.t` means what users expect.
        own = Database("memory", str(runtime.scratch.path / "session.duckdb"))
        self._current = Snapshot(Environment("", _own_time_zone() if runtime.is_cluster else (), (own,)))

    def snapshot(self) -> Snapshot:
        current = self._current
        # An idle executor that held a database would lock another worker's out of writing to it.
        version = current.version if self._runtime.breadth == 1 else None
        return replace(current, environment=replace(current.environment, folder=os.getcwd(), version=version))

    def change(self, **fields: Any) -> None:
        """Start a new version, with these fields of `Snapshot` replaced. The caller holds the lock for writing."""
        self._current = replace(self._current, version=self._current.version + 1, **fields)

    def change_environment(self, **fields: Any) -> None:
        """The same, with fields of `Environment`."""
        self.change(environment=replace(self._current.environment, **fields))

    def allow_for(self, *, collations: bool = False, sequences: bool = False) -> None:
        """Note that there may be some from now on. Dropping one does not tell whether it was the last."""
        known = self._current
        self.change(has_collations=known.has_collations or collations, has_sequences=known.has_sequences or sequences)

    def owns(self, database: Database) -> bool:
        """Whether its file is in the session's scratch folder, as that of an attached `:memory:` is."""
        return database.path.startswith(os.path.join(self._runtime.scratch.path, ""))


def _own_time_zone() -> tuple[str, ...]:
    """Nodes may each have another, and the pieces of one query must agree."""
    with _duckdb.connect(config={"threads": 1}) as connection:
        ((zone,),) = connection.execute("SELECT current_setting('TimeZone')").fetchall()
    return (f"SET TimeZone = {literal(zone)}",)
