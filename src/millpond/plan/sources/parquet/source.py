"""Parquet files, sliced by file and row.

A slice lists its own files after those that give the set its columns, and filters on DuckDB's virtual columns, which
skips the rest unread. So each task gets the same schema as the whole scan would.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from millpond.datatype import DataType
from millpond.plan.columns import VECTOR_ROWS, Column, as_number
from millpond.plan.sources.base import (
    Chunk,
    Comparison,
    QueryInputs,
    Source,
    balanced_ranges,
    even_ranges,
    sample_ranges,
    select_list,
)
from millpond.plan.sources.files import VIRTUAL
from millpond.plan.sources.parquet.footers import ParquetFiles
from millpond.plan.sources.parquet.repacked import repacked
from millpond.plan.sources.simple import aliased
from millpond.records import dataclass
from millpond.sqltext import identifier, literal, literal_list
from millpond.tasks import FileStamp

_PATH = "millpond path"


@dataclass(frozen=True)
class Parquet(Source):
    shared: ParquetFiles
    files: range
    #: Set only for a slice of a single file.
    within: range | None = None
    #: DuckDB skips the row groups that fail these by itself, so they only keep those out of the `chunks`.
    comparisons: frozenset[Comparison] = frozenset()
    virtual_fields = tuple(VIRTUAL)

    @property
    def label(self) -> str:
        return self.shared.set.label

    @cached_property
    def rows(self) -> float:
        if self.within is not None:
            return len(self.within)
        return self.shared.rows * sum(file.size for file in self.stamps) / max(1, self.shared.set.size)

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return self.shared.set.files[self.files.start : self.files.stop]

    @property
    def can_slice(self) -> bool:
        return self.shared.can_slice

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.shared.set.types

    def narrow_type(self, field: str) -> DataType | None:
        return self.shared.narrow_type(field)

    def statistics(self, field: str) -> Column:
        return self.shared.column(field)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        files = self.shared.set
        self.shared.check(fields.values())
        inputs.stamps.update(self.stamps)
        tests = []
        if self.within is not None:
            tests.append(f"file_row_number >= {self.within.start} AND file_row_number < {self.within.stop}")
        if len(self.files) == len(files.files):
            return aliased(files.call, len(files.schema), fields, *tests)
        # By name, since DuckDB numbers the files that are left once a filter on their paths has been applied.
        others = [n for n in self.shared.leaders if n not in self.files]
        listed = [files.files[n] for n in sorted([*others, *self.files])]
        inputs.stamps.update(listed)
        path = files.names[files.filename_field] if files.filename_field else _PATH
        call = files.call_for(listed, {**files.options, "filename": literal(path)})
        values = {field: f"source.{identifier(files.names.get(field, field))}" for field in fields.values()}
        values["filename"] = f"source.{identifier(path)}"
        exact = values["filename"] + " COLLATE C" * files.is_collated
        if "file_index" in values:
            position = f"list_position({literal_list(file.path for file in self.stamps)}, {exact})"
            values["file_index"] = f"({position} + {self.files.start} - 1)::UBIGINT"
        tests += [f"{exact} <> {literal(files.files[n].path)}" for n in others]
        items = select_list(f"{values[field]} AS {name}" for name, field in fields.items())
        return f"SELECT {items} FROM {call} AS source WHERE {' AND '.join(tests) or 'true'}"

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return any(map(self.shared.refusal, fields))

    def slices(self, count: int) -> Sequence[Source]:
        if count <= 1 or not self.can_slice:
            return [self]
        sizes = [file.size for file in self.stamps]
        slices: list[Source] = []
        for run in balanced_ranges(sizes, count):
            part = replace(self, files=self.files[run.start : run.stop])
            share = round(count * sizes[run.start] / max(1, sum(sizes)))
            slices += part._divide_file(share) if len(run) == 1 and share > 1 else [part]
        return slices

    def of_files(self, run: range) -> Source | None:
        return replace(self, files=self.files[run.start : run.stop]) if self.can_slice else None

    def _divide_file(self, count: int) -> Iterator[Source]:
        starts = self.shared.group_starts(self.files.start)
        rows = range(starts[-1]) if self.within is None else self.within
        cuts = [part.start for part in even_ranges(rows, count)]
        inner = [start for start in starts if rows.start < start < rows.stop]
        if len(inner) >= count:  # cut between row groups, since a slice inside one still decodes all of it
            cuts = [rows.start, *sorted({min(inner, key=lambda start: abs(start - cut)) for cut in cuts[1:]})]
        return (replace(self, within=range(*pair)) for pair in itertools.pairwise([*cuts, rows.stop]))

    def sample(self, blocks: int, rows: int) -> Sequence[Source]:
        if not self.can_slice:
            return [self]
        files = self.files[:: -(-len(self.files) // blocks)]
        slices: list[Source] = []
        for file in files:
            starts = self.shared.group_starts(file)
            whole = range(starts[-1]) if self.within is None else self.within
            parts = sample_ranges(whole, max(1, blocks // len(files)), rows)
            if len(starts) > 2 * len(parts) and self.within is None:  # a row group's first rows are the cheapest
                firsts = sorted({max(start for start in starts if start <= part.start) for part in parts})
                parts = [whole[first : first + rows] for first in firsts]
            slices += [replace(self, files=range(file, file + 1), within=part) for part in parts]
        return slices

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        """DuckDB fetches a row group's chunks whole, and decodes a page of each; a page may be the whole chunk."""
        footers = [footer for field in fields if (footer := self.shared.footer(field))]
        pages = sum(f.largest_compressed + min(f.largest_decoded, 128 << 20) for f in footers)
        return pages + max(super().buffer_bytes(fields), min(self.rows, VECTOR_ROWS) * sum(f.widest for f in footers))

    def chunks(self, field: str) -> Sequence[Chunk]:
        is_whole = self.within is None and len(self.files) == len(self.shared.set.files)
        tests = [each for each in self.comparisons if each.field == field]
        chunks = self.shared.chunks(field) if is_whole else []
        return [chunk for chunk in chunks if all(_may_meet(chunk, each) for each in tests)]

    def filtered(self, comparisons: Sequence[Comparison]) -> Source:
        return replace(self, comparisons=self.comparisons.union(comparisons))

    def unpacked(self, fields: Sequence[str]) -> Sequence[Source]:
        files = self.shared.set
        if not set(fields) - files.path_fields - set(VIRTUAL) or "encryption_config" in files.options:
            return []
        return [part for file in self.files for part in repacked(self.shared, file, self.within)]


def _may_meet(chunk: Chunk, comparison: Comparison) -> bool:
    low, high, limit = map(as_number, (str(chunk.low), str(chunk.high), comparison.constant))
    if low is None or high is None or limit is None or comparison.type.kind == "VARCHAR":
        return True
    return (comparison.operator.startswith(">") or low <= limit) and (
        comparison.operator.startswith("<") or high >= limit
    )
