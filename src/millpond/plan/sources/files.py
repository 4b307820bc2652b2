"""A frozen call of one of DuckDB's file readers: which files, with which options, giving which columns."""

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from millpond.plan.expressions import Type
from millpond.plan.sources.base import Inspector
from millpond.plan.sources.simple import positional
from millpond.sqltext import identifier, literal, literal_list
from millpond.storage.stamps import stamp
from millpond.tasks import FileStamp, ToTypes

#: Columns that every file reader offers without listing them.
VIRTUAL = {"filename": "VARCHAR", "file_index": "UBIGINT", "file_row_number": "BIGINT"}
_HIVE_KEY = re.compile(r"(?:^|(?<=/))([^/=?\n]+)=[^/=?\n]*(?=/)")


def list_files(patterns: Sequence[str], suffix: str, inspector: Inspector) -> tuple[FileStamp, ...]:
    """The files that DuckDB would read, in its order. Empty if they are not all plain local files."""
    paths: list[str] = []
    for pattern in patterns:
        if "://" in pattern:
            return ()
        if os.path.isfile(pattern) and not glob.has_magic(pattern):
            paths.append(pattern)
            continue
        pattern = os.path.join(pattern, "**", f"*{suffix}") if os.path.isdir(pattern) else pattern
        found = [path for (path,) in inspector.ask(f"FROM system.main.glob({literal(pattern)})")]
        if not found or not all(map(os.path.isfile, found)):
            return ()
        paths += found
    return tuple(map(stamp, paths))


def path_list(files: Iterable[FileStamp]) -> str:
    return literal_list(glob.escape(file.path) for file in files)


def reader_call(function: str, paths: str, options: Mapping[str, str]) -> str:
    named = "".join(f", {identifier(name)} := {value}" for name, value in options.items())
    return f"system.main.{function}({paths}{named})"


@dataclass(frozen=True, eq=False)
class FileSet:
    function: str
    files: tuple[FileStamp, ...]
    #: The user's options, as SQL.
    options: Mapping[str, str]
    inspector: Inspector

    @cached_property
    def call(self) -> str:
        return reader_call(self.function, path_list(self.files), self.options)

    @cached_property
    def schema(self) -> Sequence[tuple[str, str]]:
        return self.inspector.ask(f"FROM {self.call}", ToTypes())

    @cached_property
    def names(self) -> dict[str, str]:
        return dict(zip(positional(len(self.schema)), (name for name, _ in self.schema), strict=True))

    @cached_property
    def types(self) -> dict[str, Type]:
        listed = zip(self.names, (type_name for _, type_name in self.schema), strict=True)
        return {field: Type(type_name) for field, type_name in (*VIRTUAL.items(), *listed)}

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def label(self) -> str:
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return os.path.basename(self.files[0].path) + more

    def flag(self, option: str) -> bool | None:
        """None if it was not given."""
        text = self.options.get(option)
        return None if text is None else not re.search(r"(?i)\b(false|f|0|no)\b", text)

    @cached_property
    def hive_fields(self) -> frozenset[str]:
        """The fields that come from folders named `key=value`. DuckDB looks for them if all files have the same."""
        keys = {frozenset(map(unquote, _HIVE_KEY.findall(file.path))) for file in self.files}
        if self.flag("hive_partitioning") is False or len(keys) > 1:
            return frozenset()
        lowered = {key.lower() for key in keys.pop()}
        return frozenset(field for field, name in self.names.items() if name.lower() in lowered)

    @cached_property
    def filename_field(self) -> str | None:
        """The column that the `filename` option adds."""
        named = re.search(r"'((?:[^']|'')*)'", self.options.get("filename", ""))
        name = named[1].replace("''", "'") if named else "filename" if self.flag("filename") else None
        return next((field for field, listed in self.names.items() if listed == name), None)

    @cached_property
    def path_fields(self) -> frozenset[str]:
        """The columns that come from a file's path, not from what is in it."""
        return self.hive_fields | ({self.filename_field} if self.filename_field else set())

    def spread(self, count: int) -> Sequence[FileStamp]:
        """Up to `count` files from all over the set."""
        return self.files[:: -(-len(self.files) // count)]
