"""Parquet files: estimated from their footers, and sliced by file and row.

A slice lists its own files after those that give the set its columns, and filters on DuckDB's virtual columns, which
skips the rest unread. So each task gets the same schema as the whole scan would.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from millpond.plan.columns import HANDLE, Column, as_number, fixed_width, of_type, text_width
from millpond.plan.sources.base import (
    Chunk,
    Needs,
    Source,
    balanced_ranges,
    even_ranges,
    sample_ranges,
    select_list,
    stand_in,
)
from millpond.plan.sources.files import FileSet, path_list, spread
from millpond.plan.sources.simple import aliased
from millpond.sqltext import identifier, literal, literal_list
from millpond.tasks import FileStamp, ParquetInput

# Footers of this many files stand for all of them.
_FOOTERS = 24
# Beyond this many files, reading every footer to look for clustering costs more than it is likely to save.
_MOST_FILES_FOR_CHUNKS = 2000

_PATH = "millpond path"
_FOOTER_SUMMARY = """
SELECT split_part(path_in_schema, ', ', 1), sum(row_group_num_rows) / count(DISTINCT path_in_schema),
       sum(num_values) / count(DISTINCT path_in_schema), sum(total_uncompressed_size),
       max(total_compressed_size), max(total_uncompressed_size),
       max(total_uncompressed_size / greatest(row_group_num_rows, 1)),
       arg_min(stats_min_value[:40], coalesce(try_cast(stats_min_value AS DOUBLE), 0)),
       arg_max(stats_max_value[:40], coalesce(try_cast(stats_max_value AS DOUBLE), 0)),
       min(stats_min_value)[:40], max(stats_max_value)[:40],
       avg(strlen(stats_min_value) + strlen(stats_max_value)) / 2,
       max(data_page_offset - dictionary_page_offset), max(stats_distinct_count),
       bool_and(encodings LIKE '%DICTIONARY%')
FROM system.main.parquet_metadata({}) GROUP BY 1
"""
_LEADERS = """
SELECT arg_min(file_name, position) FROM (
    SELECT file_name, min(position) AS position, sum(entry) AS digest FROM (
        SELECT file_name, row_number() OVER () AS position, hash(*COLUMNS(* EXCLUDE file_name)) AS entry
        FROM system.main.parquet_schema({})
    ) GROUP BY file_name
) GROUP BY digest
"""


@dataclass(frozen=True)
class _Footer:
    """One column, summed up over the footers that were read."""

    rows: float
    values: float
    size: float
    largest_compressed: float
    largest_decoded: float
    widest: float
    least_number: str | None
    greatest_number: str | None
    least_text: str | None
    greatest_text: str | None
    bound_length: float | None
    dictionary_size: float | None
    stated_distinct: float | None
    is_dictionary: bool | None

    def column(self, type_name: str, rows: float) -> Column:
        per_row = self.size / max(1, self.rows)
        if width := fixed_width(type_name):
            is_time = type_name.startswith(("DATE", "TIME"))
            low = as_number(self.least_text if is_time else self.least_number)
            high = as_number(self.greatest_text if is_time else self.greatest_number)
            distinct = min(self._distinct(width, rows), _between(type_name, low, high) or rows)
            return Column(width, max(1, distinct), type_name, low, high, table_rows=rows)
        if type_name.endswith(("]", ")")):
            elements = self.values / max(1, self.rows)
            return Column(HANDLE + max(per_row * 1.3, elements * 8), rows, type_name, elements=elements)
        length = max(per_row - 4, self.bound_length or 0)
        if self.is_dictionary and self.stated_distinct and self.dictionary_size:
            length = max(length, self.dictionary_size / self.stated_distinct)
        return Column(text_width(length), max(1, self._distinct(length + 4, rows)), type_name, table_rows=rows)

    def _distinct(self, value_bytes: float, rows: float) -> float:
        """Small dictionaries in every row group mean few values overall; anything else says nothing."""
        if not self.is_dictionary or not self.dictionary_size:
            return rows
        entries = self.stated_distinct or 1.5 * self.dictionary_size / value_bytes
        return min(rows, entries) if entries < 5000 else rows


def _between(type_name: str, low: float | None, high: float | None) -> float | None:
    """How many values of a discrete type lie in a range."""
    scale = re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)", type_name)
    if low is None or high is None or not (scale or type_name.endswith(("INT", "INTEGER", "DATE"))):
        return None
    return (high - low) * (10 ** int(scale[1]) if scale else 1) + 1


class ParquetFiles:
    """What has been read of a file set's footers. It is shared by all slices, and kept between queries."""

    def __init__(self, files: FileSet) -> None:
        self.set = files
        read = spread(files.files, _FOOTERS)
        summary = files.ask(_FOOTER_SUMMARY.format(path_list(read)), files=read)
        self.footers = {name.lower(): _Footer(*figures) for name, *figures in summary}
        seen = max((footer.rows for footer in self.footers.values()), default=0)
        self.rows = seen * files.size / max(1, sum(file.size for file in read))
        self._columns: dict[str, Column] = {}
        self._groups: dict[int, list[int]] = {}
        self._chunks: dict[str, list[Chunk]] = {}

    def footer(self, field: str) -> _Footer | None:
        return self.footers.get(self.set.names.get(field, "").lower())

    def column(self, field: str) -> Column:
        if field not in self._columns:
            footer, type_name = self.footer(field), self.set.types[field].name
            from_path = replace(of_type(type_name), distinct=len(self.set.files))
            unlisted = Column(8, self.rows) if field == "file_row_number" else from_path
            self._columns[field] = footer.column(type_name, self.rows) if footer else unlisted
        return self._columns[field]

    @cached_property
    def leaders(self) -> Sequence[int]:
        """The files from which DuckDB takes the set's columns: the first, or the first with each schema."""
        files = self.set
        if not files.flag("union_by_name"):
            return [0]
        if "encryption_config" in files.options:
            return range(len(files.files))
        paths = {path for (path,) in files.ask(_LEADERS.format(path_list(files.files)))}
        return [n for n, file in enumerate(files.files) if file.path in paths]

    @cached_property
    def can_slice(self) -> bool:
        hides_positions = {"file_index", "file_row_number"} & {name.lower() for name, _ in self.set.schema}
        return not hides_positions and len(set(self.set.files)) == len(self.set.files)

    def group_starts(self, file: int) -> list[int]:
        """The first row of each row group of a file, and then its number of rows."""
        if file not in self._groups:
            table = f"system.main.parquet_metadata({path_list([self.set.files[file]])})"
            query = f"SELECT row_group_num_rows FROM {table} WHERE column_id = 0 ORDER BY row_group_id ASC"
            counts = self.set.ask(query, files=[self.set.files[file]])
            self._groups[file] = [0, *itertools.accumulate(rows for (rows,) in counts)]
        return self._groups[file]

    def chunks(self, field: str) -> list[Chunk]:
        if field not in self._chunks:
            self._chunks[field] = self._read_chunks(field)
        return self._chunks[field]

    def _read_chunks(self, field: str) -> list[Chunk]:
        type_name = self.set.types[field].name
        is_integer = type_name.endswith(("INT", "INTEGER"))
        is_usable = is_integer or type_name in ("VARCHAR", "DATE", "TIMESTAMP")
        if not is_usable or not self.footer(field) or len(self.set.files) > _MOST_FILES_FOR_CHUNKS:
            return []
        bound = "try_cast({} AS HUGEINT)" if is_integer else f"try_cast({{}}[:64] AS {type_name})::VARCHAR"
        found = self.set.ask(
            f"SELECT {bound.format('stats_min_value')}, {bound.format('stats_max_value')}, row_group_num_rows "
            f"FROM system.main.parquet_metadata({path_list(self.set.files)}) "
            f"WHERE path_in_schema = {literal(self.set.names[field])} AND row_group_num_rows > 0 LIMIT 50000"
        )
        return [] if any(None in row for row in found) else [Chunk(*row) for row in found]


@dataclass(frozen=True)
class Parquet(Source):
    shared: ParquetFiles
    files: range
    #: Set only for a slice of a single file.
    within: range | None = None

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

    def column(self, name: str) -> Column:
        return self.shared.column(name)

    def select(self, fields: Mapping[str, str], needs: Needs) -> str:
        files = self.shared.set
        if needs.types_only:
            return stand_in(fields, files.types)
        needs.stamps.update(self.stamps)
        tests = []
        if self.within is not None:
            tests.append(f"file_row_number >= {self.within.start} AND file_row_number < {self.within.stop}")
        if len(self.files) == len(files.files):
            return aliased(files.call, len(files.schema), fields, *tests)
        # By name, since DuckDB numbers the files that are left once a filter on their paths has been applied.
        others = [n for n in self.shared.leaders if n not in self.files]
        listed = [files.files[n] for n in sorted([*others, *self.files])]
        needs.stamps.update(listed)
        path = files.names[files.filename_field] if files.filename_field else _PATH
        call = files.call_for(listed, {**files.options, "filename": literal(path)})
        values = {field: f"source.{identifier(files.names.get(field, field))}" for field in fields.values()}
        values["filename"] = f"source.{identifier(path)}"
        if "file_index" in values:
            position = f"list_position({literal_list(file.path for file in self.stamps)}, {values['filename']})"
            values["file_index"] = f"({position} + {self.files.start} - 1)::UBIGINT"
        tests += [f"{values['filename']} <> {literal(files.files[n].path)}" for n in others]
        items = select_list(f"{values[field]} AS {name}" for name, field in fields.items())
        return f"SELECT {items} FROM {call} AS source WHERE {' AND '.join(tests) or 'true'}"

    def divide(self, count: int) -> Sequence[Source]:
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
            slices += [Parquet(self.shared, range(file, file + 1), part) for part in parts]
        return slices

    def buffer_bytes(self, names: Sequence[str]) -> float:
        """DuckDB fetches a row group's chunks whole, and decodes a page of each; a page may be the whole chunk."""
        footers = [footer for name in names if (footer := self.shared.footer(name))]
        pages = sum(f.largest_compressed + min(f.largest_decoded, 128 << 20) for f in footers)
        return pages + max(super().buffer_bytes(names), min(self.rows, 2048) * sum(f.widest for f in footers))

    def chunks(self, name: str) -> Sequence[Chunk]:
        is_whole = self.within is None and len(self.files) == len(self.shared.set.files)
        return self.shared.chunks(name) if is_whole else []

    def unpacked(self, names: Sequence[str]) -> Sequence[Source]:
        files = self.shared.set
        if not names or not all(map(self.shared.footer, names)) or set(files.options) - {"hive_partitioning"}:
            return []
        within = self.within
        return [
            Unpacked(self.shared, file, range(self.shared.group_starts(file)[-1]) if within is None else within)
            for file in self.files
        ]


@dataclass(frozen=True)
class Unpacked(Source):
    """Rows of one file, read by pyarrow a few at a time."""

    shared: ParquetFiles
    file: int
    within: range
    is_cheap = False
    is_arrow = True

    @property
    def label(self) -> str:
        return f"{self.shared.set.label}, column by column"

    @property
    def rows(self) -> float:
        return len(self.within)

    def column(self, name: str) -> Column:
        return self.shared.column(name)

    def buffer_bytes(self, names: Sequence[str]) -> float:
        return 0

    def select(self, fields: Mapping[str, str], needs: Needs) -> str:
        files = self.shared.set
        if needs.types_only:
            return stand_in(fields, files.types)
        needs.stamps.add(files.files[self.file])
        names = tuple(dict.fromkeys(files.names[field] for field in fields.values()))
        table = needs.add(ParquetInput(files.files[self.file].path, self.within, names))
        items = (f"{files.types[f].cast(identifier(files.names[f]))} AS {name}" for name, f in fields.items())
        return f"SELECT {select_list(items)} FROM {table}"
