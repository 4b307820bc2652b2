"""Putting finished output under its name, all at once.

Tasks write into a hidden staging folder beside the output, so that publishing is a rename on one filesystem.
"""

import contextlib
import fcntl
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from pathlib import Path

from millpond.errors import QueryError

PART = re.compile(r"part-(\d+)[.-]")
STAGING = ".millpond-staging-"

#: A file's size and time of change, which a link or a copy of it shares.
Signature = tuple[int, int]


class Mode(Enum):
    """What becomes of output that is already there."""

    CREATE = "create"
    OVERWRITE = "overwrite"
    APPEND = "append"
    OVERWRITE_PARTITIONS = "overwrite_partitions"


class Staging:
    def __init__(
        self, target: Path, mode: Mode, *, is_folder: bool, is_own: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """A file that `is_own` is from an earlier run of the same job, and is replaced in every mode."""
        self._is_own = is_own
        self.target = resolved(target)
        self.mode = mode
        self._is_folder = is_folder
        self._check()
        # Missing parents are made only on publishing, so that a failed query leaves nothing behind.
        beside = next(parent for parent in self.target.parents if parent.exists())
        self.path = beside / f"{STAGING}{uuid.uuid4().hex}"

    def publish_file(self, file: Path) -> None:
        with self._exclusive():
            os.replace(file, self.target)

    def publish_parts(self, files: Sequence[tuple[Path, Path]], suffix: str) -> None:
        """Number the files in order, each inside the subfolder given with it, and publish them as one folder."""
        with self._exclusive():
            ready = self._kept({folder for folder, _ in files})
            numbers = [int(found[1]) for path in ready.rglob("part-*") if (found := PART.match(path.name))]
            for number, (folder, file) in enumerate(files, max(numbers, default=-1) + 1):
                (ready / folder).mkdir(parents=True, exist_ok=True)
                os.rename(file, ready / folder / f"part-{number:06}{suffix}")
            self._swap(ready)

    def publish_tree(self, tree: Path) -> None:
        """Publish a folder whose files already have their names."""
        with self._exclusive():
            ready = self._kept(set())
            shutil.copytree(tree, ready, copy_function=os.replace, dirs_exist_ok=True)
            self._swap(ready)

    def _publishing(self) -> None:
        """Called while the staging folder holds just the new files."""

    def _check(self) -> None:
        target = self.target
        if not target.exists():
            return
        if self._is_folder != target.is_dir() or not (target.is_dir() or target.is_file()):
            raise QueryError(f"cannot write to {target}: it is not a {'folder' if self._is_folder else 'regular file'}")
        if Path.cwd().is_relative_to(target):
            raise QueryError(f"cannot replace {target}: it holds the working directory; name a folder inside it")
        if os.path.ismount(target):
            raise QueryError(f"cannot replace {target}: it is a mount point; name a folder inside it")
        files = (path for path in itertools.chain([target], target.rglob("*")) if not path.is_dir())
        if self.mode is Mode.CREATE and not all(map(self._is_own, files)):
            raise already_exists(target)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Keep other runs from publishing here meanwhile, or two appends would each lose the other's files."""
        self.target.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.target.parent, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # network filesystems cannot lock a folder
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._publishing()
            self._check()
            yield
        finally:
            os.close(lock)

    def _kept(self, written: set[Path]) -> Path:
        """A new folder with links to the existing files that stay."""
        ready = self.path / "ready"
        if self.mode in (Mode.APPEND, Mode.OVERWRITE_PARTITIONS) and self.target.exists():
            shutil.copytree(self.target, ready, symlinks=True, copy_function=self._link_unless_own)
            if self.mode is Mode.OVERWRITE_PARTITIONS:
                for folder in written:
                    shutil.rmtree(ready / folder, ignore_errors=True)
        ready.mkdir(exist_ok=True)
        return ready

    def _link_unless_own(self, source: str, target: str) -> None:
        if not self._is_own(Path(source)):
            link(source, target)

    def _swap(self, ready: Path) -> None:
        if self.target.exists():
            (self.path / "target").symlink_to(self.target)
            os.rename(self.target, self.path / "replaced")
        os.rename(ready, self.target)
        (self.path / "target").unlink(missing_ok=True)


def abandon(staging: Path) -> None:
    """Remove a staging folder, first putting the old output back if its run died between the two renames."""
    if not staging.name.startswith(STAGING):
        return
    target, replaced = staging / "target", staging / "replaced"
    if target.is_symlink() and replaced.exists() and not target.exists():
        os.rename(replaced, target.readlink())
    shutil.rmtree(staging, ignore_errors=True)


def resolved(target: Path) -> Path:
    """A name such as `~notes` is no user's home, and stays as it is."""
    return Path(os.path.realpath(os.path.expanduser(target)))


def already_exists(target: object) -> QueryError:
    return QueryError(f"{target} already exists; replace it with --overwrite, or overwrite=True in Python")


def signatures(path: Path) -> dict[str, Signature]:
    """Of a file, or of all files under a folder, by their paths from there."""
    files = (file for file in (path, *path.rglob("*")) if file.is_file())
    return {str(file.relative_to(path)): ((status := file.stat()).st_size, status.st_mtime_ns) for file in files}


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


def link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another filesystem, or one without hard links
        shutil.copy2(source, target)
