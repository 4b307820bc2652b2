"""Recognising Delta, Iceberg and Hudi tables, whose folders are not plain folders of Parquet files.

Their logs say which files count. The folder also holds the files of earlier versions, and no reader of the table sees
a file that the log does not name. So such a folder is neither read nor written as plain files.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from millpond.errors import QueryError
from millpond.storage.paths import names
from millpond.storage.paths.stamps import stamp
from millpond.storage.stores import remote, transfer
from millpond.storage.stores.fetching import open_input
from millpond.tasks import FileStamp

# For the folder of each format's log: what such a table is called, and how the names of the files in it start.
_LOGS = {
    "_delta_log": ("a Delta table", re.compile(r"[^.]")),
    "metadata": (
        "an Iceberg table",
        re.compile(r"(v\d+|\d{5,}-[^/]+)(\.gz)?\.metadata\.json|version-hint\.text|(snap-\d.*|[\w-]{36}-m\d+)\.avro"),
    ),
    ".hoodie": ("a Hudi table", re.compile(r"[^.]")),
}
_IN_LOG = re.compile(rf"(?:^|(?<=/))({'|'.join(map(re.escape, _LOGS))})/([^/]+)$")
_COMMIT = re.compile(r"\d{20}\.(json|checkpoint\..*)")
_NUMBERED = re.compile(r"v?(\d+)[.-]")
_METADATA_FILE = re.compile(r"(^|/)metadata/[^/*]+\.metadata\.json$")
# A log shows itself in its first names, and an ordinary folder called `metadata` may be vast.
_PROBED_NAMES = 1000
_WHY = (
    "Only its log says which files and rows are current: read a Delta or Iceberg table by FROM 'folder', read_delta or "
    "read_iceberg. "
    "To read the files as they are, with the rows of all versions, name them with a glob or a list"
)


class LakeTable(NamedTuple):
    #: Its folder, with a closing slash.
    root: str
    called: str


def format_at(path: str) -> str | None:
    """That of the table which has this folder or metadata file."""
    if _METADATA_FILE.search(path):
        return "iceberg"
    called = next((table.called for table in _probed([path.removesuffix("/") + "/"], ("_delta_log", "metadata"))), None)
    return called and called.split()[1].lower()


def delta_head(folder: str) -> FileStamp | None:
    """Its newest commit."""
    newest = max(filter(_COMMIT.fullmatch, _names(f"{folder}/_delta_log")), default=None)
    return stamp(f"{folder}/_delta_log/{newest}") if newest else None


def iceberg_head(location: str) -> FileStamp | None:
    """The current metadata file of a table that is known by its path alone.

    Among `v1`, `v2` and so on the last counts, since the hint is written after the commit. Other names are a catalog's.
    """
    if location.endswith(".metadata.json"):
        return stamp(location)
    listed = _names(folder := f"{location}/metadata")
    files = [name for name in listed if name.endswith(".metadata.json") and not name.startswith(".")]
    numbers = {name: int(found[1]) for name in files if (found := _NUMBERED.match(name))}
    newest = [name for name, number in numbers.items() if number == max(numbers.values())] or files
    if "version-hint.text" in listed and not all(name.startswith("v") for name in newest):
        with open_input(f"{folder}/version-hint.text") as file:
            hint = file.read().decode().strip()
        newest = [name for name in files if name in (hint, f"{hint}.metadata.json")] or newest
    elif len(numbers) < len(files):
        newest += [name for name in files if name not in numbers and name not in newest]
    if newest[1:]:
        either = " or ".join(sorted(newest)[:2])
        raise QueryError(f"its current version may be {either}; name the metadata file, or the table's catalog")
    return stamp(f"{folder}/{newest[0]}") if newest else None


def _names(folder: str) -> list[str]:
    if remote.is_url(folder):
        return [name for name, *_ in transfer.files(folder)]
    return os.listdir(folder) if os.path.isdir(folder) else []


def refuse_reading(folder: str, listed: Iterable[str] = (), data: Sequence[str] = ()) -> None:
    """Raise if a folder is a table or a table's partition, or if its `data` files lie in a table further down.

    `listed` are the paths of the files under it, if they were listed with all subfolders.
    """
    folder = folder.removesuffix("/") + "/"
    inner = [table for table in _among(listed) if table.root.startswith(folder)]
    own = (table for table in inner if table.root == folder or any(path.startswith(table.root) for path in data))
    roots = [root for root in _roots_of_data(_real(folder)) if not (listed and root == folder)]
    if table := next(itertools.chain(own, _probed(roots)), None):
        raise QueryError(remote.redacted(f"cannot read {folder} as plain files: {_relation(folder, table)}. {_WHY}"))


def is_refusal(error: Exception) -> bool:
    """Whether `refuse_reading` raised it. Other failures to find files can be left for DuckDB to meet, but not this."""
    return _WHY in str(error)


def refuse_writing_in(target: str) -> None:
    """Raise if an output is a table, or lies anywhere in one."""
    _refuse_writing(target, _probed(_upwards(f"{target}/")))


def refuse_writing_over(target: str, existing: Iterable[str]) -> None:
    """Raise if there is a table among an output's files, which are named from its folder on."""
    _refuse_writing(target, _among(f"{target}/{name}" for name in existing))


def _refuse_writing(target: str, tables: Iterable[LakeTable]) -> None:
    for table in tables:
        raise QueryError(
            remote.redacted(
                f"cannot write to {target}: {_relation(f'{target}/', table)}. Plain files are not in its log, so "
                "its readers would miss new ones, and fail on replaced ones. Write to another folder, or to a Delta or "
                "Iceberg table by INSERT, write_delta or write_iceberg"
            )
        )


def _among(paths: Iterable[str]) -> list[LakeTable]:
    found = filter(None, map(_IN_LOG.search, paths))
    return sorted({LakeTable(at.string[: at.start()], _LOGS[at[1]][0]) for at in found if _LOGS[at[1]][1].match(at[2])})


def _probed(roots: Iterable[str], logs: Iterable[str] = _LOGS) -> Iterator[LakeTable]:
    for root, log in itertools.product(roots, logs):
        yield from _among(f"{root}{log}/{name}" for name in _first_names(root + log))


def _first_names(folder: str) -> list[str]:
    """None are found where there is no right to list, as is usual above a user's own folder."""
    if not remote.is_url(folder):
        with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
            return [entry.name for entry in itertools.islice(entries, _PROBED_NAMES)]
    elif not names.is_web(folder):
        with contextlib.suppress(QueryError), remote.reaching(folder):
            store, path = remote.filesystem(folder)
            found = (name for name, _ in store.objects(f"{path}/")) if remote.is_s3(folder) else store.ls(path, False)
            return [name[len(path) :].lstrip("/") for name in itertools.islice(found, _PROBED_NAMES)]
    return []


def _upwards(folder: str) -> Iterator[str]:
    """A folder and all above it, each with a closing slash."""
    while folder and not folder.endswith("://"):
        yield folder
        folder = folder[: folder.rfind("/", 0, -1) + 1]


def _roots_of_data(folder: str) -> Iterator[str]:
    """Where a table could start that keeps rows in this folder: above its partitions, and above Iceberg's `data`."""
    for root in _upwards(folder):
        yield root
        if (name := os.path.basename(root[:-1])) != "data" and "=" not in name:
            return


def _real(folder: str) -> str:
    return folder if remote.is_url(folder) else os.path.join(os.path.realpath(folder), "")


def _relation(folder: str, table: LakeTable) -> str:
    if table.root in (folder, _real(folder)):
        return f"it is {table.called}"
    return f"it {'holds' if table.root.startswith(folder) else 'is part of'} {table.called}, {table.root[:-1]}"
