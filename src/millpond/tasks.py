"""What a task is and how it can end: the plain values that pass between client, worker and executor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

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
    kind: Literal["batches", "groups", "rows", "lists of rows", "filter"]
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
class SqlFunction:
    """A Python function that SQL can call. `parameters` is None where it takes any."""

    name: str
    code: Code
    parameters: tuple[str, ...] | None
    returns: str
    takes_arrays: bool
    takes_nulls: bool


Input = ShardInput | IpcInput | ParquetInput | TextInput | FunctionInput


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
    functions: tuple[SqlFunction, ...] = ()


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


@dataclass(frozen=True)
class ToTask:
    """Call a function with a `TaskPlace` and a reader of each query, and reply with the rows that it returns.

    The last of those holds only the number of rows that it wrote.
    """

    code: Code
    #: It writes into a new folder under this one.
    folder: str
    queries: tuple[Stream, ...] = ()


@dataclass(frozen=True)
class TaskPlace:
    """Where, and with what, an attempt runs."""

    #: The task's number, the epoch and the count of earlier attempts, with dots between them.
    name: str
    folder: str
    scratch: str
    threads: int
    memory: int


Output = ToTask | ToRows | ToTypes | ToConstant | ToShard | ToArrow | ToFiles | ToRecordStarts | ToSample | ToValue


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
    #: Whether to time DuckDB's operators and sample Python's stacks.
    profiles: bool = False
    #: Whether its files must be on disk before it reports, as a journal is about to say that they are.
    syncs: bool = False

    @property
    def needs_python(self) -> bool:
        """Whether its executor must be one that can load NumPy and pandas."""
        reads = any(isinstance(source, FunctionInput) for source in self.inputs.values())
        return reads or bool(self.environment.functions) or isinstance(self.output, ToSample | ToValue | ToTask)


@dataclass(frozen=True)
class Limits:
    """What the user allows each task of a node."""

    cpus: int = 1
    gpus: float = 0
    #: Bytes beside the interpreter and Millpond's own libraries. By default, the CPUs' share of a worker.
    memory: int | None = None
    #: Whether it may also use what is idle.
    boosts: bool = False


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
    #: The user's limits: the cores to run on, and the most bytes that the task may add to its process.
    cores: tuple[int, ...] = ()
    most_bytes: int | None = None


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
    #: The attempt's name, which its shard or folder has too.
    name: str = ""
    #: Which of a stage's plans it is a piece of.
    part: int = 0
    is_cut_short: bool = False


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
    #: The pickled exception of a user's function.
    exception: bytes | None = None
    #: For lack of memory in a function: the rows that it took before it had leaked too much, or 0 if one was too much.
    rows_done: int | None = None


@dataclass(frozen=True)
class Profile:
    #: DuckDB's operators, each with its seconds and the rows that it gave.
    operators: tuple[tuple[str, float, int], ...] = ()
    #: Stacks of users' Python, outermost frame first, each with the seconds for which it was seen.
    stacks: tuple[tuple[tuple[str, ...], float], ...] = ()


@dataclass(frozen=True)
class Measurements:
    """What one attempt cost."""

    #: The number of its executor on the worker, and its place among those that live at one time.
    executor: int = 0
    lane: int = 0
    #: Its time in the executor, and how much of that went to fetching stored data.
    seconds: float = 0
    transfer_seconds: float = 0
    transfer_bytes: int = 0
    peak_bytes: int = 0
    #: What DuckDB wrote to disk for lack of memory.
    spilled_bytes: int = 0
    was_killed: bool = False
    #: The Python functions that it called, and what they left behind in memory.
    functions: tuple[str, ...] = ()
    leaked_bytes: int = 0
    profile: Profile = Profile()


@dataclass(frozen=True)
class Reply:
    """An executor's answer to a job."""

    outcome: Result | Failure
    measured: Measurements
    #: False after a failure that may have left the heap or the database in a bad state.
    is_sound: bool
    #: What it holds with good reason while idle: its interpreter, and what users' classes have loaded.
    resting_bytes: int


class TaskError(Exception):
    """Carries a failure that is already classified."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
