"""CSV and JSON files: sniffed once, then sliced by file and by byte range."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from millpond.datatype import DataType
from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.sources.base import QueryInputs, Source, balanced_ranges, even_ranges, select_list
from millpond.plan.sources.csv.format import CsvFormat
from millpond.plan.sources.files import VIRTUAL, FileSet
from millpond.plan.sources.json.format import JsonFormat
from millpond.plan.sources.simple import aliased
from millpond.plan.sources.text.format import TextFormat
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import literal
from millpond.storage.paths.names import compression_of
from millpond.tasks import FileStamp, TextInput

_COMPRESSION_RATIO = 5
_HEAD_ROWS, _HEAD_VALUES = 2048, 200_000
# For each column: its length, its rows, and how many values it has in all of them and in each half.
_HEAD_FIGURES = """
SELECT own[1], len(own[2]) AS n, list_unique(own[2]), list_unique(own[2][:n // 2]), list_unique(own[2][n // 2 + 1:])
FROM (SELECT unnest([{}]) AS own FROM {})
"""
# Fewer values than this in both halves may be chance, or one run of a sorted column.
_FEWEST_REPEATS = 8


def _distinct(rows: float, head_rows: int, seen: int, first: int, second: int) -> float:
    """By capture and recapture; where the second half repeats nothing of the first, new values come at that pace."""
    repeats, at_pace = first + second - seen, rows * seen / max(1, head_rows)
    is_mixed = repeats >= _FEWEST_REPEATS or 1 < seen < 2 * repeats
    return max(1, seen, min(first * second / repeats, at_pace) if is_mixed else at_pace)


class TextFiles:
    """What has been learned of a file set. It is shared by all slices, and kept between queries."""

    def __init__(self, files: FileSet, declared: frozenset[str] | None) -> None:
        """`declared` names the columns whose type the user gave; None if those cannot be told."""
        self.set, is_csv = files, "csv" in files.function
        self.format: TextFormat = CsvFormat(files, declared) if is_csv else JsonFormat(files)
        self._path_values: dict[FileStamp, Mapping[str, str]] = {}
        fields = list(files.names)
        head = f"(FROM {files.call} LIMIT {min(_HEAD_ROWS, _HEAD_VALUES // len(fields))}) AS head({', '.join(fields)})"
        each = ", ".join(f"(coalesce(avg(strlen({f}::VARCHAR)), 0), coalesce(list(hash({f})), []))" for f in fields)
        lengths, *counts = zip(*files.ask(_HEAD_FIGURES.format(each, head)), strict=True)
        record = sum(lengths) + sum(1 if is_csv else len(name) + 5 for name, _ in files.schema)
        size = sum(f.size * (_COMPRESSION_RATIO if self.is_packed(f) else 1) for f in files.files)
        self.rows = size / record
        self.columns = {field: of_type(data_type) for field, data_type in VIRTUAL.items()}
        for field, length, *seen in zip(fields, lengths, *counts, strict=True):
            data_type, distinct = files.types[field], _distinct(self.rows, *seen)
            width = fixed_width(data_type) or text_width(length)
            self.columns[field] = Column(width, distinct, data_type, table_rows=self.rows)

    def is_packed(self, file: FileStamp) -> bool:
        given = self.set.options.get("compression", "'auto'").lower()
        return compression_of(file.path) is not None if "auto" in given else not re.search("none|uncompressed", given)

    def path_values(self, file: FileStamp) -> Mapping[str, str]:
        """SQL for the fields that are the same in all rows of a file."""
        if file not in self._path_values:
            files, hive = self.set, sorted(self.set.hive_fields)
            values = dict.fromkeys(("filename", files.filename_field or "filename"), literal(file.path))
            if hive:
                reading = self.format.read_files([file], hive)
                texts = ", ".join(f"{reading.values[field]}::VARCHAR" for field in hive)
                rows = files.ask(f"SELECT {texts} FROM {reading.table} AS source LIMIT 1", files=[file])
                for field, text in zip(hive, rows[0] if rows else [None] * len(hive), strict=True):
                    values[field] = files.types[field].cast("NULL" if text is None else literal(text))
            self._path_values[file] = values
        return self._path_values[file]


@dataclass(frozen=True)
class Text(Source):
    shared: TextFiles
    files: range
    #: Set only for a slice of a single file.
    within: range | None = None
    is_cheap = False
    virtual_fields = tuple(VIRTUAL)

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

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.shared.set.types

    def statistics(self, field: str) -> Column:
        return self.shared.columns[field]

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return self.shared.format.is_strict(fields)

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        return min(self.shared.set.size * _COMPRESSION_RATIO, 32 * MiB) + super().buffer_bytes(fields)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        shared, files, wanted = self.shared, self.shared.set, set(fields.values())
        inputs.stamps.update(self.stamps)
        fixed: Mapping[str, str] = {}
        if self.within is not None:
            file = self.stamps[0]
            copy = f"getvariable('{inputs.add(TextInput(file.path, self.within.start, self.within.stop))}')"
            reading = shared.format.read_range(file, copy, wanted, is_start=self.within.start == 0)
            fixed = shared.path_values(file)
        elif len(self.files) < len(files.files) or shared.format.is_strict(wanted):
            reading = shared.format.read_files(self.stamps, wanted)
        else:
            return aliased(files.call, len(files.schema), fields)
        values = {**reading.values, **fixed, "file_index": f"source.file_index + {self.files.start}::UBIGINT"}
        items = (f"{values.get(f) or files.types[f].cast('NULL')} AS {name}" for name, f in fields.items())
        where = f" WHERE {' AND '.join(reading.conditions)}" * bool(reading.conditions)
        return f"SELECT {select_list(items)} FROM {reading.table} AS source{where}"

    def slices(self, count: int) -> Sequence[Source]:
        if count <= 1 or not self.shared.format.can_slice:
            return [self]
        sizes = [file.size for file in self.stamps]
        slices: list[Source] = []
        for run in balanced_ranges(sizes, count):
            if (part := self.of_files(run)) is not None:
                share = round(count * part.stamps[0].size / sum(sizes))
                slices += part._divide_file(share) if len(part.files) == 1 and share > 1 else [part]
        return slices if len(slices) > 1 else [self]

    def of_files(self, run: range) -> "Text | None":
        """Empty files at its ends are left out, since a slice takes its columns from its first file."""
        filled = [n for n in self.files[run.start : run.stop] if self.shared.set.files[n].size]
        if not filled or not self.shared.format.can_slice:
            return None
        return replace(self, files=range(filled[0], filled[-1] + 1))

    def _divide_file(self, count: int) -> Sequence[Source]:
        shared, file = self.shared, self.stamps[0]
        if shared.is_packed(file) or file.size < 0 or (marks := shared.format.marks(file)) is None:
            return [self]
        whole = range(file.size) if self.within is None else self.within
        offsets = tuple(part.start for part in even_ranges(whole, count)[1:])
        marks = replace(marks, offsets=offsets, start=whole.start, heading=0 if whole.start else marks.heading)
        starts = {start for (start,) in shared.set.ask("", marks, [file])}
        cuts = [whole.start, *sorted(start for start in starts if whole.start < start < whole.stop), whole.stop]
        return [replace(self, within=range(*pair)) for pair in itertools.pairwise(cuts)] if len(cuts) > 2 else [self]
