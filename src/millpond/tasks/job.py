"""A job, the session's state that it carries, and what it is given to run with."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from millpond.records import dataclass
from millpond.tasks.inputs import (
    Code,
    DatasetInput,
    FileStamp,
    FunctionInput,
    Input,
    RunsInput,
)
from millpond.tasks.outputs import (
    Bands,
    Draft,
    Output,
    ToSample,
    ToTask,
    ToValue,
)

Parameters = Mapping[str, Any] | Sequence[Any]


class Untyped(str):
    """A parameter from the command line: text, unless the query can only be bound with it as a number."""


@dataclass(frozen=True)
class SqlFunction:
    """A Python function that SQL can call. `parameters` is None where it takes any."""

    name: str
    code: Code
    parameters: tuple[str, ...] | None
    returns: str
    takes_arrays: bool
    takes_nulls: bool


@dataclass(frozen=True)
class Database:
    """An attached database. One with options that Millpond does not manage is attached by its own `statement`."""

    name: str
    path: str
    read_only: bool = False
    statement: str | None = None
    #: In a transaction, the file for which `path` stands in.
    original: str | None = None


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
    #: One URL of each scheme that the session's statements have read from.
    urls: tuple[str, ...] = ()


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
    #: Empty temporary tables for it, each with its columns as SQL.
    tables: Mapping[str, str] = field(default_factory=dict)
    stamps: tuple[FileStamp, ...] = ()
    #: DuckDB settings for this job alone.
    tuning: Mapping[str, str] = field(default_factory=dict)
    #: Rows in each batch that leaves DuckDB.
    output_rows: int = 32_768
    #: If set, Arrow inputs enter in batches no longer than this, for rows that grow large on their way.
    input_rows: int | None = None
    #: Fewer threads than granted, where each one's buffers are large.
    most_threads: int | None = None
    #: Once DuckDB has spilled this many bytes the attempt is given up, as if it had run out of memory.
    most_spill: int | None = None
    #: Whether it is given up as soon as it is on course to spill that much.
    watches_spill: bool = False
    #: Whether DuckDB should need no more than a quarter of the task's memory.
    holds_little: bool = False
    #: One thread and early spilling, for a piece that has already run out of memory.
    frugal: bool = False
    #: For a job that changes a database: a file made just before the commit, which stops a retry from repeating it.
    commit_marker: str | None = None
    #: Whether to time DuckDB's operators and sample Python's stacks.
    profiles: bool = False
    #: Whether its files must be on disk before it reports, as a journal is about to say that they are.
    syncs: bool = False
    #: Whether the planner wrote all of its SQL. Built-in functions then come before the user's macros of the same name.
    is_generated: bool = False
    #: If set, these run in place of the SQL, whose rows are too wide for DuckDB.
    bands: Bands | None = None
    draft: Draft | None = None

    @property
    def reads_dataset(self) -> bool:
        """pyarrow's datasets load pandas, and start threads."""
        return _has_dataset(self.inputs)

    @property
    def needs_python(self) -> bool:
        """Whether its executor must be one that can load NumPy and pandas."""
        reads = self.reads_dataset or any(isinstance(source, FunctionInput) for source in self.inputs.values())
        return reads or bool(self.environment.functions) or isinstance(self.output, ToSample | ToValue | ToTask)


def _has_dataset(inputs: Mapping[str, Input]) -> bool:
    return any(
        _has_dataset(source.inputs)
        if isinstance(source, FunctionInput | RunsInput)
        else isinstance(source, DatasetInput)
        for source in inputs.values()
    )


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
    #: How much of its shard is likely to stay in memory or the page cache, where compressing would not pay.
    plain_bytes: int = 0
    #: Whether its shard goes to a folder that outlives the worker, such as a job's.
    is_shard_kept: bool = False
    #: Opens the other workers' shards.
    token: str = field(default="", repr=False)
