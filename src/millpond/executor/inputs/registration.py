"""Making an attempt's inputs known to DuckDB, and taking them away again."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

import _duckdb

from millpond.executor.kernel import setting
from millpond.executor.outputs import stream
from millpond.executor.profile import Profiler
from millpond.executor.python.functions import UserFunctions
from millpond.sqltext import identifier, literal
from millpond.storage.formats.csv_bands import copy_columns
from millpond.storage.formats.json_wrappers import copy_shell
from millpond.storage.formats.text import copy_range
from millpond.tasks import (
    BandsInput,
    Cause,
    CsvColumnsInput,
    DatasetInput,
    Failure,
    FunctionCall,
    FunctionInput,
    Grant,
    Input,
    Job,
    JsonShellInput,
    Measurements,
    RepackedInput,
    RunsInput,
    ShardInput,
    Stream,
    TaskError,
    TextInput,
    ToSample,
    ToTask,
)

if TYPE_CHECKING:
    import pyarrow as pa

    from millpond.executor.inputs.arrow import ArrowSource

_Connection = _duckdb.DuckDBPyConnection
_Copied = TextInput | CsvColumnsInput | JsonShellInput


def calls_in(job: Job) -> list[FunctionCall]:
    def within(inputs: Mapping[str, Input]) -> Iterator[FunctionCall]:
        for source in inputs.values():
            if isinstance(source, FunctionInput):
                yield from (*within(source.inputs), source.call)

    return [*within(job.inputs), *([job.output.call] if isinstance(job.output, ToSample) else [])]


class AttachedInputs:
    def __init__(self, functions: UserFunctions, grant: Grant) -> None:
        self._functions, self.grant = functions, grant
        self._sources: list[ArrowSource] = []
        self._stored: list[ArrowSource] = []
        self.profiler = Profiler(is_on=False)

    @property
    def error(self) -> Exception | None:
        """Why the innermost of the failed sources failed."""
        return next((source.error for source in self._sources if source.error), None)

    def measured(self) -> Measurements:
        seconds, size = sum(source.seconds for source in self._stored), sum(source.size for source in self._stored)
        return Measurements(transfer_seconds=seconds, transfer_bytes=size)

    @contextlib.contextmanager
    def views(self, connection: _Connection, job: Job) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for name, columns in job.tables.items():
                _execute(connection, f"CREATE TEMP TABLE {identifier(name)} ({columns})")
                undo.callback(_execute, connection, f"DROP TABLE temp.main.{identifier(name)}")
            for name, query in job.views.items():
                _execute(connection, f"CREATE TEMP VIEW {identifier(name)} AS {query}")
                undo.callback(_execute, connection, f"DROP VIEW temp.main.{identifier(name)}")
            yield

    @contextlib.contextmanager
    def files(self, connection: _Connection, inputs: Mapping[str, Input], job: Job) -> Iterator[None]:
        grant = self.grant
        with contextlib.ExitStack() as undo:
            for name, source in inputs.items():
                if isinstance(source, _Copied):
                    _copy(source, path := os.path.join(grant.folder, name), grant.disk)
                    _execute(connection, f"SET VARIABLE {identifier(name)} = {literal(path)}")
                    undo.callback(_execute, connection, f"RESET VARIABLE {identifier(name)}")
                elif isinstance(source, RepackedInput):  # it is copied under the ceiling, where no library may load
                    import_module("millpond.executor.inputs.repacked")
                elif isinstance(source, DatasetInput):
                    from millpond.executor.inputs.datasets import dataset_source

                    self._register(connection, name, dataset_source(source, job.input_rows), undo)
                elif not isinstance(source, FunctionInput | RunsInput):
                    from millpond.executor.inputs.arrow import arrow_source

                    self._register(connection, name, arrow_source(source, grant, job.input_rows), undo)
                    self._stored += self._sources[-1:] if isinstance(source, ShardInput | BandsInput) else []
            yield

    @contextlib.contextmanager
    def functions(self, connection: _Connection, inputs: Mapping[str, Input], job: Job) -> Iterator[None]:
        """The query that feeds a function streams from a connection of its own, to the same database."""
        with contextlib.ExitStack() as undo:
            for name, source in inputs.items():
                if isinstance(source, FunctionInput):
                    from millpond.executor.python.calls import function_source, result_schema

                    cursor = _cursor(connection, job, undo)
                    schema = result_schema(cursor, source.call)
                    reader = self._opened(cursor, source, job, undo)
                    rows = function_source(self._functions, source.call, reader, schema, job.input_rows)
                    self._register(connection, name, rows, undo)
                elif isinstance(source, RunsInput):
                    from millpond.executor.inputs.runs import plain_arrow, runs_source

                    with plain_arrow(connection):
                        reader = self._opened(_cursor(connection, job, undo), source, job, undo)
                    self._register(connection, name, runs_source(reader, source.keys), undo)
                elif isinstance(source, RepackedInput):
                    from millpond.executor.inputs.repacked import repacked

                    undo.enter_context(repacked(connection, name, source, self.grant, job.input_rows))
            yield

    @contextlib.contextmanager
    def streams(self, connection: _Connection, job: Job) -> Iterator[list["pa.RecordBatchReader"]]:
        """The inputs of a node's task."""
        with contextlib.ExitStack() as undo:
            queries = job.output.queries if isinstance(job.output, ToTask) else ()
            yield [self._opened(_cursor(connection, job, undo), query, job, undo) for query in queries]

    def _opened(
        self, cursor: _Connection, query: FunctionInput | RunsInput | Stream, job: Job, undo: contextlib.ExitStack
    ) -> "pa.RecordBatchReader":
        undo.enter_context(self.files(cursor, query.inputs, job))
        undo.enter_context(self.functions(cursor, query.inputs, job))
        undo.enter_context(self.profiler.watching(cursor))
        return undo.enter_context(
            stream(cursor, query.sql, None, min(job.input_rows or query.batch_rows, query.batch_rows))
        )

    def _register(self, connection: _Connection, name: str, source: "ArrowSource", undo: contextlib.ExitStack) -> None:
        self._sources.append(source)
        connection.register(name, source)
        undo.callback(connection.unregister, name)


def _copy(source: _Copied, path: str, disk: int) -> None:
    if isinstance(source, CsvColumnsInput):
        copy_columns(source, path, disk)
    elif isinstance(source, JsonShellInput):
        copy_shell(source, path)
    elif source.stop - source.start > disk:
        raise TaskError(Failure(Cause.DISK, "a slice of a text file passed the disk budget"))
    else:
        copy_range(source, path)


def _cursor(connection: _Connection, job: Job, undo: contextlib.ExitStack) -> _Connection:
    """Another connection to the same database. Some settings, the time zone among them, belong to a connection."""
    cursor = undo.enter_context(connection.cursor())
    if path := setting(connection, "search_path"):
        _execute(cursor, f"SET search_path = {literal(path)}")
    if job.environment.settings:
        listing = "SELECT name, value FROM system.main.duckdb_settings() WHERE value IS NOT NULL"
        wanted, found = (dict(each.execute(listing).fetchall()) for each in (connection, cursor))
        for name, value in wanted.items():
            if found.get(name) != value and "profil" not in name:
                _execute(cursor, f"SET {identifier(name)} = {literal(value)}")
    return cursor


def _execute(connection: _Connection, sql: str) -> None:
    connection.execute(sql).fetchall()
