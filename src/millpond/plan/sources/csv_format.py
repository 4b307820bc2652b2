"""Reading part of a set of CSV files. Each file has its own delimiter, quotes and order of columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from millpond.errors import QueryError
from millpond.plan.sources.files import FileSet, path_list, reader_call
from millpond.plan.sources.late_values import GUARDED_TYPES, guard
from millpond.plan.sources.text_format import SET_OPTIONS, Reading, TextFormat
from millpond.sqltext import literal, literal_struct
from millpond.tasks import FileStamp

TYPE_OPTIONS = ("types", "dtypes", "column_types")
# With any of these, the user has said how values are to be read, or that errors do not matter.
_NO_GUARD = {"columns", "ignore_errors", "store_rejects", "thousands", "decimal_separator"}
# Sniffing a file gives the effect of these, and the next are passed on. With any other, a part might be read otherwise.
_SNIFFED = {
    *("header", "delim", "sep", "delimiter", "separator", "quote", "escape", "new_line", "skip"),
    *("sample_size", "all_varchar", "auto_type_candidates", "names", "column_names", "normalize_names", "columns"),
    *("dateformat", "date_format", "timestampformat", "timestamp_format", *TYPE_OPTIONS),
}
_CARRIED = {"nullstr", "null", "decimal_separator", "thousands", "max_line_size", "allow_quoted_nulls"}
_FOUND = (
    "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, DateFormat, TimestampFormat, "
    "list_transform(Columns, lambda c: c.name)"
)
_SNIFFED_AT_ONCE = 32


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quote: str
    escape: str
    newline: str
    comment: str
    skip: int
    has_header: bool
    date_format: str | None
    timestamp_format: str | None
    names: Sequence[str]

    @property
    def formats(self) -> dict[str, str]:
        """The options for times that are not written as ISO has it."""
        found = {"dateformat": self.date_format, "timestampformat": self.timestamp_format}
        return {name: literal(text) for name, text in found.items() if text and text != "%Y-%m-%d"}


class CsvFormat(TextFormat):
    def __init__(self, files: FileSet, declared: frozenset[str] | None) -> None:
        """`declared` names the columns whose type the user gave; None if those cannot be told."""
        super().__init__(files)
        self._declared, self._is_union = declared, bool(files.flag("union_by_name"))
        self._sniffs = files.flag("auto_detect") is not False
        self._sniffed: dict[FileStamp, _Dialect] = {}
        self._fields = {name.lower(): field for field, name in files.names.items()}

    def _dialects(self, files: Sequence[FileStamp]) -> list[_Dialect]:
        wanted = _SNIFFED | _CARRIED | {"encoding", "compression"}
        wanted -= set(TYPE_OPTIONS) if self._is_union else set()  # they may name columns of other files
        options = {name: value for name, value in self.set.options.items() if name in wanted}
        due = [file for file in dict.fromkeys(files) if file not in self._sniffed]
        for start in range(0, len(due), _SNIFFED_AT_ONCE):
            batch = due[start : start + _SNIFFED_AT_ONCE]
            calls = (reader_call("sniff_csv", f"{path_list([file])}[1]", options) for file in batch)
            query = " UNION ALL ".join(f"SELECT {n}, {_FOUND} FROM {call}" for n, call in enumerate(calls))
            for n, *row in self.set.inspector.ask(query):
                values: list[Any] = ["" if value == "(empty)" else value for value in row]
                self._sniffed[batch[n]] = _Dialect(*values)
        return [self._sniffed[file] for file in files]

    @cached_property
    def _first(self) -> _Dialect:
        """It says for all files whether they have a header and, unless they are joined by name, how times look."""
        return self._dialects([next((file for file in self.set.files if file.size), self.set.files[0])])[0]

    @cached_property
    def guarded(self) -> frozenset[str]:
        """The columns whose type was sniffed. They are read as text, and each value is checked."""
        files = self.set
        if self._declared is None or _NO_GUARD & set(files.options) or not self._sniffs:
            return frozenset()
        sniffed = (f for f, name in files.names.items() if name not in self._declared and f not in files.path_fields)
        return frozenset(field for field in sniffed if self._is_cast(field))

    def _is_cast(self, field: str) -> bool:
        """Dates in any format but ISO's are parsed by that format, which is strict already."""
        type_name = self.set.types[field].name
        if type_name not in GUARDED_TYPES or not type_name.startswith(("DATE", "TIMESTAMP")):
            return type_name in GUARDED_TYPES
        dialects = self._dialects(self.set.files) if self._is_union else [self._first]
        option = "dateformat" if type_name == "DATE" else "timestampformat"
        return not any(option in dialect.formats for dialect in dialects)

    @cached_property
    def can_slice(self) -> bool:
        if self._is_union and (self._declared is None or not self._sniffs):
            return False
        return set(self.set.options) <= _SNIFFED | _CARRIED | SET_OPTIONS | {"auto_detect", "files_to_sniff"}

    def marks(self, file: FileStamp) -> tuple[str, str, str] | None:
        if not self._sniffs:
            return None
        try:
            (dialect,) = self._dialects([file])
        except QueryError:  # reading the file says better what is wrong with it
            return None
        missing = set(self.set.names) - self.set.path_fields - set(self._listed([dialect]))
        is_alike = self._is_union or (not missing and dialect.has_header == self._first.has_header)
        is_plain = not dialect.comment and not dialect.skip and dialect.newline != "\\r"
        return (dialect.delimiter, dialect.quote, dialect.escape) if is_alike and is_plain else None

    def read_files(self, files: Sequence[FileStamp], fields: Collection[str]) -> Reading:
        options = {name: value for name, value in self.set.options.items() if name not in TYPE_OPTIONS}
        listed = self.set.names
        if self._is_union and len(files) < len(self.set.files):
            listed = self._listed(self._dialects(files))
        types = {name: self._type(f, fields) for f, name in listed.items() if f not in self.set.path_fields}
        if types and "columns" not in options:
            options["types"] = literal_struct(types.items())
        if self._sniffs:
            # Whether there is a header is sniffed from the types, which are now overridden.
            options.setdefault("header", str(self._first.has_header))
        if self._sniffs and not self._is_union:
            given = {name.replace("_", "") for name in options}
            options |= {name: text for name, text in self._first.formats.items() if name not in given}
        return self._reading(self._files_call(files, options), fields, listed)

    def read_range(self, file: FileStamp, copy: str, fields: Collection[str], *, is_start: bool) -> Reading:
        (dialect,) = self._dialects([file])
        types = {name: self._type(self._fields.get(name.lower()), fields) for name in dialect.names}
        texts = {"delim": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape, "comment": ""}
        options = {name: value for name, value in self.set.options.items() if name in _CARRIED}
        options |= {name: literal(text) for name, text in texts.items()}
        options |= (dialect if self._is_union else self._first).formats
        options |= {"columns": literal_struct(types.items()), "hive_partitioning": "false", "auto_detect": "false"}
        options["header"] = str(dialect.has_header and is_start)
        return self._reading(reader_call(self.set.function, copy, options), fields, self._listed([dialect]))

    def _listed(self, dialects: Iterable[_Dialect]) -> dict[str, str]:
        """The fields that some files have, each as the first of them spells it."""
        listed: dict[str, str] = {}
        for name in (name for dialect in dialects for name in dialect.names if name.lower() in self._fields):
            listed.setdefault(self._fields[name.lower()], name)
        return listed

    def _type(self, field: str | None, fields: Collection[str]) -> str:
        is_text = field in self.set.path_fields or (field in self.guarded and field in fields)
        return "VARCHAR" if field is None or is_text else self.set.types[field].name

    def _reading(self, table: str, fields: Collection[str], listed: Mapping[str, str]) -> Reading:
        files = self.set
        values = self._by_name([f for f in fields if f in listed or f in files.path_fields or f not in files.names])
        for field in self.guarded & set(values):
            values[field] = guard(values[field], files.files[0].path, files.names[field], files.types[field].name)
        return Reading(table, values)
