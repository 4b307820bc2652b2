"""Publishing on a store, which cannot rename.

Tasks upload into a hidden staging folder, and the accepted files are copied from there inside the store. This decides
their names and what they replace; `settling` has the rules that make the copying safe.
"""

import contextlib
import itertools
import os
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence

from millpond.errors import QueryError
from millpond.records import dataclass
from millpond.storage.publishing.publish import PART, STAGING, Mode, Signature, already_exists, replaced, warn_of_kept
from millpond.storage.publishing.settling import BEGUN, LOCK, SUCCESS, PublicationPlan, Turn, abandon
from millpond.storage.stores import remote, transfer

__all__ = ["SUCCESS", "Commit", "Finished", "abandon"]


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
        if self._is_folder and transfer.size_of(f"{self.target}/{LOCK}") is not None:
            with Turn(self.target, "").held():
                pass
        self._checked(self._existing())
        try:
            transfer.write(f"{self.staging}/{BEGUN}", b"")
        except QueryError as error:
            if not self._is_folder or "AccessDenied" not in str(error):
                raise
            self.staging = f"{self.target}/{STAGING}{self._token}"  # the right to write may end at the output
            transfer.write(f"{self.staging}/{BEGUN}", b"")

    def publish_file(self, file: Finished) -> None:
        copy = f"{self.staging}/{self._gathered([file])[file]}", self.target, file.signature[0]
        self._publishing([file])
        existing = self._checked(self._existing())
        self._placing({"": file})
        if existing or self._mode is not Mode.CREATE:
            transfer.copy_all([copy])
        elif not transfer.copy_if_absent(*copy):
            raise already_exists(remote.redacted(self.target))

    def publish_parts(self, files: Sequence[tuple[str, Finished]], suffix: str) -> None:
        """Number the files in order, each inside the subfolder given with it. No name is one that is in use."""
        with self._turn([file for _, file in files]) as existing:
            old = self._replaced(existing, {os.path.join(folder, f"part{suffix}") for folder, _ in files})
            kept = (PART.match(os.path.basename(name)) for name in existing.keys() - old)
            numbered = enumerate(files, max((int(found[1]) for found in kept if found), default=-1) + 1)
            named = {os.path.join(at, f"part-{n:06}-{self._token}{suffix}"): file for n, (at, file) in numbered}
            self._carry_out(named, old, existing)

    def publish_tree(self, files: Mapping[str, Finished]) -> None:
        """Publish files that already have their names."""
        with self._turn(list(files.values())) as existing:
            self._carry_out(files, self._replaced(existing, files), existing)

    def _is_own(self, name: str, size: int) -> bool:
        """Whether a file is from an earlier run of the same job, and so is replaced in every mode."""
        return False

    def _publishing(self, files: Sequence[Finished]) -> None:
        """Called before the existing files are looked at."""

    def _placing(self, files: Mapping[str, Finished]) -> None:
        """Called before any file gets its name."""

    def _existing(self) -> dict[str, int]:
        size, files = transfer.size_of(self.target), transfer.files(self.target)
        below = list(files if self._is_folder else itertools.islice(files, 1))
        if size is not None if self._is_folder else below:
            kind = "folder" if self._is_folder else "regular file"
            raise QueryError(remote.redacted(f"cannot write to {self.target}: it is not a {kind}"))
        self._tags = {name: tag for name, _, tag in below}
        found = {name: size for name, size, _ in below} if size is None else {"": size}
        return {name: size for name, size in found.items() if STAGING not in name and not name.endswith(LOCK)}

    def _checked(self, existing: dict[str, int]) -> dict[str, int]:
        if self._mode is Mode.CREATE and not all(n == SUCCESS or self._is_own(n, s) for n, s in existing.items()):
            raise already_exists(remote.redacted(self.target))
        return existing

    def _replaced(self, existing: Mapping[str, int], new: Collection[str]) -> set[str]:
        own = {name for name, size in existing.items() if self._is_own(name, size)}
        warn_of_kept(remote.redacted(self.target), self._mode, existing.keys() - own, new)
        return own | replaced(self._mode, existing, new)

    def _gathered(self, files: Sequence[Finished]) -> dict[Finished, str]:
        """Each file's path in the staging folder. Those that lie elsewhere, as in a job's folder, are copied there."""
        inside = f"{self.staging}/"
        outside = {file: f"gathered/{n}" for n, file in enumerate(files) if not file.place.startswith(inside)}
        transfer.copy_all((file.place, inside + path, file.signature[0]) for file, path in outside.items())
        return {file: outside.get(file) or file.place.removeprefix(inside) for file in files}

    @contextlib.contextmanager
    def _turn(self, files: Sequence[Finished]) -> Iterator[dict[str, int]]:
        self._staged = self._gathered(files)
        with Turn(self.target, self.staging).held() as self._held:
            self._publishing(files)
            yield self._checked(self._existing())

    def _carry_out(self, files: Mapping[str, Finished], old: set[str], existing: Mapping[str, int]) -> None:
        """Nothing that was there is touched until all new rows are in the store."""
        self._placing(files)
        copies = [(self._staged[file], name, file.signature[0]) for name, file in files.items()]
        early = [copy for copy in copies if self._token in copy[1]]
        plan = PublicationPlan(
            target=os.path.basename(self.target) if not self.staging.startswith(f"{self.target}/") else "",
            new=[name for _, name, _ in early],
            later=[copy for copy in copies if self._token not in copy[1]],
            replaced={name: self._tags.get(name) for name in sorted(old - files.keys() - {SUCCESS})},
            was_whole=SUCCESS in existing,
        )
        failure, outlook = None, "The next write there finishes or undoes this one"
        try:
            self._held.begin(plan)
            if plan.was_whole:
                transfer.delete(self.target, [SUCCESS])
            transfer.copy_all((f"{self.staging}/{path}", f"{self.target}/{name}", size) for path, name, size in early)
            self._held.commit()
            outlook = "This write is committed, so do not repeat it: the next write there finishes it"
        except QueryError as error:  # the commit may have come through all the same
            failure = error
        finally:
            try:
                is_committed = self._held.settle(plan)
            except QueryError as error:
                raise QueryError(f"{failure or error}. {outlook}") from None
        if not is_committed:
            raise failure if failure and not self._held.was_lost else self._held.taken_over()
