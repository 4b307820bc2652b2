"""pyiceberg's access to files, through Millpond's own stores, so that a table's metadata is reached as its data is."""

import io
import os
from typing import Any

from pyiceberg.io import FileIO, InputFile, OutputFile

from millpond.storage.paths.names import without_file_scheme
from millpond.storage.stores import remote, transfer


def plain_path(location: str) -> str:
    """Java writes `file:/a` for `/a`."""
    path = without_file_scheme(location)
    return path.removeprefix("file:") if path.startswith("file:/") else path


def read(path: str) -> bytes:
    if not remote.is_url(path):
        with open(path, "rb") as file:
            return file.read()
    if (found := transfer.read(path)) is None:
        raise FileNotFoundError(f"there is no file at {path}")
    return found[0]


def write(path: str, data: bytes) -> None:
    if remote.is_url(path):
        transfer.write(path, data)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def size_of(path: str) -> int | None:
    return transfer.size_of(path) if remote.is_url(path) else os.path.getsize(path) if os.path.isfile(path) else None


class StoreIO(FileIO):
    def __init__(self, recorded: str = "", actual: str = "") -> None:
        """The paths in a table that was copied or moved start with the folder that is `recorded` in it."""
        super().__init__()
        self.recorded, self.actual = recorded, actual

    def path(self, location: str) -> str:
        path = plain_path(location)
        if self.recorded and (inner := path.removeprefix("./")).startswith(f"{self.recorded}/"):
            return self.actual + inner.removeprefix(self.recorded)
        return path

    def new_input(self, location: str) -> InputFile:
        return _File(location, self.path(location))

    def new_output(self, location: str) -> OutputFile:
        return _File(location, self.path(location))

    def delete(self, location: str | InputFile | OutputFile) -> None:
        path = self.path(location if isinstance(location, str) else location.location)
        remote.remove(path) if remote.is_url(path) else os.unlink(path)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, path: str) -> None:
        super().__init__(location)
        self._path = path

    def __len__(self) -> int:
        return size_of(self._path) or 0

    def exists(self) -> bool:
        return size_of(self._path) is not None

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(read(self._path))

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> Any:
        return _Upload(self._path)


class _Upload(io.BytesIO):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            write(self._path, data)
