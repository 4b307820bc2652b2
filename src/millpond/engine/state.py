"""What a session's statements have set up, and the asking of questions within it.

Tables, views, macros and types live in one DuckDB file in scratch storage, which executors attach for each job.
Settings are a log that executors replay. So executors hold no state, and the client neither binds nor evaluates
anything: its memory has no ceiling, and folding one constant can take gigabytes.
"""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import duckdb

from millpond.cluster.runtime import Runtime
from millpond.engine.execution import Confinement, Execution
from millpond.engine.locks import ReadWriteLock
from millpond.engine.resume import Resume
from millpond.errors import QueryError
from millpond.plan.calls import python_calls
from millpond.plan.columns import fixed_width
from millpond.plan.duck import dialect
from millpond.plan.duck.statements import table_strings
from millpond.plan.operators import Op
from millpond.plan.sources import ipc
from millpond.plan.sources.ipc import Ipc
from millpond.plan.sources.registry import Registry
from millpond.sqltext import literal
from millpond.storage.stamps import stamp
from millpond.tasks import (
    Database,
    Environment,
    FileStamp,
    IpcInput,
    Job,
    Output,
    Parameters,
    Result,
    Row,
    ToRows,
    ToTypes,
)

_ROWS = ToRows()


class Recent:
    """The values that were put last. Safe for threads, since the mapping is replaced and never changed."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._values: Mapping[str, object] = {}

    def get(self, key: str) -> object:
        return self._values.get(key)

    def put(self, key: str, value: object) -> None:
        self._values = dict([*self._values.items(), (key, value)][-self._count :])


class State:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.registry = Registry()
        self.resume = (
            Resume(runtime.journal, runtime.config.capacity, runtime.scratch.path) if runtime.journal else None
        )
        #: Held for a whole statement, so that a table does not change between the pieces that read it.
        self.statements = ReadWriteLock()
        self._database_files = ReadWriteLock()
        # Named as DuckDB's default database is, so that `memory.main.t` means what users expect.
        own = Database("memory", str(runtime.scratch.path / "session.duckdb"))
        self._environment = Environment("", _own_time_zone() if runtime.is_cluster else (), (own,))
        #: Rises with every statement that could change how a query is planned.
        self.version = 0
        #: Those of DuckDB and its loaded extensions.
        self.built_in = dialect.BUILT_IN
        self.has_collations = False
        #: The latest analyses of queries without parameters, by their text.
        self.analyses = Recent(32)
        #: The Arrow files that views refer to.
        self.arrow_paths: set[str] = set()

    @property
    def environment(self) -> Environment:
        # An idle executor that held a database would lock another worker's out of writing to it.
        version = self.version if self.runtime.breadth == 1 else None
        return replace(self._environment, folder=os.getcwd(), version=version)

    @property
    def functions(self) -> dialect.Functions:
        own = {function.name for function in self._environment.functions}
        return replace(self.built_in, volatile=self.built_in.volatile | own)

    def calls_python(self, op: Op) -> bool:
        return bool(python_calls(op, {function.name for function in self._environment.functions}))

    def change(self, environment: Environment) -> None:
        if environment.settings != self._environment.settings:
            self.registry.forget()
        self._environment = environment
        self.version += 1

    def execution(self, text: str = "", confinement: Confinement | None = None) -> Execution:
        execution = Execution(self.runtime, self._database_files, self.resume, confinement)
        execution.text = text
        return execution

    def job(self, sql: str, output: Output = _ROWS, *, catalog: bool = True) -> Job:
        return Job(sql, output, self.environment if catalog else replace(self.environment, databases=()))

    def answer(self, job: Job) -> Result:
        with self.execution() as execution:
            return execution.run_whole(job, "planning the query")

    def ask(self, sql: str, output: Output = _ROWS, *, catalog: bool = False) -> Sequence[Row]:
        return self.answer(self.job(sql, output, catalog=catalog)).rows

    def verify(self, files: Iterable[FileStamp]) -> None:
        """Raise if any of them has changed."""
        self.answer(replace(self.job("SELECT 1", catalog=False), stamps=tuple(files)))

    def text_job(self, text: str, parameters: Parameters | None) -> tuple[Job, Mapping[str, Ipc]]:
        """A job that runs the user's own text, and the Arrow files that it reads."""
        arrow = self._arrow_tables(text)
        return replace(self.job(text), parameters=parameters, inputs={n: t.input for n, t in arrow.items()}), arrow

    def _arrow_tables(self, text: str) -> Mapping[str, Ipc]:
        """The Arrow IPC files that a statement or a view may read, by the name that they go by there."""
        tables = {path: self._arrow_table(path) for path in named_arrow_paths(text)}
        for path in self.arrow_paths - set(tables):
            try:
                tables[path] = self._arrow_table(path)
            except QueryError:  # it concerns only the queries that use its view, and DuckDB will tell them
                continue
        return tables

    def _arrow_table(self, pattern: str) -> Ipc:
        return self.arrow_files(
            [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True)) or [pattern]
        )

    def arrow_files(self, paths: Sequence[str]) -> Ipc:
        files = tuple(map(stamp, paths))
        first = replace(self.job("FROM rows", ToTypes(), catalog=False), inputs={"rows": IpcInput((paths[0],))})
        schema = self.answer(first).rows
        ((rows,),) = self.answer(replace(first, sql="SELECT count(*) FROM rows", output=_ROWS)).rows
        widths = [fixed_width(type_name) for _, type_name in schema]
        length = (files[0].size / max(1, rows) - sum(w or 0 for w in widths)) / max(1, widths.count(None))
        return Ipc(files, schema, rows * sum(file.size for file in files) / max(1, files[0].size), max(8, length))


def _own_time_zone() -> tuple[str, ...]:
    """Nodes may each have another, and the pieces of one query must agree."""
    with duckdb.connect(config={"threads": 1}) as connection:
        ((zone,),) = connection.execute("SELECT current_setting('TimeZone')").fetchall()
    return (f"SET TimeZone = {literal(zone)}",)


def named_arrow_paths(text: str) -> set[str]:
    if not any(suffix in text.lower() for suffix in ipc.SUFFIXES):
        return set()
    return {name for name in table_strings(text) if name.lower().endswith(ipc.SUFFIXES)}
