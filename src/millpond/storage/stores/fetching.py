"""Reading inputs that are named by a URL: by ranges where the store allows it, and else from a copy made once."""

import io
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, BinaryIO, cast

from millpond.errors import QueryError
from millpond.sizes import MiB
from millpond.storage.paths import names
from millpond.storage.stores import remote, urls
from millpond.tasks import Cause, Failure, FileStamp, TaskError

# The most in one request. A larger read is gathered on disk, since the libraries hold each reply twice.
_REQUEST_BYTES = 8 * MiB
# A file this small is fetched whole, which costs less than a second request.
_SMALL_BYTES = 64 * 1024
_MOST_COPIES, _MOST_COPIED_BYTES = 64, 256 * MiB


class _Copies:
    """Nameless files on the scratch disk, which outlast a job: planning reads a file's start again and again."""

    def __init__(self) -> None:
        self.folder: str | None = None
        self.disk = 1 << 62
        self._kept: OrderedDict[object, tuple[IO[bytes], int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: object, fetch: Callable[[], Iterable[bytes]]) -> IO[bytes]:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        copy = self.write(fetch())
        with self._lock:
            self._kept[key] = copy, copy.tell()
            # The largest may stay whatever its size, or a big download would be repeated for every question.
            while len(self._kept) > _MOST_COPIES or self._beside_largest() > min(_MOST_COPIED_BYTES, self.disk // 8):
                self._kept.popitem(last=False)  # closed once nothing reads it
        return copy

    def _beside_largest(self) -> int:
        return sum(sorted(size for _, size in self._kept.values())[:-1])

    def write(self, blocks: Iterable[bytes]) -> IO[bytes]:
        copy = tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
        for block in blocks:
            copy.write(block)
            if copy.tell() > self.disk:
                raise TaskError(Failure(Cause.DISK, "the copy of a remote file passed the disk budget"))
        copy.flush()
        return copy


_copies = _Copies()
# Files whose store does not say with each reply which version it is from.
_unconfirmed: set[FileStamp] = set()
_has_ranges: dict[FileStamp, bool] = {}


def begin(frozen: Iterable[FileStamp], folder: str, disk: int) -> None:
    """Start a job."""
    _copies.folder, _copies.disk = folder, disk
    _unconfirmed.clear()
    _has_ranges.clear()
    urls.times.clear()
    urls.known.clear()
    urls.known.update((file.path, file) for file in frozen)


def confirm() -> None:
    """Raise if something that the job has read has changed."""
    while _unconfirmed:
        file = _unconfirmed.pop()
        if not urls.is_same(file, urls.stamp(file.path)):
            raise changed(file.path)


def changed(path: str) -> QueryError:
    return QueryError(f"{remote.redacted(path)} changed while the query was reading it")


def open_input(path: str) -> BinaryIO:
    """A local file or a URL."""
    return cast(BinaryIO, UrlFile(path)) if remote.is_url(path) else open(path, "rb")


class UrlFile(io.RawIOBase):
    def __init__(self, url: str) -> None:
        if (file := urls.known.get(url) or urls.stamp(url)) is None:
            raise QueryError(f"there is no file at {remote.redacted(url)}")
        self._file, self._at = file, 0
        # DuckDB's threads share a handle, and each seeks just before it reads.
        self._sought: dict[int, int] = {}
        self._copy = None if _can_seek(file) else self.copy()
        self.size = os.fstat(self._copy.fileno()).st_size if self._copy else file.size

    def copy(self) -> IO[bytes]:
        """All of it, on disk."""
        file = self._file
        return _copies.get(file, lambda: _blocks(file, 0, file.size) if remote.is_s3(file.path) else _stream(file))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = self._sought[threading.get_ident()] = at = offset + (0, self._at, self.size)[whence]
        return at

    def read(self, size: int | None = -1) -> bytes:
        start = self._sought.pop(threading.get_ident(), self._at)
        stop = self.size if size is None or size < 0 else min(self.size, start + size)
        self._at = max(start, stop)
        if start >= stop:
            return b""
        if self._copy:
            return os.pread(self._copy.fileno(), stop - start, start)
        if self.size <= _SMALL_BYTES:
            copy = _copies.get((self._file, 0, self.size), lambda: _blocks(self._file, 0, self.size))
            return os.pread(copy.fileno(), stop - start, start)
        if start < 64 or stop == self.size:  # what is sniffed, after the header of its compression; or a footer
            copy = _copies.get((self._file, start, stop), lambda: _blocks(self._file, start, stop))
        elif stop - start > _REQUEST_BYTES:
            copy = _copies.write(_blocks(self._file, start, stop))
        else:
            return _range(self._file, start, stop)
        return os.pread(copy.fileno(), stop - start, 0)


def _can_seek(file: FileStamp) -> bool:
    """Members of an archive can seek too, but by unpacking all that comes before."""
    if remote.is_s3(file.path):
        return True
    if file not in _has_ranges:
        from fsspec.spec import AbstractBufferedFile

        store, path = remote.filesystem(file.path)
        with remote.reaching(file.path, "read"):
            if file.size <= 1:
                _has_ranges[file] = False
            elif names.is_web(file.path):
                _has_ranges[file] = _serves_ranges(store, path)
            else:
                with store.open(path, "rb") as opened:
                    _has_ranges[file] = isinstance(opened, AbstractBufferedFile) and opened.seekable()
    return _has_ranges[file]


def _serves_ranges(store: Any, url: str) -> bool:
    from fsspec.asyn import sync

    async def status() -> int:
        session = await store.set_session()
        async with session.get(store.encode_url(url), headers={"Range": "bytes=0-0"}) as reply:
            return int(reply.status)

    return bool(sync(store.loop, status) == 206)


def _stream(file: FileStamp) -> Iterator[bytes]:
    store, path = remote.filesystem(file.path)
    options = {"block_size": 0} if names.is_web(file.path) else {}
    with remote.reaching(file.path, "read"), store.open(path, "rb", **options) as opened:
        yield from iter(lambda: opened.read(MiB), b"")
    if not urls.is_same(file, urls.stamp(file.path)):
        raise changed(file.path)


def _blocks(file: FileStamp, start: int, stop: int) -> Iterator[bytes]:
    return (_range(file, at, min(stop, at + _REQUEST_BYTES)) for at in range(start, stop, _REQUEST_BYTES))


def _range(file: FileStamp, start: int, stop: int) -> bytes:
    store, path = remote.filesystem(file.path)
    with remote.reaching(file.path, "read"):
        if remote.is_s3(file.path):
            data = _from_s3(store, path, file, start, stop)
        else:
            _unconfirmed.add(file)
            data = store.cat_file(path, start, stop)
    if len(data) != stop - start:
        raise changed(file.path)
    return data


def _from_s3(store: Any, path: str, file: FileStamp, start: int, stop: int) -> bytes:
    try:
        data, tag = store.read_range(path, start, stop)
    except (FileNotFoundError, EOFError):
        raise changed(file.path) from None
    if file.modified >= 0 and urls.version(tag) != file.modified:
        raise changed(file.path)
    return cast(bytes, data)
