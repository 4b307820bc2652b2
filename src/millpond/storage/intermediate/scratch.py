"""A session's scratch folder, and the removal of those whose owner died."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import weakref
from pathlib import Path

from millpond.errors import ConfigError

_PREFIX = "millpond-session-"
# The lock file marks a folder as Millpond's own. A later layout gets a new name, so that neither sweeps the other.
_LOCK = "owner-v1.lock"
_UPLOAD = "upload"
DATABASE_HEADER_BYTES = 3 * 4096


class Scratch:
    """Held by a lock that the kernel releases when the process ends, however it ends."""

    def __init__(self, root: Path) -> None:
        self._kept: list[object] = []
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            _sweep(root)
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
            self._lock = os.open(self.path / "starting", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            os.rename(self.path / "starting", self.path / _LOCK)  # no sweep ever sees it unlocked
        except OSError as error:
            raise ConfigError(f"cannot use the scratch folder {root}: {error.strerror}") from None

    def new_folder(self, prefix: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.path))

    def tie(self, folder: Path, owner: object) -> None:
        """Have one of its folders deleted when nothing refers to `owner` any more."""
        weakref.finalize(owner, _remove_own, folder, os.getpid()).atexit = False

    def keep(self, owner: object) -> None:
        """Keep what is tied to `owner` for as long as the session lasts."""
        self._kept.append(owner)

    def remember(self, staging: Path) -> None:
        """Have a staging folder, which lies beside its output, cleaned up with this one."""
        (self.path / f"staging{staging.name}").symlink_to(staging)

    def remember_url(self, staging: str) -> None:
        """The same for one on a store."""
        (self.path / f"{_UPLOAD}{os.path.basename(staging)}").write_text(staging)

    def forget(self, staging: Path | str) -> None:
        for kind in ("staging", _UPLOAD):
            (self.path / f"{kind}{os.path.basename(staging)}").unlink(missing_ok=True)

    def close(self) -> None:
        remove(self.path)
        os.close(self._lock)


def remove(folder: Path, *, reaches_stores: bool = True) -> None:
    """Delete a session's folder and what it left beside unfinished outputs."""
    from millpond.storage.publishing.publish import abandon  # a worker's start need not wait for it

    urls = []
    with contextlib.suppress(FileNotFoundError):
        for link in list(folder.glob("staging*")):
            abandon(link.readlink())
        urls = [note.read_text() for note in folder.glob(f"{_UPLOAD}*") if reaches_stores]
    shutil.rmtree(folder, ignore_errors=True)
    for url in urls:
        from millpond.storage.publishing import commit

        commit.abandon(url)


def _remove_own(folder: Path, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)


def folder_bytes(folder: str | Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # its task is still running
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def sync_tree(folder: str) -> None:
    for parent, _, names in os.walk(folder):
        for path in (*(os.path.join(parent, name) for name in names), parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def trim_database(path: str, block_bytes: int) -> None:
    """Cut a checkpointed DuckDB file after the blocks that it knows of."""
    if not os.path.exists(f"{path}.wal") and os.path.getsize(path) > DATABASE_HEADER_BYTES + block_bytes:
        os.truncate(path, DATABASE_HEADER_BYTES + block_bytes)


def _sweep(root: Path) -> None:
    for lock in root.glob(f"{_PREFIX}*/{_LOCK}"):
        # A held lock, another user's folder, or one that a second sweep just removed, are all left alone.
        with contextlib.suppress(OSError), lock.open() as file:
            if os.fstat(file.fileno()).st_uid == os.getuid():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(lock.parent, reaches_stores=False)  # the same URL may mean another store here
