"""A job's folder and its journal. `docs/jobs.md` gives the format."""

import contextlib
import json
import re
import time
import zlib
from pathlib import Path
from typing import Any

from millpond.errors import ConfigError, DiskBudgetError, MillpondError
from millpond.records import dataclass
from millpond.storage.jobs.folders import JobFolder, Overtaken, job_folder_at

VERSION = 1
_FORMAT = "millpond-job"
# To lose one of these costs only the work that it recorded.
_NOT_AWAITED = ("planning", "task", "failure")

Record = dict[str, Any]


def job_folder(root: str | Path, job_id: str) -> JobFolder:
    if not isinstance(job_id, str) or not re.fullmatch(r"\w[\w.-]{0,99}", job_id, re.ASCII):
        raise ConfigError(f"a job id is up to 100 letters, digits, dots, dashes and underscores, unlike {job_id!r}")
    return job_folder_at(f"{str(root).rstrip('/')}/jobs/{job_id}")


def ending_for(error: type[BaseException] | None) -> str:
    return "finished" if error is None else "failed" if issubclass(error, Exception) else "interrupted"


@dataclass(frozen=True)
class Contents:
    records: list[Record]
    #: The bytes up to the end of the last whole line.
    length: int


class NewerFormat(ConfigError):
    """A later release wrote the journal."""


def read(folder: JobFolder | Path) -> Contents:
    """A line that is torn or damaged is passed over, which costs the work that it recorded and no more."""
    folder = job_folder_at(folder) if isinstance(folder, Path) else folder
    *lines, tail = (text := folder.read()).split(b"\n")
    if not lines:  # the first run died as it began
        return Contents([], 0)
    header = _parsed(lines[0])
    if header.get("format") != _FORMAT or not isinstance(header.get("version"), int):
        raise ConfigError(f"the job {folder.name} cannot be opened: the one in {folder} is not a journal of Millpond's")
    if header["version"] > VERSION:
        raise NewerFormat(
            f"the job {folder.name} was written by a newer Millpond: its journal has version {header['version']}, "
            f"and this one reads up to {VERSION}. Upgrade, or choose another job id"
        )
    records = [line["record"] for line in map(_parsed, lines[1:]) if line.get("crc") == _crc(line.get("record"))]
    return Contents(records, len(text) - len(tail))


class Journal:
    """One run of a job, which is called an epoch."""

    def __init__(self, root: str | Path, job_id: str) -> None:
        self.folder = job_folder(root, job_id)
        #: The folder or URL of what finished tasks have stored.
        self.data = self.folder.data
        with contextlib.ExitStack() as undo:
            try:
                undo.enter_context(self.folder.locked())
                self._begin()
            except OSError as error:
                raise ConfigError(f"cannot use the job folder {self.folder}: {error.strerror}") from None
            self._undo = undo.pop_all()

    def _begin(self) -> None:
        """A run that has lost its lease may add a last line meanwhile. Then the journal is read again."""
        while True:
            with contextlib.suppress(Overtaken):
                self._open()
                break
        self.folder.sweep({record["name"] for record in self.earlier if record["type"] == "task"})

    def _open(self) -> None:
        contents = read(self.folder)
        self.earlier = contents.records
        self.folder.begin(contents.length)
        if not contents.length:
            self.folder.add(_line({"format": _FORMAT, "version": VERSION}), waits=False)
        self.epoch: int = max((record["epoch"] for record in self.earlier), default=-1) + 1
        self.append("begin")

    def append(self, kind: str, **fields: Any) -> None:
        record = {"type": kind, "epoch": self.epoch, "time": round(time.time(), 3), **fields}
        try:
            self.folder.add(_line({"crc": _crc(record), "record": record}), waits=kind not in _NOT_AWAITED)
        except OSError as error:
            raise DiskBudgetError(f"out of disk: cannot write the journal in {self.folder}: {error.strerror}") from None

    def close(self, outcome: str) -> None:
        with self._undo, contextlib.suppress(MillpondError):
            self.append("end", outcome=outcome)


def _line(value: Record) -> bytes:
    return (json.dumps(value) + "\n").encode()


def _parsed(line: bytes) -> Record:
    try:
        value = json.loads(line)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _crc(record: object) -> int:
    return zlib.crc32(json.dumps(record).encode())
