"""How an attempt can end."""

from enum import Enum
from typing import Any

from millpond.records import dataclass

Row = tuple[Any, ...]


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
    function: str = ""
    #: For a lost shard: its holder could not be reached, so the others that it holds are lost too.
    is_unreachable: bool = False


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
    #: What Python functions left behind in memory, and those that may have.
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
    #: Whether it has kept the session's databases attached, which locks any other executor out of writing to them.
    holds_databases: bool


class TaskError(Exception):
    """Carries a failure that is already classified."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
