"""Answering the planner's questions about files."""

import glob

import _duckdb

from millpond.executor.duckdb_hooks import bound_columns
from millpond.executor.json_wrappers import wrapper_types
from millpond.executor.wide_csv import wide_columns
from millpond.sqltext import identifier, literal
from millpond.storage.formats import csv_bands, csv_lines, json_wrappers, text
from millpond.storage.parquet.schemas import by_schema
from millpond.storage.paths import stamps
from millpond.storage.paths.listing import Lister
from millpond.storage.stores import fetching, urls
from millpond.storage.stores.remote import is_url
from millpond.tasks import Grant, Result, Row
from millpond.tasks.questions import (
    Edges,
    FieldLengths,
    Find,
    IpcSchemas,
    IsJsonLines,
    LargeArray,
    LongestRow,
    Matches,
    ParquetSchemas,
    Question,
    RecordStarts,
    RegularRows,
    Tables,
    Unchanged,
    WholeFrames,
    WideColumns,
    WrapperTypes,
)


def answer(connection: _duckdb.DuckDBPyConnection, question: Question, grant: Grant) -> Result:
    def local_glob(pattern: str) -> list[str]:
        return [path for (path,) in connection.execute("FROM system.main.glob($1)", [pattern]).fetchall()]

    if isinstance(question, ParquetSchemas):
        return Result(tuple(_parquet_schemas(connection, question)))
    if isinstance(question, WideColumns):
        return Result(tuple(wide_columns(connection, question, grant)))
    if isinstance(question, WrapperTypes):
        return Result(tuple(wrapper_types(connection, question, grant)))
    return Result(tuple(_rows(Lister(local_glob), question)))


def _parquet_schemas(connection: _duckdb.DuckDBPyConnection, question: ParquetSchemas) -> list[Row]:
    """Writers spell one type in several ways, so DuckDB describes a file of each spelling."""
    paths, groups = question.paths, dict[Row, list[int]]()
    options = "".join(f", {identifier(name)} := {value}" for name, value in question.options)
    for numbers in by_schema(paths) if paths[1:] else [[0]]:
        call = f"read_parquet({literal(glob.escape(paths[numbers[0]]))}, hive_partitioning := false{options})"
        try:
            columns = bound_columns(connection, f"FROM system.main.{call}")
        except (_duckdb.OutOfMemoryException, _duckdb.FatalException, _duckdb.InternalException):
            raise
        except _duckdb.Error:  # reading it says why
            continue
        if columns is None:  # an option is a parameter that only the query has
            continue
        groups.setdefault(tuple((name, str(column_type)) for name, column_type in columns), []).extend(numbers)
    return [(sorted(numbers), columns) for columns, numbers in groups.items()]


def _rows(lister: Lister, question: Question) -> list[Row]:
    match question:
        case Matches():
            calls = map(lister.matches, question.calls)
            return [tuple(file for files in found for file in files) if all(found) else () for found in calls]
        case Find():
            return [(lister.find(question),)]
        case Tables():
            return list(lister.tables(question.folder))
        case RecordStarts():
            return [(start,) for start in text.record_starts(question)]
        case IsJsonLines():
            return [(text.is_json_lines(question.path),)]
        case LargeArray():
            return [(place,)] if (place := json_wrappers.large_array(question.path)) else []
        case LongestRow():
            return [(text.most_fields(question.path),)]
        case FieldLengths():
            return [(csv_bands.field_lengths(question.files),)]
        case Edges():
            return list(csv_lines.edges(question.paths, question.encoding))
        case RegularRows(path, encoding, marks, skip, width):
            return [(csv_lines.regular_rows(path, encoding, marks, skip, width),)]
        case IpcSchemas():
            from millpond.storage.formats.ipc import distinct_schemas

            return list(distinct_schemas(question.paths))
        case WholeFrames():
            for path in question.paths:
                text.check_frames(path)
        case Unchanged():
            stamps.verify(question.files)
            now = urls.stamps([file.path for file in question.files if is_url(file.path)])
            for file in question.files:
                if not urls.is_same(file, now.get(file.path, file)):
                    raise fetching.changed(file.path)
    return []
