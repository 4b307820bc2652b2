"""The filesystem through which DuckDB reads URLs. It answers from what the job knows, and asks the store the rest."""

from datetime import UTC, datetime

import _duckdb
from fsspec import AbstractFileSystem

from millpond.errors import QueryError
from millpond.storage.paths import names
from millpond.storage.stores import remote, urls
from millpond.storage.stores.fetching import UrlFile

_LONG_AGO = datetime.fromtimestamp(0, UTC)


def register(connection: _duckdb.DuckDBPyConnection, url: str) -> None:
    """Let the connection read URLs with this one's scheme."""
    scheme = url.partition("://")[0]
    if scheme != "file" and not connection.filesystem_is_registered(scheme):
        # That cache knows a file by its time alone, and its threads lose their places in a shared handle.
        connection.execute("SET enable_external_file_cache = false")
        connection.register_filesystem(UrlFileSystem(scheme))


class UrlFileSystem(AbstractFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(self, scheme: str) -> None:
        super().__init__()
        self.protocol = scheme

    def unstrip_protocol(self, name: str) -> str:
        return name

    def glob(self, path: str) -> list[str]:
        if (url := urls.exact_name(path)) is not None:
            return [url]  # opening it tells whether it exists
        return [file.path for file in urls.matches(path)] or [path] * self.isfile(path)

    def open(self, path: str, mode: str = "rb") -> UrlFile:
        if mode != "rb":
            raise QueryError(f"this statement cannot write to {remote.redacted(path)}")
        return UrlFile(path)

    def size(self, path: str) -> int:
        return UrlFile(path).size

    def modified(self, path: str) -> datetime:
        return urls.times.get(path, _LONG_AGO)

    def isfile(self, path: str) -> bool:
        return path in urls.known or urls.stamp(path) is not None

    exists = isfile

    def isdir(self, path: str) -> bool:
        return not names.is_web(path) and not self.isfile(path) and urls.is_folder(path)
