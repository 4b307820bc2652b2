"""`--table` and `--tables`: paths as the queries that read them."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from millpond.errors import ConfigError, QueryError
from millpond.plan.sources.ipc import SUFFIXES as ARROW_SUFFIXES
from millpond.sqltext import literal, literal_list

_READERS = {
    ".parquet": "read_parquet",
    **dict.fromkeys((".csv", ".tsv"), "read_csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "read_json"),
    **dict.fromkeys(ARROW_SUFFIXES, "arrow"),
}


def named_tables(folders: Iterable[str], pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    tables: dict[str, str] = {}
    for folder in folders:
        if not os.path.isdir(folder):
            raise QueryError(f"--tables: {folder} is not a folder")
        for entry in sorted(Path(folder).iterdir()):
            if not _is_hidden(entry.name) and (entry.is_dir() or _reader(entry.name)) and (query := _query(str(entry))):
                name = _stem(entry.name) if _reader(entry.name) else entry.name
                if name in tables and name not in dict(pairs):
                    raise ConfigError(f"--tables: more than one entry would be named {name}; choose with --table")
                tables[name] = query
    for name, path in pairs:
        if not (query := _query(os.path.expanduser(path))):
            raise QueryError(f"--table {name}: found no Parquet, CSV, JSON or Arrow file at {path}")
        tables[name] = query
    return tables


def _query(path: str) -> str | None:
    if not os.path.exists(path):
        return f"FROM {literal(path)}"  # a glob or URL, for DuckDB to expand or complain about
    files = sorted(_data_files(path)) if os.path.isdir(path) else [path]
    readers = {_reader(file) for file in files}
    # Notes and metadata beside Parquet data are not part of the table.
    reader = "read_parquet" if "read_parquet" in readers else min(filter(None, readers), default=None)
    files = [file for file in files if _reader(file) == reader]
    if not files or reader is None:
        return None
    if reader == "arrow":
        pattern = os.path.join(glob.escape(path), "**", f"*{Path(files[0]).suffix}") if os.path.isdir(path) else path
        return f"FROM {literal(pattern)}"
    return f"FROM {reader}({literal_list(map(glob.escape, files))})"


def _data_files(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        yield from (os.path.join(parent, name) for name in names if not _is_hidden(name))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _uncompressed(name: str) -> Path:
    return Path(name).with_suffix("") if name.lower().endswith((".gz", ".zst")) else Path(name)


def _reader(name: str) -> str | None:
    return _READERS.get(_uncompressed(name).suffix.lower())


def _stem(name: str) -> str:
    return _uncompressed(name).stem
