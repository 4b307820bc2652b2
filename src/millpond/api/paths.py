"""What a reader was given, as the patterns that DuckDB is to read."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence

from millpond.errors import QueryError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

_PACKED = ("", ".gz", ".zst")


def patterns(paths: Paths, suffixes: Sequence[str], *, recursive: bool) -> list[str]:
    given = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    if not given:
        raise QueryError("give at least one path to read")
    endings = [suffix + packed for suffix in suffixes for packed in _PACKED]
    return [found for path in given for found in _patterns(os.path.expanduser(os.fsdecode(path)), endings, recursive)]


def _patterns(path: str, endings: Sequence[str], recursive: bool) -> list[str]:
    if "://" in path:
        return [path]
    if os.path.isdir(path):
        return _folder(path, endings, recursive)
    # The part that exists is a name, whatever characters it has.
    known = path
    while known and not os.path.exists(known):
        known = os.path.dirname(known)
    if known != path and not glob.has_magic(path[len(known) :]):
        raise QueryError(f"there is no file or folder at {path!r}")
    return [glob.escape(known) + path[len(known) :]]


def _folder(path: str, endings: Sequence[str], recursive: bool) -> list[str]:
    """One glob where that finds the same files, since a list of them all can make a very long query."""
    files = sorted(_files(path, recursive))
    visible = [name for name in files if not any(map(_is_hidden, name.split(os.sep)))]
    data = [name for name in visible if name.lower().endswith(tuple(endings))]
    data = data or [name for name in visible if "." not in os.path.basename(name)]  # as Hive names its parts
    if not data:
        raise QueryError(f"the folder {path!r} holds no {endings[0]} file")
    ending = next((ending for ending in endings if data == [name for name in files if name.endswith(ending)]), None)
    if ending and not any(os.path.islink(os.path.join(path, parent)) for parent in _parents(data)):
        return [os.path.join(glob.escape(path), *["**"] * recursive, f"*{ending}")]
    return [glob.escape(os.path.join(path, name)) for name in data]


def _files(path: str, recursive: bool) -> Iterator[str]:
    for parent, _, names in os.walk(path, followlinks=True):
        yield from (os.path.normpath(os.path.join(os.path.relpath(parent, path), name)) for name in names)
        if not recursive:
            return


def _parents(names: Iterable[str]) -> set[str]:
    """DuckDB's `**` follows no link."""
    found: set[str] = set()
    for name in names:
        while name and name not in found:
            found.add(name)
            name = os.path.dirname(name)
    return found


def _is_hidden(name: str) -> bool:
    """Markers, checksums and unfinished output. A Hive folder may be named for a column such as `_day`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
