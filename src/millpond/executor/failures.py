"""Sorting an exception into the closed set of causes."""

import errno
import glob
import re
from dataclasses import replace

import _duckdb

from millpond.errors import MillpondError
from millpond.executor.file_errors import one_line
from millpond.sizes import format_size
from millpond.storage.stores.secrets import without_secrets
from millpond.tasks import Cause, Failure, Job, TaskError, TextInput

# DuckDB raises its out-of-memory error for a full spill quota too; only the text tells them apart.
_DISK = re.compile(r"max_temp_directory_size|No space left on device|Disk quota exceeded|File too large")
_MEMORY = re.compile(
    r"Out of Memory Error|bad_alloc|alloc of size \d+ failed|[Cc]an(not|'t) allocate memory|Allocation fail"
    r"|can't start new thread|failed to map segment"
)
# A commit that runs out of memory raises another kind of error, or spoils the database, whose next error quotes it.
_IN_COMMIT = re.compile(r"commit.*: (could not|failed to) (allocate|pin) (block|data) of .*", re.I)
# Errors from the libraries that decode files match this, or lack DuckDB's heading altogether.
_DAMAGE = re.compile(
    r"^(IO|Invalid) Error|TProtocol|(?i:thrift|compress|parquet|gzip|zstd|snappy|corrupt|out of buffer)"
)
# DuckDB passes on what a filesystem raised as the text of its traceback.
_FROM_A_URL = re.compile(
    r'(?s)File "[^"]*millpond/(?:executor/inputs/url_filesystem|storage/[\w/]+)\.py".*?'
    r"\n(?P<kind>[\w.]+Error)(?:: (?P<message>[^\n]*))?"
)
_OWN = ("cannot ", "there is no ", "no file ", "the folder ")
_MOST_NAMED = 10
_USER_TEXT = (_duckdb.ParserException, _duckdb.BinderException, _duckdb.CatalogException, _duckdb.ConversionException)


def with_file_names(failure: Failure, job: Job) -> Failure:
    """As the user is to read it: with the file at fault, and with no secret."""
    failure = _located(failure, job)
    return replace(failure, message=without_secrets(failure.message, ";".join((job.sql, *job.environment.settings))))


def _located(failure: Failure, job: Job) -> Failure:
    """Some of DuckDB's complaints about damaged data do not say where it is, or name the copy that it read."""
    for name, source in job.inputs.items():
        if isinstance(source, TextInput):
            where = f"{source.path} (from byte {source.start})".replace("\\", "\\\\")
            failure = replace(failure, message=re.sub(rf'/[^"\n]*?/{name}\b', where, failure.message))
    headline = failure.message.partition("\n")[0]
    if (
        failure.cause is not Cause.QUERY
        or headline.startswith(_OWN)
        or (" Error: " in headline and not _DAMAGE.search(headline))
    ):
        return failure
    quoted = (text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')+)'", job.sql))
    paths = sorted(file.path for file in job.stamps) or [text for text in quoted if "." in text and glob.glob(text)]
    if not paths or any(path in failure.message for path in paths):
        return failure
    named = ", ".join(paths[:_MOST_NAMED]) + f" or {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
    return replace(failure, message=f"while reading {named}: {failure.message}")


def lacks_memory(error: BaseException) -> bool:
    """For an exception of users' code, whose libraries each have a way of saying so."""
    is_library_error = isinstance(error, RuntimeError | OSError | ImportError | _duckdb.Error)
    return isinstance(error, MemoryError) or (is_library_error and bool(_MEMORY.search(str(error))))


def classify(error: Exception, spill_allowance: int | None = None) -> Failure:
    if isinstance(error, TaskError):
        return error.failure
    message = str(error).partition("\n\nStack Trace:")[0].strip() or type(error).__name__
    if raised := _FROM_A_URL.search(message):
        message = raised["message"] or raised["kind"]
        if raised["kind"].endswith(("MemoryError", "TaskError")):
            return Failure(Cause.MEMORY if raised["kind"].endswith("MemoryError") else Cause.DISK, message)
    headline = "" if isinstance(error, _USER_TEXT) else message.partition("\n\n")[0]
    if spill_allowance and "max_temp_directory_size" in headline:
        return Failure(Cause.MEMORY, f"it was given up after spilling {format_size(spill_allowance)}")
    if _DISK.search(headline) or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return Failure(Cause.DISK, headline.splitlines()[0])
    if isinstance(error, _duckdb.TransactionException | _duckdb.FatalException) and (
        found := _IN_COMMIT.search(headline)
    ):
        return Failure(Cause.MEMORY, found[0])
    if isinstance(error, MemoryError | _duckdb.OutOfMemoryException) or _MEMORY.search(headline):
        return Failure(Cause.MEMORY, headline.splitlines()[0])
    if isinstance(error, _duckdb.Error | MillpondError | OSError):
        return Failure(Cause.QUERY, one_line(message))
    return Failure(Cause.QUERY, f"{type(error).__name__}: {message}")
