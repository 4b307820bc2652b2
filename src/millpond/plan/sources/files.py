"""A frozen call of one of DuckDB's file readers: which files, with which options, giving which columns."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from millpond.datatype import BIGINT, VARCHAR, DataType
from millpond.errors import QueryError
from millpond.plan.sources.base import Inspector
from millpond.plan.sources.simple import positional
from millpond.records import dataclass
from millpond.sqltext import identifier, literal_list, literal_struct
from millpond.storage.paths.names import base_name
from millpond.storage.stores.remote import redacted
from millpond.tasks import FileStamp, Output, Row, ToRows, ToTypes
from millpond.tasks.questions import Matches

#: Columns that every file reader offers without listing them.
VIRTUAL = {"filename": VARCHAR, "file_index": DataType("UBIGINT"), "file_row_number": BIGINT}
MOST_COLUMNS = 10_000
_HIVE_KEY = re.compile(r"(?:^|(?<=/))([^/=?\n]+)=[^/=?\n]*(?=/)")


def list_files(calls: Iterable[tuple[str, ...]], inspector: Inspector) -> dict[tuple[str, ...], tuple[FileStamp, ...]]:
    """The files that DuckDB would read for each call's patterns, in its order. Empty unless all match some files."""
    asked = tuple(dict.fromkeys(calls))
    return dict(zip(asked, inspector.ask("", Matches(asked)), strict=True)) if asked else {}


def spread(files: Sequence[FileStamp], count: int) -> Sequence[FileStamp]:
    """Up to `count` from all over, the first and the last among them."""
    return files if len(files) <= count else [files[n * (len(files) - 1) // (count - 1)] for n in range(count)]


def check_width(path: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise QueryError(f"cannot read {redacted(path)}: it has more than {MOST_COLUMNS:,} columns, which is the limit")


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
    #: Whether the session may compare strings by a collation, under which two paths can be equal.
    is_collated: bool = False
    known_schema: Sequence[tuple[str, str]] = ()

    @cached_property
    def call(self) -> str:
        return reader_call(self.function, path_list(self.files), self.options)

    @cached_property
    def schema(self) -> Sequence[tuple[str, str]]:
        if self.known_schema:
            return self.known_schema
        # Parquet takes its columns from the first file, and the types of Hive folders from one file in each.
        is_by_first = "parquet" in self.function and not self.flag("union_by_name")
        files = self._one_in_each_folder if is_by_first else self.files
        return self.ask(f"FROM {reader_call(self.function, path_list(files), self.options)}", ToTypes(), files)

    @cached_property
    def _one_in_each_folder(self) -> Sequence[FileStamp]:
        firsts: dict[str, FileStamp] = {}
        for file in self.files:
            firsts.setdefault(file.path.rpartition("/")[0] if "=" in file.path else "", file)
        return list(firsts.values())

    def ask(self, sql: str, output: Output | None = None, files: Sequence[FileStamp] | None = None) -> Sequence[Row]:
        """A question about some of the files; by default, about all."""
        return self.inspector.ask(sql, output or ToRows(), files=self.files if files is None else files)

    def call_for(self, files: Sequence[FileStamp], options: Mapping[str, str]) -> str:
        """A call for some of the files. Whether there are Hive folders, and their types, are as for the whole set."""
        hive = {self.names[field]: self.types[field].name for field in sorted(self.hive_fields)}
        frozen = {name: value for name, value in options.items() if not name.startswith("hive_")}
        frozen |= {"hive_partitioning": str(bool(hive))}
        frozen |= {"hive_types": literal_struct(hive.items())} if hive else {}
        return reader_call(self.function, path_list(files), frozen)

    @cached_property
    def names(self) -> dict[str, str]:
        return dict(zip(positional(len(self.schema)), (name for name, _ in self.schema), strict=True))

    @cached_property
    def types(self) -> dict[str, DataType]:
        listed = (DataType.parse(type_name) for _, type_name in self.schema)
        return VIRTUAL | dict(zip(self.names, listed, strict=True))

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def label(self) -> str:
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return base_name(self.files[0].path) + more

    def flag(self, option: str) -> bool | None:
        """None if it was not given."""
        text = self.options.get(option)
        return None if text is None else not re.search(r"(?i)\b(false|f|0|no)\b", text)

    @cached_property
    def hive_fields(self) -> frozenset[str]:
        """The fields that come from folders named `key=value`. DuckDB looks for them if all files have the same."""
        keys = {frozenset(_HIVE_KEY.findall(file.path)) for file in self._one_in_each_folder}
        is_declared = "schema" in self.options and not {"hive_partitioning", "hive_types"} & set(self.options)
        if self.flag("hive_partitioning") is False or len(keys) > 1 or is_declared:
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
