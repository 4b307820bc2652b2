"""The executor's DuckDB connection, brought into each job's environment and out of it again."""

import contextlib
import os
from collections.abc import Iterator, Mapping

import duckdb

from millpond.sqltext import identifier, literal
from millpond.tasks import Database, Environment

# Current between jobs, so that the session's own database can be attached under DuckDB's usual name, `memory`.
_IDLE_DATABASE = "millpond_idle"


class Kernel:
    def __init__(self) -> None:
        self._connect()

    def _connect(self) -> None:
        self.connection = duckdb.connect(
            config={"threads": 1, "async_threads": 0, "autoinstall_known_extensions": False, "fsync_mode": "none"}
        )
        self.execute(
            "SET enable_progress_bar = false; SET python_enable_replacements = false;"
            f"ATTACH ':memory:' AS {_IDLE_DATABASE}; USE {_IDLE_DATABASE}; DETACH memory"
        )
        self._settings: tuple[str, ...] = ()
        self._limits: dict[str, str] = {}

    def execute(self, sql: str) -> None:
        self.connection.execute(sql).fetchall()

    def limit(self, limits: Mapping[str, str]) -> None:
        """Set the limits that Millpond owns; they stay until changed."""
        for name, value in limits.items():
            if self._limits.get(name) != value:
                self.execute(f"SET {name} = {literal(value)}")
                self._limits[name] = value

    def adopt(self, environment: Environment) -> None:
        """Take on the session's settings. They are a log that only grows, so usually nothing is left to apply."""
        os.chdir(environment.folder)
        if environment.settings[: len(self._settings)] != self._settings:
            self.connection.close()
            self._connect()
        for statement in environment.settings[len(self._settings) :]:
            self.execute(statement)
            self._settings += (statement,)

    @contextlib.contextmanager
    def tuned(self, tuning: Mapping[str, str]) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for name, value in tuning.items():
                before = self.connection.execute(f"SELECT current_setting('{name}')::VARCHAR").fetchall()[0][0]
                self.execute(f"SET {name} = {literal(value)}")
                undo.callback(self.execute, f"SET {name} = {literal(before)}")
            yield

    @contextlib.contextmanager
    def attached(self, environment: Environment) -> Iterator[None]:
        """Databases are held only during a job: a file has many readers or one writer, across all executors."""
        if not environment.databases:
            yield
            return
        try:
            for database in environment.databases:
                self.execute(_attach(database, environment.writes))
            self.execute(f"USE {identifier(environment.databases[0].name)}")
            if environment.search_path:
                self.execute(f"SET search_path = {literal(environment.search_path)}")
            yield
        finally:
            self.execute(f"USE {_IDLE_DATABASE}")
            names = [database.name for database in environment.databases]
            if environment.writes:  # the job may have attached one
                listing = f"FROM duckdb_databases() WHERE NOT internal AND database_name <> '{_IDLE_DATABASE}'"
                names = [row[0] for row in self.connection.execute(listing).fetchall()]
            for name in names:
                self.execute(f"DETACH DATABASE IF EXISTS {identifier(name)}")

    def release_memory(self) -> None:
        """Setting the limit is the one way to make DuckDB's allocator return what it has cached."""
        if "memory_limit" in self._limits:
            self.execute(f"SET memory_limit = {literal(self._limits['memory_limit'])}")


def _attach(database: Database, writes: bool) -> str:
    if database.statement:
        return database.statement
    name = identifier(database.name)
    if writes and not database.read_only:
        return f"ATTACH {literal(database.path)} AS {name}"
    if not os.path.exists(database.path):  # nothing has been written to it yet
        return f"ATTACH ':memory:' AS {name}"
    return f"ATTACH {literal(database.path)} AS {name} (READ_ONLY)"
