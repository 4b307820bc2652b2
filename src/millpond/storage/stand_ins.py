"""A database file's stand-in, which takes a transaction's changes until they are committed.

It begins as a hard link in a hidden folder. DuckDB names its write-ahead log after the path that it has opened, and
until a checkpoint it writes only to that log and to free blocks. So the file under its own name stays as it was, after
a kill too, and moving the log beside it is the commit. Before a checkpoint the link must give way to a copy.
"""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from millpond.errors import QueryError
from millpond.storage.intermediate.scratch import DATABASE_HEADER_BYTES, Scratch
from millpond.storage.publishing.publish import STAGING


def log_of(path: str | Path) -> Path:
    return Path(f"{path}.wal")


def is_linked(path: str, original: str) -> bool:
    return os.path.exists(path) and os.path.exists(original) and os.path.samefile(path, original)


def unlink_from_original(path: str) -> None:
    shutil.copy2(path, f"{path}.copy")
    os.replace(f"{path}.copy", path)


class StandIn:
    def __init__(self, original: str, scratch: Scratch) -> None:
        self._original, self._scratch = Path(original).resolve(), scratch
        self._folder = self._original.with_name(f"{STAGING}{uuid.uuid4().hex}")
        self.path = self._folder / self._original.name
        scratch.remember(self._folder)
        try:
            self._fill()
        except OSError as error:
            self.discard()
            raise QueryError(f"a transaction needs room beside {original}: {error.strerror}") from None
        self._header, self._written = self._read_header(), self._last_written()

    def _fill(self) -> None:
        self._folder.mkdir(mode=0o700)
        if not self._original.exists():
            return
        if self._original.stat().st_nlink == 1:  # else another transaction may be using its free blocks
            with contextlib.suppress(OSError):  # not every filesystem has links
                self.path.hardlink_to(self._original)
        if not self.path.exists():
            shutil.copy2(self._original, self.path)
        if log_of(self._original).exists():
            shutil.copy2(log_of(self._original), log_of(self.path))

    def note_writes(self) -> None:
        """After a statement of the transaction's own."""
        self._written = self._last_written()

    def check(self, *, is_idle: bool) -> None:
        """No lock is held between statements. Unless it `is_idle`, the transaction itself may be writing now."""
        if self._header != self._read_header() or (is_idle and self._written != self._last_written()):
            raise QueryError(f"conflict: {self._original} was changed by another program during this transaction")

    def commit(self) -> bool:
        """Returns whether the changes are in a log, which a checkpoint has yet to take in."""
        if self.path.exists() and not is_linked(str(self.path), str(self._original)):
            log_of(self._original).unlink(missing_ok=True)
            self.path.replace(self._original)
        if has_log := log_of(self.path).exists():
            log_of(self.path).replace(log_of(self._original))
        return has_log

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._scratch.forget(self._folder)

    def _read_header(self) -> bytes:
        with contextlib.suppress(FileNotFoundError), self._original.open("rb") as file:
            return file.read(DATABASE_HEADER_BYTES)
        return b""

    def _last_written(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in (self._original, log_of(self._original)) if file.exists()]
