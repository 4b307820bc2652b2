"""Listing, copying and deleting files at URLs. A failure is a `QueryError` that names the URL."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from millpond.sizes import MiB
from millpond.storage.remote import filesystem, is_s3, is_url, reaching, upload

_AT_ONCE = 8
_BLOCK_BYTES = 4 * MiB

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
#: A source and a target, of which at least one is a URL, and the size.
Copy = tuple[str, str, int]


def listing(url: str) -> dict[str, int]:
    """The size of each file under a folder, by its path from there."""
    store, path = filesystem(url)
    with reaching(url):
        if is_s3(url):
            found = ((name, entry["Size"]) for name, entry in store.objects(f"{path}/"))
        else:
            found = ((name, entry["size"]) for name, entry in store.find(path, detail=True).items())
        start = f"{path.rstrip('/')}/"
        return {name.removeprefix(start): size for name, size in found if name.startswith(start) and name[-1] != "/"}


def folders(url: str) -> list[str]:
    """The names of those directly in a folder."""
    store, path = filesystem(url)
    with reaching(url):
        entries = store.ls(path, detail=True) if store.exists(path) else []
    return sorted(os.path.basename(entry["name"].rstrip("/")) for entry in entries if entry["type"] == "directory")


def size_of(url: str) -> int | None:
    """None unless it is a file."""
    store, path = filesystem(url)
    with reaching(url), contextlib.suppress(FileNotFoundError):
        if is_s3(url):
            name, entry = next(store.objects(path, 1), (None, None)) if "/" in path else (None, None)
            return int(entry["Size"]) if entry and name == path else None
        entry = store.info(path)
        return int(entry["size"]) if entry["type"] == "file" else None
    return None


def read(url: str) -> tuple[bytes, str] | None:
    """A small file and a tag for its contents, or None if there is no such file."""
    store, path = filesystem(url)
    with reaching(url, "read"), contextlib.suppress(FileNotFoundError):
        data, tag = store.read_object(path) if is_s3(url) else (store.cat_file(path), None)
        return data, tag or xxh3_64_hexdigest(data)
    return None


def write(url: str, data: bytes) -> None:
    store, path = filesystem(url)
    with reaching(url, "write to"):
        if is_s3(url):
            store.on(path, "put_object", Body=data)
        else:
            store.makedirs(path.rpartition("/")[0], exist_ok=True)
            store.pipe_file(path, data)


def swap(url: str, data: bytes, expected: str | None) -> str | None:
    """Write only over the contents with this tag, or for None over nothing. Returns the new tag, if it wrote.

    Only S3 does that in one step.
    """
    if is_s3(url):
        store, path = filesystem(url)
        with reaching(url, "write to"):
            tag: str | None = store.swap_object(path, data, expected)
            return tag
    if (read(url) or (None, None))[1] != expected:
        return None
    write(url, data)
    return xxh3_64_hexdigest(data)


def delete(folder: str, names: Sequence[str]) -> None:
    """These files under a folder, as far as they exist."""
    store, path = filesystem(folder)
    with reaching(folder, "delete from"):
        if is_s3(folder):
            store.delete_objects([f"{path}/{name}" for name in names])
            return
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                store.rm_file(f"{path}/{name}")


def abort_uploads(url: str, only: Iterable[str] | None = None) -> None:
    if is_s3(url):
        store, path = filesystem(url)
        with reaching(url):
            store.abort_uploads(path, None if only is None else {f"{path}/{name}" for name in only})


def copy_all(copies: Iterable[Copy]) -> None:
    if copies := list(copies):
        source, target, _ = copies[0]
        each(target if is_url(target) else source, lambda one: _copy(*one), copies)


def each(url: str, function: Callable[[_Item], _Value], items: Sequence[_Item]) -> list[_Value]:
    """Several at a time, if the URL's store allows. However it ends, no call is still running."""
    if len(items) < 2 or not getattr(filesystem(url)[0], "async_impl", False):
        return list(map(function, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _copy(source: str, target: str, size: int) -> None:
    if not is_url(source):
        upload(source, target)
        return
    origin, start = filesystem(source)
    if not is_url(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "wb") as file:
            for offset in range(0, size, _BLOCK_BYTES):
                with reaching(source, "read"):
                    block = origin.cat_file(start, start=offset, end=min(size, offset + _BLOCK_BYTES))
                file.write(block)
        return
    store, path = filesystem(target)
    with reaching(target, "write to"):
        if is_s3(source) and is_s3(target):
            store.copy_object(start, path, size)
            return
        store.makedirs(path.rpartition("/")[0], exist_ok=True)
        if store is origin:
            with contextlib.suppress(NotImplementedError):
                store.cp_file(start, path)
                return
        with origin.open(start, "rb") as given, store.open(path, "wb") as written:
            shutil.copyfileobj(given, written, _BLOCK_BYTES)
