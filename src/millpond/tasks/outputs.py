"""Where a job's rows go."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from millpond.records import dataclass
from millpond.tasks.inputs import Code, FunctionCall, Input, ShardInput
from millpond.tasks.outcomes import Result
from millpond.tasks.questions import Question

#: Of the memory of a task that holds little else, what a shuffle may gather before it sorts the rows into buckets.
SHUFFLE_SHARE = 1 / 8


@dataclass(frozen=True)
class ToRows:
    """Return a few rows in the reply."""


@dataclass(frozen=True)
class ToTypes:
    """Bind the query and return each column's name and type; nothing runs."""


@dataclass(frozen=True)
class ToConstant:
    """The SQL is an expression. Evaluate it, and return a query that selects its value as a constant."""


@dataclass(frozen=True)
class ToShard:
    """Store the rows. With more than one bucket, the last column says where each row goes."""

    buckets: int
    narrow_decimals: bool


@dataclass(frozen=True)
class ToArrow:
    """Write an Arrow IPC stream into a new folder under `folder`, stopping once it is longer than `most_bytes`."""

    folder: str
    most_bytes: int | None = None
    #: A URL under which a copy of the new folder is put.
    copy: str = ""
    #: Whether to write Arrow's file format, which has an index at its end.
    is_file: bool = False


@dataclass(frozen=True)
class ToFiles:
    """The SQL is a COPY statement up to its `TO`. It writes `name` in a new folder under `folder`, or that URL."""

    folder: str
    name: str
    options: str
    copy: str = ""


@dataclass(frozen=True)
class ToCappedFiles(ToFiles):
    #: Partitions of no rows are no files. This statement and these options then write one, which has the columns.
    when_empty: tuple[str, str] | None = None


@dataclass(frozen=True)
class Uploaded(Result):
    """A result whose `folder` is a URL."""

    #: Each file's path from there, with the size and time that it had on its writer's disk.
    files: Mapping[str, tuple[int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class ToSample:
    """Call a function on the query's first rows, and reply with one row: the `Sample` of what it returns."""

    call: FunctionCall


@dataclass(frozen=True)
class SampledColumn:
    name: str
    type: str
    #: Whether it may have the type of the input column of its name, and whether only NULLs were seen in some part.
    is_kept: bool
    is_open: bool
    width: float


@dataclass(frozen=True)
class Sample:
    columns: tuple[SampledColumn, ...]
    rows_in: int
    rows_out: int


@dataclass(frozen=True)
class ToValue:
    """Call a function with no rows, and return its pickled result; no SQL runs."""

    code: Code
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class Stream:
    sql: str
    inputs: Mapping[str, Input]
    batch_rows: int

    def within(self, rows: range) -> "Stream":
        """For one that reads only stored rows: the same query over some of them."""
        stored = {name: each.within(rows) for name, each in self.inputs.items() if isinstance(each, ShardInput)}
        return Stream(self.sql, stored, self.batch_rows)


@dataclass(frozen=True)
class Draft:
    """A table that is filled before a job's SQL runs, with one batch of stored rows in each step."""

    name: str
    #: The statement that makes it, up to its query.
    create: str
    query: Stream
    rows: int


@dataclass(frozen=True)
class Bands:
    """A job's rows as one query for each band of their columns. Each reads the same number of stored rows."""

    queries: tuple[Stream, ...]
    rows: int
    #: Those of a row group, or of a batch.
    group_rows: int
    format: str = "arrow"
    #: For the COPY of one band.
    options: str = ""
    #: For joining text.
    delimiter: str = ","
    compression: str | None = None


@dataclass(frozen=True)
class ToTask:
    """Call a function with a `TaskPlace` and a reader of each query, and reply with the rows that it returns.

    The last of those holds only the number of rows that it wrote.
    """

    code: Code
    #: It writes into a new folder under this one.
    folder: str
    queries: tuple[Stream, ...] = ()
    copy: str = ""


@dataclass(frozen=True)
class TaskPlace:
    """Where, and with what, an attempt runs."""

    #: The task's number, the epoch and the count of earlier attempts, with dots between them.
    name: str
    folder: str
    scratch: str
    threads: int
    memory: int


Output = ToTask | ToRows | ToTypes | ToConstant | ToShard | ToArrow | ToFiles | ToSample | ToValue | Question
