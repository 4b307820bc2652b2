"""Publishing on a store, which cannot rename.

Tasks upload into a hidden staging folder, and the accepted files are copied from there inside the store. A plan is
written first. Whoever finds it later undoes it, or once it is marked as committed finishes it.
"""

import contextlib
import json
import logging
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from millpond.errors import MillpondError, QueryError
from millpond.storage import remote, transfer
from millpond.storage.lease import Lease
from millpond.storage.publish import PART, STAGING, Mode, Signature, already_exists

log = logging.getLogger("millpond")

SUCCESS = "_SUCCESS"
_LOCK, _PLAN, _COMMITTED = "_millpond-lock", "plan.json", "committed"


@dataclass(frozen=True)
class Finished:
    """A file to publish, here or at a URL."""

    place: str
    signature: Signature


class Commit:
    def __init__(self, target: str, mode: Mode, *, is_folder: bool) -> None:
        self.target, self._mode, self._is_folder = target.rstrip("/"), mode, is_folder
        self._token = uuid.uuid4().hex[:12]
        is_top = "/" not in self.target.partition("://")[2]
        if is_top and (mode is Mode.OVERWRITE or not is_folder):
            raise QueryError(remote.redacted(f"cannot replace all of {self.target}; name a folder inside it"))
        self.staging = f"{self.target if is_top else os.path.dirname(self.target)}/{STAGING}{self._token}"

    def begin(self) -> None:
        """Refuse now what would be refused after the query."""
        if self._is_folder and transfer.size_of(f"{self.target}/{_LOCK}") is not None:
            with _exclusive(self.target, ""):
                pass
        self._checked(self._existing())
        try:
            transfer.write(f"{self.staging}/begun", b"")
        except QueryError as error:
            if not self._is_folder or "AccessDenied" not in str(error):
                raise
            self.staging = f"{self.target}/{STAGING}{self._token}"  # the right to write may end at the output
            transfer.write(f"{self.staging}/begun", b"")

    def publish_file(self, file: Finished) -> None:
        self._publishing([file])
        self._checked(self._existing())
        self._placing({"": file})
        transfer.copy_all([(file.place, self.target, file.signature[0])])

    def publish_parts(self, files: Sequence[tuple[str, Finished]], suffix: str) -> None:
        """Number the files in order, each inside the subfolder given with it. No name is one that is in use."""
        with self._turn([file for _, file in files]) as existing:
            old = self._replaced(existing, {folder for folder, _ in files})
            kept = (PART.match(os.path.basename(name)) for name in existing.keys() - old)
            numbered = enumerate(files, max((int(found[1]) for found in kept if found), default=-1) + 1)
            named = {os.path.join(at, f"part-{n:06}-{self._token}{suffix}"): file for n, (at, file) in numbered}
            self._carry_out(named, old, existing)

    def publish_tree(self, files: Mapping[str, Finished]) -> None:
        """Publish files that already have their names."""
        with self._turn(list(files.values())) as existing:
            self._carry_out(files, self._replaced(existing, set()), existing)

    def _is_own(self, name: str, size: int) -> bool:
        """Whether a file is from an earlier run of the same job, and so is replaced in every mode."""
        return False

    def _publishing(self, files: Sequence[Finished]) -> None:
        """Called before the existing files are looked at."""

    def _placing(self, files: Mapping[str, Finished]) -> None:
        """Called before any file gets its name."""

    def _existing(self) -> dict[str, int]:
        size, below = transfer.size_of(self.target), transfer.listing(self.target)
        if size is not None if self._is_folder else below:
            kind = "folder" if self._is_folder else "regular file"
            raise QueryError(remote.redacted(f"cannot write to {self.target}: it is not a {kind}"))
        found = below if size is None else {"": size}
        return {name: size for name, size in found.items() if STAGING not in name and not name.endswith(_LOCK)}

    def _checked(self, existing: dict[str, int]) -> dict[str, int]:
        if self._mode is Mode.CREATE and not all(n == SUCCESS or self._is_own(n, s) for n, s in existing.items()):
            raise already_exists(remote.redacted(self.target))
        return existing

    def _replaced(self, existing: Mapping[str, int], written: set[str]) -> set[str]:
        if self._mode in (Mode.CREATE, Mode.OVERWRITE):
            return set(existing)
        folders = written if self._mode is Mode.OVERWRITE_PARTITIONS else set()
        return {n for n, size in existing.items() if self._is_own(n, size) or not folders.isdisjoint(_parents(n))}

    @contextlib.contextmanager
    def _turn(self, files: Sequence[Finished]) -> Iterator[dict[str, int]]:
        with _exclusive(self.target, self.staging) as self._lease:
            self._publishing(files)
            yield self._checked(self._existing())

    def _carry_out(self, files: Mapping[str, Finished], old: set[str], existing: Mapping[str, int]) -> None:
        """Nothing that was there is touched until all new rows are in the store."""
        self._placing(files)
        copies, later = list[transfer.Copy](), list[transfer.Copy]()
        for name, file in files.items():
            if name in existing:
                later.append((f"later/{len(later)}", name, file.signature[0]))
            place = f"{self.staging}/{later[-1][0]}" if name in existing else f"{self.target}/{name}"
            copies.append((file.place, place, file.signature[0]))
        plan = {
            "target": os.path.basename(self.target) if not self.staging.startswith(f"{self.target}/") else "",
            "new": [name for name in files if name not in existing],
            "later": later,
            "old": sorted(old - files.keys() - {SUCCESS}),
            "was_whole": SUCCESS in existing,
        }
        transfer.write(f"{self.staging}/{_PLAN}", json.dumps(plan).encode())
        if SUCCESS in existing:
            transfer.delete(self.target, [SUCCESS])
        transfer.copy_all(copies)
        self._lease.check()
        transfer.write(f"{self.staging}/{_COMMITTED}", b"")


def abandon(staging: str) -> None:
    """Remove a staging folder, first settling its plan. If the store is down, the next write to the output does."""
    try:
        if found := transfer.read(f"{staging}/{_PLAN}"):
            with _exclusive(_target(staging, json.loads(found[0])["target"]), staging):
                pass
        remote.remove(staging)
    except MillpondError as error:
        log.warning("unfinished files may be left in %s: %s", remote.redacted(staging), error)


@contextlib.contextmanager
def _exclusive(target: str, staging: str) -> Iterator[Lease]:
    """Keep other runs from publishing here meanwhile. The plan in `staging` is settled on leaving."""
    lease = Lease(f"{target}/{_LOCK}", os.path.relpath(staging, target) if staging else "")
    lease.take(waits=True)
    try:
        if STAGING in (name := os.path.basename(lease.inherited)):
            left = f"{os.path.dirname(target) if lease.inherited.startswith('../') else target}/{name}"
            _settle(left, target)
            remote.remove(left)
        lease.forget_inherited()
        try:
            yield lease
        finally:
            if staging:
                _settle(staging, target)
            lease.release()
    finally:
        lease.drop()


def _settle(staging: str, target: str) -> None:
    if (found := transfer.read(f"{staging}/{_PLAN}")) is None:
        return
    plan = json.loads(found[0])
    if is_committed := transfer.read(f"{staging}/{_COMMITTED}") is not None:
        transfer.copy_all((f"{staging}/{source}", f"{target}/{name}", size) for source, name, size in plan["later"])
    else:
        transfer.abort_uploads(target, plan["new"])
    transfer.delete(target, plan["old" if is_committed else "new"])
    if is_committed or plan["was_whole"]:
        transfer.write(f"{target}/{SUCCESS}", b"")
    transfer.delete(staging, [_PLAN])


def _target(staging: str, name: str) -> str:
    return f"{os.path.dirname(staging)}/{name}".rstrip("/")


def _parents(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name
