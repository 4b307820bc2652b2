"""What is settled just before publishing: whether the files may be added, and which old ones are a job's own.

The journal has a record of what a job's runs have published.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from millpond.records import dataclass
from millpond.storage.jobs.journal import Journal, Record
from millpond.storage.publishing.commit import Commit, Finished
from millpond.storage.publishing.publish import Mode, Signature, Staging, resolved, signatures
from millpond.storage.stores import remote

log = logging.getLogger("millpond")

#: Raised by a release whose fixes change the SQL of tasks, which then run again although nothing of the user's changed.
_REVISION = 1


@dataclass(frozen=True)
class Provenance:
    """What a write's rows were made from."""

    #: Equal, in any run of the program, for the same query on the same files.
    digest: str = ""
    #: Whether those decide the rows: the query reads no clock, no Python and no kept rows.
    is_repeatable: bool = False
    reads_clock: bool = False


#: It is asked once the rows are written, since only then is it known which files were read.
Source = Callable[[], Provenance]


class PublicationLog:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._lock = journal, threading.Lock()
        self._finished = {r["epoch"] for r in journal.earlier if r["type"] == "end" and r["outcome"] == "finished"}
        self._writes: Counter[tuple[str, str]] = Counter()
        self._published: set[Signature] = set()
        #: Whether a task of this run has read what no source stands for: a table, a setting or an outside system.
        self.has_other_inputs = False

    def replaceable(self, target: str) -> set[Signature]:
        """What earlier runs have put there, and this one has not."""
        return _files(self._records(target)) - self._published

    def publishes(self, target: str, files: set[Signature], origin: Provenance, mode: Mode) -> set[Signature]:
        """Note what is about to be put there. Returns the files of the same write in earlier runs, which it replaces.

        Those of a finished run stay, unless only an upgrade has made the same rows be computed again.
        """
        is_same = origin.is_repeatable and not self.has_other_inputs
        with self._lock:
            self._writes[target, origin.digest] += 1
            source = f"{origin.digest}-{self._writes[target, origin.digest]}"
        self._journal.append("publish", target=target, source=source, files=sorted(files), revision=_REVISION)
        self._published |= files
        records = self._records(target)
        finished = [r for r in records if r["epoch"] in self._finished and not (is_same and _is_older(r))]
        own = _files(record for record in records if record["source"] == source) - _files(finished) - self._published
        if mode is Mode.APPEND and records and _is_older(records[-1]) and not own and not files <= _files(records):
            log.warning(
                "this job appended to %s under an older Millpond, and those rows stay; if they are the same rows, "
                "they are now there twice",
                target,
            )
        return own

    def places(self, target: str, names: Mapping[str, Signature]) -> None:
        """Note which file is about to get which name under a URL."""
        self._journal.append("place", target=target, names=names)

    def placed(self, target: str) -> dict[str, list[Signature]]:
        """For each name under a URL, the files to which earlier runs have given it."""
        names: dict[str, list[Signature]] = {}
        for record in (r for r in self._journal.earlier if r["type"] == "place" and r["target"] == target):
            for name, (size, time) in record["names"].items():
                names.setdefault(name, []).append((size, time))
        return names

    def _records(self, target: str) -> list[Record]:
        return [r for r in self._journal.earlier if r["type"] == "publish" and r["target"] == target]


def _is_older(record: Record) -> bool:
    return int(record.get("revision", 0)) < _REVISION


def _files(records: Iterable[Record]) -> set[Signature]:
    return {(size, modified) for record in records for size, modified in record["files"]}


class CheckedStaging(Staging):
    #: Raises if the new files may not be published. It is called while no other run can change the output.
    check: Callable[[], None] | None = None

    def _publishing(self) -> None:
        if self.check:
            self.check()


class CheckedCommit(Commit):
    check: Callable[[], None] | None = None

    def _publishing(self, files: Sequence[Finished]) -> None:
        if self.check:
            self.check()


class JobStaging(CheckedStaging):
    """Output that a job has published before is replaced, so that running it again doubles nothing."""

    def __init__(self, ledger: PublicationLog, target: Path, mode: Mode, is_folder: bool, source: Source) -> None:
        self._ledger, self._source = ledger, source
        self._own = ledger.replaceable(str(resolved(target))) if mode is Mode.CREATE else set()
        super().__init__(target, mode, is_folder=is_folder, is_own=self._is_from_this_job)

    def _is_from_this_job(self, file: Path) -> bool:
        return bool(self._own.intersection(signatures(file).values()))

    def _publishing(self) -> None:
        super()._publishing()
        files = set(signatures(self.path).values())
        self._own |= files | self._ledger.publishes(str(self.target), files, self._source(), self.mode)


class JobCommit(CheckedCommit):
    """The same on a store, where a copy has a time of its own, so the journal says which file has which name."""

    def __init__(self, ledger: PublicationLog, url: str, mode: Mode, is_folder: bool, source: Source) -> None:
        super().__init__(url, mode, is_folder=is_folder)
        self._ledger, self._source, self._name = ledger, source, remote.redacted(self.target)
        self._own = ledger.replaceable(self._name) if mode is Mode.CREATE else set()
        self._placed = ledger.placed(self._name)

    def _is_own(self, name: str, size: int) -> bool:
        return any(signature[0] == size and signature in self._own for signature in self._placed.get(name, ()))

    def _publishing(self, files: Sequence[Finished]) -> None:
        super()._publishing(files)
        new = {file.signature for file in files}
        self._own |= new | self._ledger.publishes(self._name, new, self._source(), self._mode)

    def _placing(self, files: Mapping[str, Finished]) -> None:
        self._ledger.places(self._name, {name: file.signature for name, file in files.items()})
