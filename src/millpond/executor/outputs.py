"""Running a job's SQL into the output that it names."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING

import _duckdb

from millpond.errors import QueryError
from millpond.executor.ceiling import lift, lifted
from millpond.executor.duckdb_hooks import bound_columns, load_package, submit
from millpond.executor.python.functions import UserFunctions
from millpond.executor.questions import answer
from millpond.sizes import MiB, format_size
from millpond.sqltext import identifier, literal
from millpond.storage.publishing.publish import signatures
from millpond.storage.stores import remote, transfer
from millpond.tasks import (
    Bands,
    Grant,
    Job,
    Parameters,
    Result,
    Row,
    TaskPlace,
    ToArrow,
    ToConstant,
    ToFiles,
    ToRows,
    ToSample,
    ToShard,
    ToTask,
    ToTypes,
    ToValue,
)
from millpond.tasks.outputs import SHUFFLE_SHARE, ToCappedFiles, Uploaded
from millpond.tasks.questions import Question, TableRequest

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb.sqltypes import DuckDBPyType

    from millpond.executor.stitching import Attach

# Replies are held by the worker and the client, whose memory no ceiling guards.
_LARGEST_REPLY = 8 * MiB
_BLOCK_BYTES = MiB // 16


def buffer_bytes(job: Job, grant: Grant) -> int:
    """How many bytes of rows a shuffle gathers before it sorts them into buckets.

    No more than gives each bucket a fair block: a small buffer stays in the CPU's cache and in the allocator's heap.
    But each block costs as much as copying many kilobytes, so a task with memory to spare gives more of it.
    """
    if not isinstance(job.output, ToShard) or job.output.buckets == 1:
        return 0
    fair = min(job.output.buckets * _BLOCK_BYTES, max(16 * MiB, job.output.buckets * _BLOCK_BYTES // 2))
    return min(fair, int(grant.memory * SHUFFLE_SHARE / (1 if job.holds_little else 3)))


def destination(job: Job) -> str | None:
    """The URL to which the job's files go, if there is one."""
    if not isinstance(job.output, ToArrow | ToFiles | ToTask):
        return None
    return job.output.folder if remote.is_url(job.output.folder) else job.output.copy or None


def _uploaded(job: Job, result: Result) -> Result:
    if (url := destination(job)) is None or result.folder is None or result.is_cut_short:
        return result
    assert isinstance(job.output, ToArrow | ToFiles | ToTask)
    lift()  # sending takes a few megabytes, but starts threads, whose stacks would count
    there, files = f"{url}/{os.path.basename(result.folder)}", signatures(Path(result.folder))
    transfer.copy_all((os.path.join(result.folder, name), f"{there}/{name}", size) for name, (size, _) in files.items())
    if url != job.output.folder:
        return result
    shutil.rmtree(result.folder)
    return Uploaded(row_count=result.row_count, folder=there, files=files)


def produce(
    connection: _duckdb.DuckDBPyConnection,
    job: Job,
    grant: Grant,
    functions: UserFunctions,
    readers: Sequence["pa.RecordBatchReader"],
    attach: "Attach",
) -> Result:
    if job.bands:
        return _uploaded(job, _stitched(connection, job, job.bands, grant, attach))
    return _uploaded(job, _produced(connection, job, grant, functions, readers))


def _stitched(connection: _duckdb.DuckDBPyConnection, job: Job, bands: Bands, grant: Grant, attach: "Attach") -> Result:
    from millpond.executor import stitching

    assert isinstance(job.output, ToArrow | ToFiles)
    folder = _attempt_folder(job.output.folder, grant)
    if isinstance(job.output, ToArrow):
        return _write_arrow(stitching.read(connection, bands, attach, grant.folder), folder, job.output)
    stitching.write_file(connection, bands, attach, grant.folder, os.path.join(folder, job.output.name))
    return Result(row_count=bands.rows, folder=folder)


def _produced(
    connection: _duckdb.DuckDBPyConnection,
    job: Job,
    grant: Grant,
    functions: UserFunctions,
    readers: Sequence["pa.RecordBatchReader"],
) -> Result:
    match output := job.output:
        case ToRows():
            return _reply(connection.execute(job.sql, job.parameters).fetchall())
        case ToTypes():
            return Result(tuple(_types(connection, job)))
        case ToConstant():
            connection.execute(f"SET VARIABLE millpond_constant = {job.sql}", job.parameters).fetchall()
            exported = connection.execute("EXPLAIN (SQL) SELECT getvariable('millpond_constant')").fetchall()[0][-1]
            connection.execute("RESET VARIABLE millpond_constant").fetchall()
            return _reply([(exported,)])
        case TableRequest():
            from millpond.executor import tables

            return tables.answer(connection, output, lambda parent: _attempt_folder(parent, grant))
        case Question():
            return answer(connection, output, grant)
        case ToSample():
            from millpond.executor.python.calls import sample

            rows = stream(connection, job.sql, job.parameters, job.output_rows)
            return Result((astuple(sample(connection, functions, output.call, rows, job.input_rows)),))
        case ToTask():
            from millpond.executor.python.calls import task_rows

            folder = _attempt_folder(output.folder, grant)
            place = TaskPlace(os.path.basename(folder), folder, grant.folder, grant.threads, grant.memory)
            *facts, (count,) = task_rows(functions, output.code, place, readers)
            return replace(_reply(facts), row_count=count, folder=folder)
        case ToValue():
            from millpond.executor.python.calls import value

            return _reply([(value(functions, output),)], "what the function returned")
        case ToShard():
            from millpond.storage.intermediate.shards import write_shard

            with stream(connection, job.sql, job.parameters, job.output_rows) as reader:
                return write_shard(reader, output.buckets, grant, buffer_bytes(job, grant))
        case ToArrow():
            folder = _attempt_folder(output.folder, grant)
            if not job.environment.writes:
                reader = stream(connection, job.sql, job.parameters, job.output_rows)
            elif (relation := connection.sql(job.sql, params=job.parameters)) is not None:
                reader = relation.to_arrow_reader(job.output_rows)
            else:  # a statement that returns nothing
                return Result(folder=folder)
            return _write_arrow(reader, folder, output)
        case ToFiles():
            folder = _attempt_folder(output.folder, grant)
            statement = f"{job.sql} {literal(os.path.join(folder, output.name))} {output.options}"
            first = connection.execute(statement, job.parameters).fetchall()[:1]
            rows = first[0][0] if first and isinstance(first[0][0], int) else 0
            if not rows and isinstance(output, ToCappedFiles) and output.when_empty:
                os.makedirs(inner := os.path.join(folder, output.name), exist_ok=True)
                connection.execute(f" {literal(os.path.join(inner, 'empty'))} ".join(output.when_empty), job.parameters)
            return Result(row_count=rows, folder=folder)


def stream(
    connection: _duckdb.DuckDBPyConnection, sql: str, parameters: Parameters | None, rows: int
) -> "pa.RecordBatchReader":
    """What `connection.sql(...).to_arrow_reader()` does, less a second parsing and binding of the query.

    While it is open, the connection can do nothing else.
    """
    return submit(connection, sql, parameters, rows)


def _types(connection: _duckdb.DuckDBPyConnection, job: Job) -> list[Row]:
    """Parameters and pivots take a relation, which also says best what is wrong with a text."""
    with contextlib.suppress(_duckdb.BinderException, _duckdb.CatalogException, _duckdb.InvalidInputException):
        if not job.parameters and (columns := bound_columns(connection, job.sql)):
            return [(name, _type_text(column_type)) for name, column_type in columns]
    with lifted():
        load_package()
    try:
        relation = connection.sql(job.sql, params=job.parameters)
    except (_duckdb.BinderException, _duckdb.CatalogException):
        connection.execute(job.sql, job.parameters)  # fails the same way, and quotes the line
        raise
    except _duckdb.InvalidInputException as error:
        if "Values were not provided" not in str(error):
            raise
        # A variable can stand for a parameter, but not in a relation.
        return [row[:2] for row in connection.execute(f"DESCRIBE {job.sql}", job.parameters).fetchall()]
    return list(zip(relation.columns, map(_type_text, relation.types), strict=True))


def _reply(rows: list[Row], what: str = "a value needed for planning") -> Result:
    if sum(len(value) for row in rows for value in row if isinstance(value, str | bytes)) > _LARGEST_REPLY:
        raise QueryError(f"{what} is larger than {format_size(_LARGEST_REPLY)}")
    return Result(tuple(rows), len(rows))


def _type_text(column_type: "DuckDBPyType") -> str:
    """A type as SQL; an aggregate's state is given as the struct that it is stored as."""
    if str(column_type) == "AGGREGATE_STATE" and column_type.id == "struct":
        return "STRUCT(" + ", ".join(f"{identifier(name)} {child}" for name, child in column_type.children) + ")"
    return str(column_type)


def _attempt_folder(parent: str, grant: Grant) -> str:
    """Each attempt writes under a name of its own, and only the accepted one is ever read."""
    folder = os.path.join(grant.folder if remote.is_url(parent) else parent, os.path.basename(grant.shard_path))
    os.mkdir(folder)
    return folder


def _write_arrow(reader: "pa.RecordBatchReader", folder: str, output: ToArrow) -> Result:
    import pyarrow as pa

    path = os.path.join(folder, "rows.arrow")
    count, most_bytes, new = 0, output.most_bytes, pa.ipc.new_file if output.is_file else pa.ipc.new_stream
    with reader, pa.OSFile(path, "wb") as file, new(file, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
            count += batch.num_rows
            if most_bytes is not None and file.tell() > most_bytes:
                break
    is_cut_short = most_bytes is not None and os.path.getsize(path) > most_bytes
    return Result(row_count=count, folder=folder, is_cut_short=is_cut_short)
