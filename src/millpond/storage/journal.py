"""A job's folder and its journal. `docs/jobs.md` gives the format."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from millpond.errors import ConfigError, DiskBudgetError

VERSION = 1
_FORMAT = "millpond-job"
_JOURNAL = "journal.jsonl"
# Listing jobs takes each one's lock for a moment.
_LOCK_TRIES, _LOCK_PAUSE = 10, 0.03

Record = dict[str, Any]


def job_folder(root: Path, job_id: str) -> Path:
    if not isinstance(job_id, str) or not re.fullmatch(r"\w[\w.-]{0,99}", job_id, re.ASCII):
        raise ConfigError(f"a job id is up to 100 letters, digits, dots, dashes and underscores, unlike {job_id!r}")
    return root / "jobs" / job_id


def ending_for(error: type[BaseException] | None) -> str:
    return "finished" if error is None else "failed" if issubclass(error, Exception) else "interrupted"


def job_ids(root: Path) -> list[str]:
    return sorted(path.parent.name for path in root.glob(f"jobs/*/{_JOURNAL}"))


@dataclass(frozen=True)
class Contents:
    records: list[Record]
    #: The bytes up to the end of the last whole line.
    length: int


def read(folder: Path) -> Contents:
    """A line that is torn or damaged is passed over, which costs the work that it recorded and no more."""
    path = folder / _JOURNAL
    *lines, tail = path.read_bytes().split(b"\n")
    if not lines:  # the first run died as it began
        return Contents([], 0)
    header = _parsed(lines[0])
    if header.get("format") != _FORMAT or not isinstance(header.get("version"), int):
        raise ConfigError(f"the job {folder.name} cannot be opened: {path} is not a journal of Millpond's")
    if header["version"] > VERSION:
        raise ConfigError(
            f"the job {folder.name} was written by a newer Millpond: its journal has version {header['version']}, "
            f"and this one reads up to {VERSION}. Upgrade, or choose another job id"
        )
    records = [line["record"] for line in map(_parsed, lines[1:]) if line.get("crc") == _crc(line.get("record"))]
    return Contents(records, path.stat().st_size - len(tail))


def is_running(folder: Path) -> bool:
    with open(folder / _JOURNAL) as file:
        return not _took(file.fileno(), fcntl.LOCK_SH)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[int]:
    """The journal, open for appending. The kernel lets go of the lock when the process ends, however it ends."""
    descriptor = os.open(folder / _JOURNAL, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666)
    try:
        for _ in range(_LOCK_TRIES):
            if _took(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(_LOCK_PAUSE)
        else:
            raise ConfigError(f"the job {folder.name} is already running, in {folder}")
        yield descriptor
    finally:
        os.close(descriptor)


class Journal:
    """One run of a job, which is called an epoch."""

    def __init__(self, root: Path, job_id: str) -> None:
        self.root, self.job_id, self.folder = root, job_id, job_folder(root, job_id)
        #: What finished tasks have stored, each under the name of its attempt.
        self.data = self.folder / "data"
        self._writing = threading.Lock()
        with contextlib.ExitStack() as undo:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._descriptor = undo.enter_context(locked(self.folder))
                self._begin()
            except OSError as error:
                raise ConfigError(f"cannot use the job folder {self.folder}: {error.strerror}") from None
            self._undo = undo.pop_all()

    def _begin(self) -> None:
        contents = read(self.folder)
        self.earlier = contents.records
        os.ftruncate(self._descriptor, contents.length)
        if not contents.length:
            self._write({"format": _FORMAT, "version": VERSION})
        self.data.mkdir(exist_ok=True)
        kept = {record["name"] for record in self.earlier if record["type"] == "task"}
        epochs = [record["epoch"] for record in self.earlier]
        for path in self.data.iterdir():
            if path.name not in kept:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.epoch: int = max(epochs, default=-1) + 1
        self.append("begin")

    def append(self, kind: str, **fields: Any) -> None:
        record = {"type": kind, "epoch": self.epoch, "time": round(time.time(), 3), **fields}
        try:
            self._write({"crc": _crc(record), "record": record})
        except OSError as error:
            raise DiskBudgetError(f"out of disk: cannot write the journal in {self.folder}: {error.strerror}") from None

    def close(self, outcome: str) -> None:
        with self._undo, contextlib.suppress(DiskBudgetError):
            self.append("end", outcome=outcome)

    def _write(self, line: Record) -> None:
        data = (json.dumps(line) + "\n").encode()
        with self._writing:
            while data:
                data = data[os.write(self._descriptor, data) :]
            os.fsync(self._descriptor)


def _took(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _parsed(line: bytes) -> Record:
    try:
        value = json.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _crc(record: object) -> int:
    return zlib.crc32(json.dumps(record).encode())
