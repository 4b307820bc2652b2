"""The executor's DuckDB connection, brought into each job's environment and out of it again."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature
from typing import Any

import _duckdb

from millpond.errors import MillpondError
from millpond.executor.ceiling import resident_bytes
from millpond.executor.drafts import guard_row_groups
from millpond.executor.outputs import destination
from millpond.sqltext import identifier, literal
from millpond.storage.stores import fetching, remote
from millpond.storage.stores.ranges import SCHEME
from millpond.tasks import Database, Environment, Grant, Job, SqlFunction
from millpond.tasks.questions import Question

# Current between jobs, so that the session's own database can be attached under DuckDB's usual name, `memory`.
_IDLE_DATABASE = "millpond_idle"
# First on the search path, this keeps macros from capturing the names of built-in functions and operators.
_BUILT_INS = "system.main"


class Kernel:
    def __init__(self, wrap: Callable[[SqlFunction], Callable[..., Any]]) -> None:
        self._wrap = wrap
        self._library_bytes = 0
        self._connect()

    def _connect(self) -> None:
        self.connection = _duckdb.connect(
            config={"threads": 1, "async_threads": 0, "autoinstall_known_extensions": False, "fsync_mode": "none"}
        )
        self.execute(
            "SET enable_progress_bar = false; SET python_enable_replacements = false;"
            f"ATTACH ':memory:' AS {_IDLE_DATABASE} (HIDDEN true); USE {_IDLE_DATABASE}; DETACH memory"
        )
        self._settings: tuple[str, ...] = ()
        self._functions: set[SqlFunction] = set()
        self._schemes: set[str] = set()
        self._limits: dict[str, str] = {}
        self._attached: Environment | None = None
        #: The search path of the user's text while databases are attached, and the one that is in force.
        self._own_path = self._path = ""
        self._tuned: dict[str, str] = {}
        self._untuned: dict[str, str] = {}

    @property
    def holds_databases(self) -> bool:
        return self._attached is not None

    def execute(self, sql: str) -> None:
        self.connection.execute(sql).fetchall()

    def adopt(self, environment: Environment) -> None:
        """Take on the session's settings. They are a log that only grows, so usually nothing is left to apply."""
        os.chdir(environment.folder)
        if environment.settings[: len(self._settings)] != self._settings:
            self.connection.close()
            self._connect()
        for function in self._functions - set(environment.functions):
            self.connection.remove_function(function.name)
            self._functions.remove(function)
        for function in set(environment.functions) - self._functions:
            self._create(function)
        for statement in environment.settings[len(self._settings) :]:
            self.tune({})
            self._untuned.clear()
            self.execute(statement)
            self._settings += (statement,)

    def _create(self, function: SqlFunction) -> None:
        # With side effects, or DuckDB would call it while planning, and drop or repeat calls as it likes.
        options: dict[str, Any] = {"type": "arrow" if function.takes_arrays else "native", "null_handling": "special"}
        parameters: Any = None if function.parameters is None else [*map(self.connection.sqltype, function.parameters)]
        returns = self.connection.sqltype(function.returns)
        call = self._wrap(function)
        if parameters is not None:  # DuckDB counts them
            names = [Parameter(f"value{index}", Parameter.POSITIONAL_ONLY) for index in range(len(parameters))]
            call.__dict__["__signature__"] = Signature(names)
        self.connection.create_function(function.name, call, parameters, returns, side_effects=True, **options)
        self._functions.add(function)

    def mount(self, job: Job, grant: Grant) -> int:
        """Make the job's URLs readable. Returns the bytes that the libraries loaded for URLs hold."""
        fetching.begin((file for file in job.stamps if "://" in file.path), grant.folder, grant.disk)
        read = job.environment.urls if _may_read_urls(job) else ()
        shards = (path for path in (grant.shard_path, *grant.locations.values()) if not path.startswith(SCHEME))
        for url in filter(remote.is_url, (*read, destination(job) or "", *shards)):
            if (scheme := url.partition("://")[0]) not in self._schemes:
                before = resident_bytes()
                # Whatever is wrong with the URL is told to the job that reads it.
                with contextlib.suppress(MillpondError, ImportError):
                    from millpond.executor.inputs.url_filesystem import register

                    register(self.connection, url)
                    self._schemes.add(scheme)
                    remote.preload(url)
                self._library_bytes += max(0, resident_bytes() - before)
        return self._library_bytes

    def limit(self, limits: Mapping[str, str]) -> None:
        """Set the limits that Millpond owns."""
        self._set(limits, self._limits)

    def tune(self, tuning: Mapping[str, str]) -> None:
        """Set these for one job, and put all that earlier jobs changed back to the session's values."""
        for name in tuning.keys() - self._untuned.keys():
            self._tuned[name] = self._untuned[name] = setting(self.connection, name)
        self._set({**self._untuned, **tuning}, self._tuned)

    def _set(self, wanted: Mapping[str, str], current: dict[str, str]) -> None:
        for name, value in wanted.items():
            if current.get(name) != value:
                self.execute(f"SET {name} = {literal(value)}")
                current[name] = value

    @contextlib.contextmanager
    def attached(self, environment: Environment, *, is_generated: bool) -> Iterator[None]:
        """A database file has many readers or one writer, across all executors, so it is let go unless it may stay."""
        if not environment.databases:  # the job does not care what is attached, and must not see its macros
            self._search(built_ins_first=True)
            yield
            return
        stays = False
        try:
            if environment != self._attached:
                self._detach()
                self._attached = environment
                for database in environment.databases:
                    self.execute(_attach(database, environment.writes))
                if environment.writes:
                    guard_row_groups(self.connection)
                self.execute(f"USE {identifier(environment.databases[0].name)}")
                if environment.search_path:
                    self.execute(f"SET search_path = {literal(environment.search_path)}")
                self._own_path = self._path = setting(self.connection, "search_path")
            self._search(built_ins_first=is_generated)
            yield
            stays = environment.version is not None and not environment.writes
        finally:
            if not stays:
                self._detach()

    def _search(self, *, built_ins_first: bool) -> None:
        """The user's path stays behind the built-in functions, since `nextval` finds its sequence by it."""
        wanted = f"{_BUILT_INS},{self._own_path}" if built_ins_first else self._own_path
        if self._attached and wanted != self._path:
            self.execute(f"SET search_path = {literal(wanted)}")
            self._path = wanted

    def _detach(self) -> None:
        environment, self._attached = self._attached, None
        if environment is None:
            return
        self.execute(f"USE {_IDLE_DATABASE}")
        names = [database.name for database in environment.databases]
        if environment.writes:  # the job may have attached one
            listing = "FROM duckdb_databases() WHERE NOT internal"
            names = [row[0] for row in self.connection.execute(listing).fetchall()]
        for name in names:
            self.execute(f"DETACH DATABASE IF EXISTS {identifier(name)}")

    def release_memory(self) -> None:
        """Setting the limit is the one way to make DuckDB's allocator return what it has cached."""
        if "memory_limit" in self._limits:
            self.execute(f"SET memory_limit = {literal(self._limits['memory_limit'])}")


def setting(connection: _duckdb.DuckDBPyConnection, name: str) -> str:
    return str(connection.execute(f"SELECT system.main.current_setting({literal(name)})::VARCHAR").fetchall()[0][0])


def _may_read_urls(job: Job) -> bool:
    """A view may hide one."""
    if isinstance(job.output, Question):
        return bool(job.stamps) or "://" in repr(job.output)
    texts = job.sql, *job.views.values()
    return (
        bool(job.environment.databases)
        or any("://" in text for text in texts)
        or any("://" in file.path for file in job.stamps)
    )


def _attach(database: Database, writes: bool) -> str:
    if database.statement:
        return database.statement
    name = identifier(database.name)
    if writes and not database.read_only:
        return f"ATTACH {literal(database.path)} AS {name}"
    if not os.path.exists(database.path):  # nothing has been written to it yet
        return f"ATTACH ':memory:' AS {name}"
    return f"ATTACH {literal(database.path)} AS {name} (READ_ONLY)"
