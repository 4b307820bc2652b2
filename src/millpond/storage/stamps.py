"""Freezing input files, so that all pieces of a query read the same data or none does."""

import os
from collections.abc import Iterable

from millpond.errors import QueryError
from millpond.tasks import FileStamp


def stamp(path: str) -> FileStamp:
    try:
        status = os.stat(path)
    except OSError as error:
        raise QueryError(f"cannot read {path}: {error.strerror}") from None
    return FileStamp(path, status.st_size, status.st_mtime_ns)


def verify(stamps: Iterable[FileStamp]) -> None:
    for frozen in stamps:
        if stamp(frozen.path) != frozen:
            raise QueryError(f"{frozen.path} changed while the query was reading it")
