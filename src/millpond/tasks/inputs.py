"""What a job reads."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from millpond.records import dataclass


class FileStamp(NamedTuple):
    """A file as it was when the query was planned. A tuple, since a query may hash and pickle 100,000 of them."""

    path: str
    size: int
    #: The time in nanoseconds; for a URL, a hash of its ETag or time.
    modified: int


@dataclass(frozen=True)
class Segment:
    """Rows `start` to `stop` of some buckets of a shard, which is what one task stored."""

    shard: int
    #: The shard's place among those of its stage, from which its rows' positions are made.
    ordinal: int
    buckets: range
    start: int
    stop: int


@dataclass(frozen=True)
class ShardInput:
    """Stored rows. `position`, if set, names a further column that gives each row a unique, stable number."""

    segments: tuple[Segment, ...]
    #: Each column's index in the shards, and its name here.
    columns: tuple[tuple[int, str], ...]
    position: str | None

    def within(self, rows: range) -> "ShardInput":
        """Some of its rows, which must be at least one."""
        segments, before = [], 0
        for segment in self.segments:
            if part := range(segment.start, segment.stop)[max(0, rows.start - before) : max(0, rows.stop - before)]:
                segments.append(replace(segment, start=part.start, stop=part.stop))
            before += segment.stop - segment.start
        return replace(self, segments=tuple(segments))


@dataclass(frozen=True)
class BandsInput:
    """Stored rows side by side. Each band has other columns of the same rows."""

    bands: tuple[ShardInput, ...]


@dataclass(frozen=True)
class IpcInput:
    """Arrow IPC files, or share `part` out of `parts` of their rows."""

    paths: tuple[str, ...]
    part: int = 0
    parts: int = 1
    #: The file that gives them their columns, if it is not their own first.
    first: str | None = None
    #: A file of each other schema in the whole set, for which the types of those columns are widened.
    odd: tuple[str, ...] = ()

    def __repr__(self) -> str:
        """Part of a task's key. It leaves out an empty `odd`, as the keys in older journals do."""
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name != "odd" or value)
        return f"IpcInput({', '.join(shown)})"


@dataclass(frozen=True)
class DatasetInput:
    """Fragments of a dataset of pyarrow's; or, of a single one, share `part` out of `parts` of its row groups."""

    #: A file in which the dataset is pickled, and the bytes of it that have these fragments.
    path: str
    fragments: range
    part: int
    parts: int
    #: By their places in the schema.
    columns: tuple[int, ...]
    #: A column, an operator and the text of a constant. A row that fails one may be left out.
    comparisons: tuple[tuple[int, str, str], ...]


@dataclass(frozen=True)
class RepackedInput:
    """Rows of a Parquet file that DuckDB cannot read within the limit, copied into small row groups.

    The variable named like the input has three lists, with an item for each file of the copy: `patterns` to read them
    by, their `paths`, and as `firsts` the number that each one's first row has in the original. Of each file, the rows
    from `start` to `stop` count.
    """

    path: str
    rows: range
    #: None for all.
    columns: tuple[str, ...] | None
    #: About how large a row group of the copy is when decoded.
    group_bytes: int


@dataclass(frozen=True)
class TextInput:
    """Whole records of a text file. The SQL finds the path of a copy in the variable named like the input."""

    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class JsonShellInput:
    """A JSON file with `[]` in place of these bytes. The SQL finds a copy as it does that of a `TextInput`."""

    path: str
    array: range


@dataclass(frozen=True)
class CsvColumnsInput:
    """Some columns of CSV files that have `width`. The SQL finds a copy of them as it does that of a `TextInput`.

    It has no header, and each of its records starts with the number of the file that it is from.
    """

    paths: tuple[str, ...]
    delimiter: str
    skip: int
    has_header: bool
    width: int
    runs: tuple[range, ...]


@dataclass(frozen=True)
class Code:
    """A user's function or class, pickled into a file."""

    name: str
    path: str
    #: In a job, equal for the same code and captured values in any run of the program.
    digest: str
    #: That of the pickle, which tells apart whatever the first may overlook.
    content: str


@dataclass(frozen=True)
class FunctionCall:
    code: Code
    #: What the function is given, and what it returns.
    kind: Literal["batches", "groups", "runs of groups", "rows", "lists of rows", "filter"]
    batch_format: str = "arrow"
    batch_rows: int | None = None
    #: The name and DuckDB type of each column that it returns; empty until that is known.
    schema: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class FunctionInput:
    """What a function returns for the rows of a query. For groups, the query's last column tells them apart."""

    sql: str
    inputs: Mapping[str, "Input"]
    call: FunctionCall
    #: Rows in each batch that leaves the query.
    batch_rows: int


@dataclass(frozen=True)
class RunsInput:
    """One row for each run of a sorted query's rows that agree in its first `keys` columns; the rest become lists."""

    sql: str
    inputs: Mapping[str, "Input"]
    keys: int
    batch_rows: int


Input = (
    ShardInput
    | BandsInput
    | IpcInput
    | DatasetInput
    | RepackedInput
    | TextInput
    | JsonShellInput
    | CsvColumnsInput
    | FunctionInput
    | RunsInput
)
