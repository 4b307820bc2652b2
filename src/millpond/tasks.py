"""What a task is and how it can end: the plain values that pass between client, worker and executor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

Parameters = Mapping[str, Any] | Sequence[Any]
Row = tuple[Any, ...]


class Untyped(str):
    """A parameter from the command line: text, unless the query can only be bound with it as a number."""


@dataclass(frozen=True)
class FileStamp:
    """A file as it was when the query was planned."""

    path: str
    size: int
    modified: int


@dataclass(frozen=True)
class Segment:
    """Rows `start` to `stop` of some buckets of a shard, which is what one task stored."""

    shard: int
    buckets: range
    start: int
    stop: int


@dataclass(frozen=True)
class ShardInput:
    """Stored rows. `position`, if set, names a further column that gives each row a unique, stable number."""

    segments: tuple[Segment, ...]
    columns: tuple[str, ...]
    position: str | None


@dataclass(frozen=True)
class IpcInput:
    """Arrow IPC files, or share `part` out of `parts` of their rows."""

    paths: tuple[str, ...]
    part: int = 0
    parts: int = 1


@dataclass(frozen=True)
class ParquetInput:
    """Columns of a Parquet file that DuckDB cannot read within the limit, a few rows at a time."""

    path: str
    rows: range
    columns: tuple[str, ...]


@dataclass(frozen=True)
class TextInput:
    """Whole records of a text file. The SQL finds the path of a copy in the variable named like the input."""

    path: str
    start: int
    stop: int


Input = ShardInput | IpcInput | ParquetInput | TextInput


@dataclass(frozen=True)
class Database:
    """An attached database. One with options that Millpond does not manage is attached by its own `statement`."""

    name: str
    path: str
    read_only: bool = False
    statement: str | None = None


@dataclass(frozen=True)
class Environment:
    """The session's state, frozen. Executors keep none of their own, so that any can be killed."""

    folder: str
    settings: tuple[str, ...] = ()
    databases: tuple[Database, ...] = ()
    search_path: str = ""
    writes: bool = False
    #: If set, the databases may stay attached for later jobs with the same number; it changes with every write.
    version: int | None = None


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
    """Write an Arrow IPC stream into a new folder under `folder`."""

    folder: str


@dataclass(frozen=True)
class ToFiles:
    """The SQL is a COPY statement up to its `TO`. It writes `name` in a new folder under `folder`."""

    folder: str
    name: str
    options: str


@dataclass(frozen=True)
class ToRecordStarts:
    """Find where a record starts at or after each offset of a text file; no SQL runs."""

    path: str
    offsets: tuple[int, ...]
    delimiter: str
    quote: str
    escape: str


Output = ToRows | ToTypes | ToConstant | ToShard | ToArrow | ToFiles | ToRecordStarts


@dataclass(frozen=True)
class Job:
    """Everything an executor needs, and a piece's whole identity: running it again is the retry."""

    sql: str
    output: Output
    environment: Environment
    parameters: Parameters | None = None
    inputs: Mapping[str, Input] = field(default_factory=dict)
    #: Temporary views for this job alone.
    views: Mapping[str, str] = field(default_factory=dict)
    stamps: tuple[FileStamp, ...] = ()
    #: DuckDB settings for this job alone.
    tuning: Mapping[str, str] = field(default_factory=dict)
    #: Rows in each batch that leaves DuckDB.
    output_rows: int = 32_768
    #: If set, Arrow inputs enter in batches no longer than this, for rows that grow large on their way.
    input_rows: int | None = None
    #: Fewer threads than granted, where each one's buffers are large.
    most_threads: int | None = None
    #: One thread and early spilling, for a piece that has already run out of memory.
    frugal: bool = False
    #: For a job that changes a database: a file made just before the commit, which stops a retry from repeating it.
    commit_marker: str | None = None


@dataclass(frozen=True)
class Grant:
    """What a worker gives one attempt."""

    threads: int
    #: Bytes that DuckDB and the Arrow buffers may plan with.
    memory: int
    #: Anonymous bytes of the whole process past which an allocation fails.
    ceiling: int
    disk: int
    #: A private folder, emptied after the attempt.
    folder: str
    #: Where the attempt's shard goes; up to `shard_room` bytes of it may go to `shard_memory` instead.
    shard_path: str
    shard_memory: str | None
    shard_room: int
    locations: Mapping[int, str]


@dataclass(frozen=True)
class Result:
    rows: tuple[Row, ...] = ()
    row_count: int = 0
    #: The folder that holds written files.
    folder: str | None = None
    #: Of a shard: rows in each bucket, decoded bytes in each column, and its size.
    bucket_rows: tuple[int, ...] = ()
    column_bytes: tuple[int, ...] = ()
    stored_bytes: int = 0


class Cause(Enum):
    """Why an attempt failed. Each failure is classified once, where it arises."""

    QUERY = "query"
    MEMORY = "memory"
    DISK = "disk"
    #: The executor or its worker died for no known reason.
    CRASH = "crash"
    #: A shard that the task reads is gone or damaged.
    LOST = "lost"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    shard: int | None = None


class TaskError(Exception):
    """Carries a failure that is already classified."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
