"""What the footers of a set of Parquet files say about its columns and row groups."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from millpond.datatype import VARCHAR, DataType
from millpond.errors import QueryError
from millpond.plan.columns import HANDLE, Column, as_number, fixed_width, of_type, smaller_type, text_width
from millpond.plan.sources.base import Chunk
from millpond.plan.sources.files import FileSet, path_list, spread
from millpond.plan.sources.parquet.schemas import Alike, changed_value, is_declared, missing_column
from millpond.records import dataclass
from millpond.sqltext import literal

# Footers of at most this many files stand for all of them. Those of large files are long, so fewer of them do.
_MOST_FOOTERS, _FEWEST_FOOTERS, _DESCRIBED_BYTES = 24, 3, 256 << 20
# Beyond this many files, reading every footer to look for clustering costs more than it is likely to save.
_MOST_FILES_FOR_CHUNKS = 2000
#: Exact bounds take the footers of all files, which pays only for this many rows, in no more files than this.
FEWEST_ROWS_FOR_BOUNDS, _MOST_FILES_FOR_BOUNDS = 1_000_000, 256
# Bounds are compared as text, which misplaces years before 1 and after 9999.
_ORDERLY_TIME = re.compile(r"\d{4}-[-\d :.]+|-?infinity")

_FOOTER_SUMMARY = """
SELECT file_set, split_part(path_in_schema, ', ', 1),
       sum(row_group_num_rows) / len(list_distinct(list(path_in_schema))),
       sum(num_values) / len(list_distinct(list(path_in_schema))), sum(total_uncompressed_size),
       max(total_compressed_size), max(total_uncompressed_size),
       max(total_uncompressed_size / greatest(row_group_num_rows, 1)),
       arg_min(stats_min_value[:40], coalesce(try_cast(stats_min_value AS DOUBLE), 0)),
       arg_max(stats_max_value[:40], coalesce(try_cast(stats_max_value AS DOUBLE), 0)),
       min(stats_min_value)[:40], max(stats_max_value)[:40],
       avg(strlen(stats_min_value) + strlen(stats_max_value)) / 2,
       max(data_page_offset - dictionary_page_offset), max(stats_distinct_count),
       bool_and(encodings LIKE '%DICTIONARY%'),
       sum((num_values - coalesce(stats_null_count, 0))::DOUBLE * greatest(
           (strlen(stats_min_value) + strlen(stats_max_value)) / 2,
           (data_page_offset - dictionary_page_offset) / nullif(stats_distinct_count, 0)
       )) FILTER (type = 'BYTE_ARRAY' AND encodings LIKE '%DICTIONARY%'),
       count(*) > 2 AND max(try_cast(stats_min_value AS DOUBLE)) < min(try_cast(stats_max_value AS DOUBLE)),
       count(*) > 2 AND max(stats_min_value) < min(stats_max_value)
FROM ({}) GROUP BY 1, 2
"""
_FOOTERS_OF_SET = "SELECT {} AS file_set, * FROM system.main.parquet_metadata({})"

# Of the columns whose every row group states its least and greatest number, or has only NULLs.
_MAGNITUDES = """
SELECT system.main.lower(path_in_schema), max(greatest(-low, high)) FROM (
    SELECT path_in_schema, type, try_cast(stats_min_value AS DOUBLE) AS low, try_cast(stats_max_value AS DOUBLE) AS high
    FROM system.main.parquet_metadata({})
    WHERE stats_null_count IS DISTINCT FROM num_values AND num_values > 0
) GROUP BY 1 HAVING count(low + high) = count(*) AND bool_and(type IN ('INT32', 'INT64', 'FIXED_LEN_BYTE_ARRAY'))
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
    #: The bytes of all the strings that its dictionaries stand for.
    spelled_size: float | None
    #: Whether some value lies inside the bounds of every row group, taken as numbers and as text.
    numbers_overlap: bool | None
    texts_overlap: bool | None

    def column(self, data_type: DataType, rows: float) -> Column:
        per_row = self.size / max(1, self.rows)
        if width := fixed_width(data_type):
            is_time = data_type.kind.startswith(("DATE", "TIME"))
            low = as_number(self.least_text if is_time else self.least_number)
            high = as_number(self.greatest_text if is_time else self.greatest_number)
            distinct = min(self._distinct(width, rows), _between(data_type, low, high) or rows)
            return Column(width, max(1, distinct), data_type, low, high, table_rows=rows)
        if data_type.is_nested:
            elements = self.values / max(1, self.rows)
            spelled = (self.spelled_size or 0) / max(1, self.rows)
            return Column(HANDLE + max(per_row * 1.3, elements * 8 + spelled), rows, data_type, elements=elements)
        length = max(per_row - 4, self.bound_length or 0)
        if self.is_dictionary and self.stated_distinct and self.dictionary_size:
            length = max(length, self.dictionary_size / self.stated_distinct)
        return Column(text_width(length), max(1, self._distinct(length + 4, rows)), data_type, table_rows=rows)

    def _distinct(self, value_bytes: float, rows: float) -> float:
        """Small dictionaries in every row group mean few values overall; anything else says nothing."""
        if not self.is_dictionary or not self.dictionary_size:
            return rows
        entries = self.stated_distinct or 1.5 * self.dictionary_size / value_bytes
        return min(rows, entries) if entries < 5000 else rows


def _between(data_type: DataType, low: float | None, high: float | None) -> float | None:
    """How many values of a discrete type lie in a range."""
    if low is None or high is None or not (data_type.digits or data_type.kind == "DATE"):
        return None
    steps: int = 10**data_type.scale
    return (high - low) * steps + 1


class ParquetFiles:
    """What has been read of a file set's footers. It is shared by all slices, and kept between queries."""

    def __init__(self, files: FileSet, schemas: Callable[[], Sequence[Alike]]) -> None:
        self.set, self._schemas = files, functools.cache(schemas)
        count = _DESCRIBED_BYTES * len(files.files) // max(1, files.size)
        chosen = spread(files.files, min(_MOST_FOOTERS, max(_FEWEST_FOOTERS, count)))
        largest = max(files.files, key=lambda file: file.size)
        #: The files whose footers stand for all.
        self.described = [*chosen, *[largest] * (largest.size > 2 * max(file.size for file in chosen))]
        self.summary: dict[str, _Footer] | None = None
        self._refusals: dict[str, str | None] = {}
        self._columns: dict[str, Column] = {}
        self._groups: dict[int, list[int]] = {}
        self._chunks: dict[str, list[Chunk]] = {}

    @cached_property
    def _footers(self) -> dict[str, _Footer]:
        read_footers([self])
        return self.summary or {}

    @cached_property
    def rows(self) -> float:
        seen = max((footer.rows for footer in self._footers.values()), default=0)
        return seen * self.set.size / max(1, sum(file.size for file in self.described))

    def footer(self, field: str) -> _Footer | None:
        return self._footers.get(self.set.names.get(field, "").lower())

    def column(self, field: str) -> Column:
        if field not in self._columns:
            footer, data_type = self.footer(field), self.set.types[field]
            from_path = replace(of_type(data_type), distinct=len(self.set.files))
            unlisted = Column(8, self.rows) if field == "file_row_number" else from_path
            self._columns[field] = footer.column(data_type, self.rows) if footer else unlisted
        return self._columns[field]

    def narrow_type(self, field: str) -> DataType | None:
        """It trusts the footers, as DuckDB does. The cast to it is checked, so a false footer gives no false number."""
        files, guess = self.set, self.column(field)
        if self.rows < FEWEST_ROWS_FOR_BOUNDS or not smaller_type(guess.type, guess.magnitude):
            return None
        if (
            len(files.files) > _MOST_FILES_FOR_BOUNDS
            or field in files.path_fields
            or {"schema", "encryption_config"} & set(files.options)
        ):
            return None
        return smaller_type(guess.type, self._magnitudes.get(files.names[field].lower(), math.inf))

    @cached_property
    def _magnitudes(self) -> dict[str, float]:
        return dict(self.set.ask(_MAGNITUDES.format(path_list(self.set.files))))

    @cached_property
    def leaders(self) -> Sequence[int]:
        """The files from which DuckDB takes the set's columns: the first, or the first with each schema."""
        files = self.set
        if not files.flag("union_by_name"):
            return [0]
        if "encryption_config" in files.options:
            return range(len(files.files))
        return [group.numbers[0] for group in self._schemas()]

    def refusal(self, field: str) -> str | None:
        """Why this column cannot be read, if a file holds a value that its type would change."""
        if len(self.set.files) == 1 or is_declared(self.set):
            return None
        if field not in self._refusals:
            self._refusals[field] = changed_value(self.set, self._schemas(), field)
        return self._refusals[field]

    def check(self, fields: Collection[str]) -> None:
        """A missing column is named first, since that is why the types were not widened."""
        for refusal in filter(None, map(self.refusal, fields)):
            missing = (missing_column(self.set, self._schemas(), field) for field in fields)
            raise QueryError(next(filter(None, missing), refusal))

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
        data_type = self.set.types[field]
        is_time = data_type.kind in ("DATE", "TIMESTAMP")
        is_usable = data_type.is_integer or is_time or data_type == VARCHAR
        if not is_usable or not (footer := self.footer(field)) or len(self.set.files) > _MOST_FILES_FOR_CHUNKS:
            return []
        if footer.numbers_overlap if data_type.is_integer else footer.texts_overlap:
            return []
        bound = "try_cast({} AS HUGEINT)" if data_type.is_integer else f"try_cast({{}}[:64] AS {data_type})::VARCHAR"
        found = self.set.ask(
            f"SELECT {bound.format('stats_min_value')}, {bound.format('stats_max_value')}, row_group_num_rows "
            f"FROM system.main.parquet_metadata({path_list(self.set.files)}) "
            f"WHERE path_in_schema = {literal(self.set.names[field])} AND row_group_num_rows > 0 LIMIT 50000"
        )
        bounds = [bound for row in found for bound in row[:2]]
        if None in bounds or (is_time and not all(map(_ORDERLY_TIME.fullmatch, bounds))):
            return []
        return [Chunk(*row) for row in found]


def read_footers(sets: Iterable[ParquetFiles]) -> None:
    """Of those that have not been read, in one question, since binding it takes longer than most footers do."""
    if not (unread := [each for each in dict.fromkeys(sets) if each.summary is None]):
        return
    parts = (_FOOTERS_OF_SET.format(number, path_list(each.described)) for number, each in enumerate(unread))
    files = [file for each in unread for file in each.described]
    summaries: list[dict[str, _Footer]] = [{} for _ in unread]
    for number, name, *figures in unread[0].set.ask(_FOOTER_SUMMARY.format(" UNION ALL ".join(parts)), files=files):
        summaries[number][name.lower()] = _Footer(*figures)
    for each, summary in zip(unread, summaries, strict=True):
        each.summary = summary
