"""Finding the data that users mean by a file, a folder or a glob, here or at a URL."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from millpond.errors import QueryError
from millpond.storage.paths import names, table_formats
from millpond.storage.paths.walking import walk
from millpond.storage.stores import urls
from millpond.storage.stores.fetching import open_input
from millpond.storage.stores.remote import is_url, redacted
from millpond.tasks import FileStamp
from millpond.tasks.questions import Find, Found

_FIRST_BYTES = 64
_MAYBE_HIDDEN = re.compile(r"(?:^|/)[._]")


class Lister:
    def __init__(self, local_glob: Callable[[str], Sequence[str]]) -> None:
        """`local_glob` is DuckDB's, whose rules and order are those that count."""
        self._local_glob = local_glob

    def matches(self, patterns: Sequence[str]) -> list[list[FileStamp]]:
        """For each pattern, the files that DuckDB reads."""
        found = self._matches_of(patterns)
        # DuckDB reads a folder by itself where its name came too late for `find`, as through a macro's argument.
        for pattern in (pattern for pattern, files in zip(patterns, found, strict=True) if not files):
            root, tail = _as_folder(_plain(pattern))
            if not tail and not names.fixed_start(root)[1]:
                paths = [file.path for file in self._walk(root, "", recursive=True)] if os.path.isdir(root) else []
                table_formats.refuse_reading(root, paths, paths)
        return found

    def _matches_of(self, patterns: Sequence[str]) -> list[list[FileStamp]]:
        exact = {pattern: url for pattern in patterns if is_url(pattern) and (url := urls.exact_name(pattern))}
        stamps = urls.stamps(list(exact.values()))
        found = ([stamps[exact[pattern]]] if pattern in exact else self._matches(pattern) for pattern in patterns)
        return [[file for file in files if file] for files in found]

    def _matches(self, pattern: str) -> Sequence[FileStamp | None]:
        if is_url(pattern):
            return urls.matches(pattern)
        start, rest = names.fixed_start(pattern)
        paths = self._local_glob(pattern) if rest or pattern.startswith(("~", "file:")) else [start]
        return list(map(_local_stamp, paths))

    def find(self, request: Find) -> Found:
        paths = [_plain(path) for path in request.paths]
        may_be_table = request.kind is None and len(paths) == 1 and not _is_plain_file(paths[0])
        if may_be_table and (table := table_formats.format_at(paths[0])):
            return Found(table, (paths[0].removesuffix("/"),), ())
        literal = self._matches_of([glob.escape(path) if not _is_remote_glob(path) else "" for path in paths])
        parts = [
            Found(names.kind_of(path), (glob.escape(path),), tuple(files)) if files else self._several(path, request)
            for path, files in zip(paths, literal, strict=True)
        ]
        found = Found(
            request.kind or parts[0].kind,
            tuple(pattern for part in parts for pattern in part.patterns),
            tuple(file for part in parts for file in part.files),
            any(part.has_folder for part in parts),
            any(part.is_listed for part in parts),
        )
        found = _without_empty(found)
        if found.kind in ("csv", "json"):
            with open_input(found.files[0].path) as file:
                return replace(found, first_bytes=file.read(_FIRST_BYTES))
        return found

    def _several(self, path: str, request: Find) -> Found:
        if (inside := self._in_folder(path, request.recursive)) is not None:
            return self._folder(path, inside, request)
        pattern = _with_literal_start(path)
        if not names.fixed_start(pattern)[1]:
            raise QueryError(f"there is no file or folder at {path}")
        (files,) = self._matches_of([pattern])
        if not files and is_url(path):  # brackets are more often part of a name than a set of letters
            (files,) = self._matches_of([pattern := re.sub(r"\[(?![*?[]\])", "[[]", pattern)])
        if not files:
            raise QueryError(redacted(f"no file matches {path}"))
        root = names.fixed_start(pattern)[0].rpartition("/")
        inner = len(root[0] + root[1]) if files[0].path.startswith(root[0]) else 0
        asks_for_hidden = _MAYBE_HIDDEN.search(pattern[len(glob.escape(root[0])) :])
        data = files if asks_for_hidden else [file for file in files if not _is_stray(file.path[inner:])] or files
        kind = request.kind or names.kind_of(path) or _main_kind(data)
        if request.kind is None or kind == "parquet":  # only text has no mark by which a reader would refuse a note
            data = [file for file in data if names.kind_of(file.path) == kind or _is_bare(file)] or data
        if len(data) == len(files):
            return Found(kind, (pattern,), tuple(data))
        return self._described(root[0] + root[1], "", kind, data)

    def _in_folder(self, path: str, recursive: bool) -> list[FileStamp] | None:
        """None if the path is no folder's, and may be a glob. On a store, only listing it tells."""
        root, tail = _as_folder(path)
        is_named_so = path.endswith("/")
        if not is_url(path):
            if is_named_so and not os.path.isdir(path):
                raise QueryError(f"there is no folder at {path}")
            return self._walk(root, tail, recursive) if os.path.isdir(path) else None
        if "*" in root and not is_named_so:
            return None
        files = [] if names.is_web(path) and path != root + tail else self._walk(root, tail, recursive)
        if not files and (is_named_so or urls.exact_name(path)):
            raise QueryError(redacted(f"there is no file or folder at {path}"))
        return files or None

    def _folder(self, path: str, files: Sequence[FileStamp], request: Find) -> Found:
        root, tail = _as_folder(path)
        visible = [file for file in files if not _is_hidden(names.parted(file.path)[0][len(root) :])]
        kind = request.kind or _main_kind(visible)
        data = [file for file in visible if kind and names.kind_of(file.path) == kind]
        data = data or [file for file in visible if request.kind and _is_bare(file)]  # as Hive names its parts
        if not tail:
            listed = [file.path for file in files if request.recursive]
            table_formats.refuse_reading(root, listed, [file.path for file in data])
        if not data:
            wanted = names.ENDINGS[kind][0] if kind else "Parquet, CSV, JSON or Arrow"
            raise QueryError(redacted(f"the folder {path} holds no {wanted} file"))
        ending = names.stem_and_ending(data[0].path)[1]
        is_all = sum(names.parted(file.path)[0].endswith(ending) for file in files) == len(data)
        if is_all and all(names.parted(file.path)[0].endswith(ending) for file in data) and not _has_link(root, data):
            pattern = glob.escape(root) + "**/" * request.recursive + f"*{ending}{glob.escape(tail)}"
            return Found(kind, (pattern,), tuple(data), has_folder=True)
        return replace(self._described(root, tail, kind, data), has_folder=True)

    def _walk(self, root: str, tail: str, recursive: bool) -> list[FileStamp]:
        if is_url(root):
            return urls.matches(glob.escape(root) + "**/" * recursive + "*" + glob.escape(tail))
        return sorted(filter(None, map(_local_stamp, _local_files(root, recursive))))

    def _described(self, root: str, tail: str, kind: str | None, data: Sequence[FileStamp]) -> Found:
        """One glob where that finds the same files, since it also finds those that come later."""
        first, own_tail = names.parted(data[0].path)
        *folders, _ = first[len(root) :].split("/")
        steps = [f"{glob.escape(name.partition('=')[0])}=*" if "=" in name else "[!._]*" for name in folders]
        ending = glob.escape(names.stem_and_ending(first)[1] + (tail or own_tail))
        pattern = glob.escape(root) + "/".join([*steps, f"[!._]*{ending}"])
        if self._matches_of([pattern]) == [list(data)]:
            return Found(kind, (pattern,), tuple(data))
        return Found(kind, tuple(glob.escape(file.path) for file in data), tuple(data), is_listed=True)

    def tables(self, folder: str) -> Iterator[tuple[str, str]]:
        """The name and path of each file and subfolder that holds data."""
        root, tail = _as_folder(_plain(folder))
        if is_url(root) and (files := self._walk(root, tail, recursive=True)):
            below = (names.parted(file.path)[0][len(root) :] for file in files)
            entries = {path.partition("/")[0] + "/" * ("/" in path) for path in below if _is_data(path)}
        elif os.path.isdir(root):
            entries = set(_local_tables(root))
        else:
            raise QueryError(redacted(f"{folder} is not a folder"))
        table_formats.refuse_reading(root)
        for entry in sorted(entries):
            bare = entry.rstrip("/")
            yield names.stem_and_ending(bare)[0] if names.kind_of(bare) else bare, root + entry + tail


def _plain(path: str) -> str:
    return os.path.expanduser(names.without_file_scheme(path))


def _is_plain_file(path: str) -> bool:
    """As far as its name tells, which spares a store the questions."""
    is_named_so = names.kind_of(path) is not None and not path.endswith(".metadata.json")
    return is_url(path) and (is_named_so or "*" in path or bool(names.parted(path)[1]))


def _as_folder(path: str) -> tuple[str, str]:
    """Its name with a closing slash, and what follows the name in a URL."""
    name, tail = names.parted(path)
    return name.removesuffix("/") + "/", tail


def _is_remote_glob(path: str) -> bool:
    return is_url(path) and (path.endswith("/") or "*" in names.parted(path)[0] or _has_set(path))


def _has_set(url: str) -> bool:
    return urls.exact_name(url) is None and urls.stamp(url) is None


def _with_literal_start(path: str) -> str:
    """The part that exists is a name, whatever characters it has."""
    known = "" if is_url(path) else path
    while known and not os.path.exists(known):
        known = os.path.dirname(known)
    return glob.escape(known) + path[len(known) :]


def _local_stamp(path: str) -> FileStamp | None:
    """None unless it is a plain file."""
    try:
        status = os.stat(path)
    except PermissionError as error:
        raise QueryError(f"cannot read {path}: {error.strerror}") from None
    except (OSError, ValueError):
        return None
    return FileStamp(path, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _local_files(root: str, recursive: bool) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if not _is_hidden(error.filename[len(root) :]):
            raise QueryError(f"cannot read {error.filename}: {error.strerror}")

    return walk(root, recursive=recursive, on_error=refuse)


def _local_tables(root: str) -> Iterator[str]:
    for entry in os.listdir(root):
        inside = _local_files(f"{root}{entry}/", recursive=True) if os.path.isdir(root + entry) else ()
        if any(_is_data(path[len(root) :]) for path in inside):
            yield f"{entry}/"
        elif _is_data(entry) and os.path.isfile(root + entry):
            yield entry


def _has_link(root: str, data: Sequence[FileStamp]) -> bool:
    """DuckDB's `**` follows none."""
    if is_url(root):
        return False
    seen: set[str] = set()
    for path in (file.path for file in data):
        while len(path) > len(root) and path not in seen:
            seen.add(path)
            path = path.rpartition("/")[0]
    return any(map(os.path.islink, seen))


def _is_hidden(inner: str) -> bool:
    return bool(_MAYBE_HIDDEN.search(inner)) and any(map(names.is_hidden, inner.split("/")))


def _is_data(inner: str) -> bool:
    return not _is_hidden(inner) and names.kind_of(inner) is not None


def _is_stray(inner: str) -> bool:
    """For what a wildcard matched. DuckDB's users expect `*.csv` to find `_old.csv`."""
    if not _is_hidden(inner):
        return False
    folder, _, name = inner.rpartition("/")
    return _is_hidden(folder) or name.startswith(".") or not names.kind_of(name)


def _is_bare(file: FileStamp) -> bool:
    return "." not in names.base_name(file.path)


def _main_kind(files: Sequence[FileStamp]) -> str | None:
    """Notes and metadata beside the data are not part of the table."""
    return next((kind for kind in names.ENDINGS if any(names.kind_of(file.path) == kind for file in files)), None)


def _without_empty(found: Found) -> Found:
    """A file of no bytes has no columns. Text readers pass over it, unless it is the first."""
    filled = tuple(file for file in found.files if file.size)
    is_harmless = found.kind in ("csv", "json") and found.files[0].size
    if is_harmless or len(filled) in (0, len(found.files)):
        return found
    empty = tuple(file.path for file in found.files if not file.size)
    return replace(
        found, patterns=tuple(glob.escape(f.path) for f in filled), files=filled, is_listed=True, empty=empty
    )
