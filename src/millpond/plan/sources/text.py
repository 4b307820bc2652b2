"""CSV and JSON files: sniffed once, then sliced by file and by byte range."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.sources.base import Needs, Source, balanced_ranges, even_ranges, select_list, stand_in
from millpond.plan.sources.files import VIRTUAL, FileSet, path_list, reader_call
from millpond.plan.sources.late_values import GUARDED_TYPES, guard
from millpond.plan.sources.simple import positional
from millpond.sizes import MiB
from millpond.sqltext import identifier, literal, literal_struct
from millpond.tasks import FileStamp, TextInput, ToRecordStarts

TYPE_OPTIONS = ("types", "dtypes", "column_types")
# With any of these, the user has said how values are to be read, or that errors do not matter.
_NO_GUARD = {"columns", "ignore_errors", "store_rejects", "thousands", "decimal_separator", "union_by_name"}
# With any other option, a file's slice might be read differently from the whole.
_SLICEABLE = {
    *("header", "delim", "sep", "delimiter", "separator", "quote", "escape", "new_line", "skip", "auto_detect"),
    *("sample_size", "all_varchar", "auto_type_candidates", "names", "column_names", "normalize_names", "columns"),
    *("dateformat", "date_format", "timestampformat", "timestamp_format", *TYPE_OPTIONS),
    *("format", "records", "maximum_depth", "field_appearance_threshold", "map_inference_threshold"),
}
_CARRIED = {"nullstr", "null", "decimal_separator", "thousands", "max_line_size", "allow_quoted_nulls"}
_COMPRESSED = (".gz", ".zst")
_COMPRESSION_RATIO = 5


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


class TextFiles:
    """What has been learned of a file set. It is shared by all slices, and kept between queries."""

    def __init__(self, files: FileSet, declared: frozenset[str] | None) -> None:
        """`declared` names the columns whose type the user gave; None if those cannot be told."""
        self.set, self._declared = files, declared
        self.is_csv = "csv" in files.function
        fields = list(files.names)
        lengths = ", ".join(f"coalesce(avg(strlen({f}::VARCHAR)), 0), approx_count_distinct({f})" for f in fields)
        head = f"(FROM {files.call} LIMIT 1000) AS head({', '.join(fields)})"
        (figures,) = files.inspector.ask(f"SELECT {lengths} FROM {head}")
        record = sum(figures[::2]) + sum(1 if self.is_csv else len(name) + 5 for name, _ in files.schema)
        size = sum(f.size * (_COMPRESSION_RATIO if f.path.endswith(_COMPRESSED) else 1) for f in files.files)
        self.rows = size / record
        self.columns = {field: of_type(type_name) for field, type_name in VIRTUAL.items()}
        for field, length, seen in zip(fields, figures[::2], figures[1::2], strict=True):
            type_name = files.types[field].name
            distinct = max(1, seen if 1 < seen < 100 else self.rows)
            width = fixed_width(type_name) or text_width(length)
            self.columns[field] = Column(width, distinct, type_name, table_rows=self.rows)

    @cached_property
    def dialect(self) -> _Dialect:
        """That of the first CSV file."""
        files = self.set
        options = {k: v for k, v in files.options.items() if k in _SLICEABLE | _CARRIED | {"encoding", "compression"}}
        found = "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, DateFormat, TimestampFormat"
        sniff = reader_call("sniff_csv", f"{path_list(files.files[:1])}[1]", options)
        (row,) = files.inspector.ask(f"SELECT {found} FROM {sniff}")
        values: list[Any] = ["" if value == "(empty)" else value for value in row]
        return _Dialect(*values)

    @cached_property
    def guarded(self) -> frozenset[str]:
        """The columns whose type was sniffed. They are read as text, and each value is checked."""
        files = self.set
        is_sniffed = self.is_csv and self._declared is not None and not _NO_GUARD & set(files.options)
        if not is_sniffed or "false" in files.options.get("auto_detect", "").lower():
            return frozenset()
        fixed = files.hive_keys | (self._declared or frozenset())
        fields = {f for f, name in files.names.items() if name not in fixed and files.types[f].name in GUARDED_TYPES}
        return frozenset(field for field in fields if self._is_cast(files.types[field].name))

    def _is_cast(self, type_name: str) -> bool:
        """Dates in any format but ISO's are parsed by that format, which is strict already."""
        if not type_name.startswith(("DATE", "TIMESTAMP")):
            return True
        return (self.dialect.date_format if type_name == "DATE" else self.dialect.timestamp_format) in (
            None,
            "%Y-%m-%d",
        )

    @cached_property
    def can_slice(self) -> bool:
        return not self.set.hive_keys and set(self.set.options) <= _SLICEABLE | _CARRIED

    @cached_property
    def can_cut(self) -> bool:
        """Whether a byte range can be read with the dialect and columns of the first file."""
        files = self.set
        if self.is_csv:
            return not self.dialect.comment and not self.dialect.skip and self.dialect.newline != "\\r"
        has_times = any(re.search("DATE|TIME", type_name) for _, type_name in files.schema)
        with open(files.files[0].path, "rb") as file:
            line = file.readline(MiB).strip()
        # Formats of dates are sniffed and not reported, so a slice could read them otherwise.
        return line.startswith(b"{") and line.endswith(b"}") and not has_times and "read_json" in files.function


@dataclass(frozen=True)
class Text(Source):
    shared: TextFiles
    files: range
    #: Set only for a slice of a single file.
    within: range | None = None
    is_cheap = False

    @property
    def label(self) -> str:
        return self.shared.set.label

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return self.shared.set.files[self.files.start : self.files.stop]

    @cached_property
    def rows(self) -> float:
        size = sum(file.size for file in self.stamps) if self.within is None else len(self.within)
        return self.shared.rows * size / max(1, self.shared.set.size)

    def column(self, name: str) -> Column:
        return self.shared.columns[name]

    def needs_rendering(self, names: Sequence[str]) -> bool:
        return bool(self.shared.guarded & set(names))

    def buffer_bytes(self, names: Sequence[str]) -> float:
        return min(self.shared.set.size * _COMPRESSION_RATIO, 32 * MiB) + super().buffer_bytes(names)

    def select(self, fields: Mapping[str, str], needs: Needs) -> str:
        shared, files = self.shared, self.shared.set
        if needs.types_only:
            return stand_in(fields, files.types)
        needs.stamps.update(self.stamps)
        guarded = shared.guarded & set(fields.values())
        types = {name: "VARCHAR" if f in guarded else files.types[f].name for f, name in files.names.items()}
        if self.within is not None:
            copy = needs.add(TextInput(self.stamps[0].path, self.within.start, self.within.stop))
            table = self._range_call(copy, types)
        else:
            table = self._files_call(types) if guarded or len(self.files) < len(files.files) else files.call
        # Later files may order their columns otherwise, so only a scan that starts with the first goes by position.
        by_name = self.files.start and self.within is None
        alias = "source" if by_name else f"source({', '.join(positional(len(types)))})"

        def value(field: str) -> str:
            if field == "filename" and self.within is not None:
                return literal(self.stamps[0].path)
            if field == "file_index":
                return f"source.file_index + {self.files.start}::UBIGINT"
            text = f"source.{identifier(files.names[field]) if by_name and field in files.names else field}"
            if field not in guarded:
                return text
            return guard(text, files.files[0].path, files.names[field], files.types[field].name)

        return f"SELECT {select_list(f'{value(f)} AS {name}' for name, f in fields.items())} FROM {table} AS {alias}"

    def _files_call(self, types: Mapping[str, str]) -> str:
        files = self.shared.set
        options = {name: value for name, value in files.options.items() if name not in TYPE_OPTIONS}
        if not self.shared.is_csv:
            options["columns"] = literal_struct(types.items())
        elif "columns" not in options:
            extra = files.hive_keys | ({"filename"} if "filename" in options else set())
            options["types"] = literal_struct(item for item in types.items() if item[0] not in extra)
            # Whether there is a header is sniffed from the types, which are now overridden.
            options.setdefault("header", str(self.shared.dialect.has_header))
        return reader_call(files.function, path_list(self.stamps), options)

    def _range_call(self, variable: str, types: Mapping[str, str]) -> str:
        files = self.shared.set
        options = {name: value for name, value in files.options.items() if name in _CARRIED}
        options |= {"columns": literal_struct(types.items()), "hive_partitioning": "false"}
        if self.shared.is_csv:
            dialect = self.shared.dialect
            texts = {"delim": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape, "comment": ""}
            formats = {"dateformat": dialect.date_format, "timestampformat": dialect.timestamp_format}
            options |= {name: literal(text) for name, text in texts.items()}
            options |= {name: literal(text) for name, text in formats.items() if text and text != "%Y-%m-%d"}
            is_first = self.within is not None and self.within.start == 0
            options |= {"auto_detect": "false", "header": str(dialect.has_header and is_first)}
        else:
            options["format"] = "'newline_delimited'"
        return reader_call(files.function, f"getvariable('{variable}')", options)

    def divide(self, count: int) -> Sequence[Source]:
        shared = self.shared
        if count <= 1 or not shared.can_slice:
            return [self]
        if len(shared.set.files) > 1:  # each file's dialect is sniffed anew, so only a lone file is cut
            if not shared.is_csv and not shared.can_cut:
                return [self]
            runs = balanced_ranges([file.size for file in self.stamps], count)
            return [replace(self, files=self.files[run.start : run.stop]) for run in runs]
        file = self.stamps[0]
        if file.path.lower().endswith(_COMPRESSED) or not file.size or not shared.can_cut:
            return [self]
        whole = range(file.size) if self.within is None else self.within
        offsets = tuple(part.start for part in even_ranges(whole, count)[1:])
        marks = (shared.dialect.delimiter, shared.dialect.quote, shared.dialect.escape) if shared.is_csv else ("",) * 3
        starts = {start for (start,) in shared.set.inspector.ask("", ToRecordStarts(file.path, offsets, *marks))}
        cuts = [whole.start, *sorted(start for start in starts if whole.start < start < whole.stop), whole.stop]
        return [replace(self, within=range(*pair)) for pair in itertools.pairwise(cuts)] if len(cuts) > 2 else [self]
