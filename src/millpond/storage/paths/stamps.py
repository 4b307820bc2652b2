"""Freezing input files, so that all pieces of a query read the same data or none does."""

import os
from collections.abc import Iterable

from millpond.errors import QueryError
from millpond.storage.stores import fetching, urls
from millpond.storage.stores.remote import is_url, redacted
from millpond.tasks import FileStamp

#: In place of the time of a file that is never changed, as those of a table are not.
IMMUTABLE = -1


def stamp(path: str) -> FileStamp:
    if "://" in path and is_url(path):
        if (file := urls.stamp(path)) is None:
            raise QueryError(f"there is no file at {redacted(path)}")
        return file
    try:
        status = os.stat(path)
    except OSError as error:
        raise QueryError(f"cannot read {path}: {error.strerror}") from None
    return FileStamp(path, status.st_size, status.st_mtime_ns)


def verify(stamps: Iterable[FileStamp]) -> None:
    """A URL is checked only if this process has just read it, so that no request is spent on the others."""
    for frozen in stamps:
        if frozen.modified == IMMUTABLE:
            continue
        if not ("://" in frozen.path and is_url(frozen.path)) and stamp(frozen.path) != frozen:
            raise fetching.changed(frozen.path)
    fetching.confirm()
