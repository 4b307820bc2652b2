"""What a session tells its observers. Progress bars, statistics and the dashboard are built from these alone.

Times are those of `time.monotonic` in the client.
"""

from dataclasses import field
from typing import Literal, NamedTuple

from millpond.records import dataclass
from millpond.tasks import Cause, Measurements

#: The outputs of stages that only help to plan, and whose operators are not in the user's query.
FOR_PLANNER, FOR_SCHEMA = "the planner", "a sample of what a function returns"
#: The reason for a stage of one piece that is predicted to need no more than it gets.
FITS = "it fits in a task"


class Reads(NamedTuple):
    """Estimated bytes. Input is what comes from files and tables, and not from an earlier stage."""

    plan_input: float = 0
    piece_input: float = 0
    piece: float = 0


@dataclass(frozen=True)
class Stage:
    """The pieces that one cut of a plan was split into."""

    #: The engine gives any number that is unique. In events it is the one that users see: see `StageNumbers`.
    id: int
    label: str
    pieces: int
    predicted_bytes: int
    #: Each operator in it that had to run whole, with the reason.
    unsplit: tuple[tuple[str, str], ...] = ()
    #: Why it has these pieces, and where their rows go, in words.
    reason: str = ""
    output: str = ""
    #: The stage whose piece ran out of memory and was split into this one.
    retry_of: int | None = None
    #: Whether what it stores is a persisted frame, which stays until its query ends.
    persists: bool = False
    #: The action that it belongs to.
    action: int = 0
    #: The operator that is predicted to hold the most memory, if any holds state.
    holder: str = ""
    reads: Reads = field(default_factory=Reads)
    #: For one piece.
    predicted_seconds: float = 0


@dataclass(frozen=True)
class ActionBegan:
    """What a user counts as one query. To the scheduler, each run within it is a query of its own."""

    time: float
    action: int
    #: A statement, or the calls that made a frame; and the line of the user's program.
    text: str
    place: str = ""
    #: Whether it only binds a query, or samples a function.
    prepares: bool = False


@dataclass(frozen=True)
class ActionEnded:
    """It comes again if the message is reworded on its way to the user."""

    time: float
    action: int
    state: Literal["done", "failed", "stopped"]
    message: str = ""


@dataclass(frozen=True)
class ActionsJoined:
    """The later action uses what the earlier one has found out."""

    time: float
    earlier: int
    later: int


@dataclass(frozen=True)
class StageUpdated:
    """A stage began, its pieces were split further, or it was found to read one more stage."""

    time: float
    stage: Stage
    query: int
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class QueryFinished:
    """None of the query's tasks runs any more, and what it stored is gone."""

    time: float
    query: int


@dataclass(frozen=True)
class TaskStarted:
    """A task was sent to a worker, where it may still wait for an executor."""

    time: float
    stage: int
    task: int
    attempt: int
    worker: int


@dataclass(frozen=True)
class TaskEnded:
    """`cause` is None for success."""

    time: float
    stage: int
    task: int
    attempt: int
    worker: int
    cause: Cause | None
    message: str
    rows: int
    stored_bytes: int
    measured: Measurements
    #: Whether the task had succeeded before, and ran again because what it stored was lost.
    is_repeat: bool = False


@dataclass(frozen=True)
class MemorySampled:
    """One worker's memory, its share of the client's included. A worker that is gone has a limit of 0."""

    time: float
    worker: int
    limit: int
    used: int
    #: The highest use since the previous sample.
    peak: int
    #: Stored data held in memory, and on disk.
    managed: int
    managed_on_disk: int
    #: All scratch bytes on disk now, and all that the worker has put there so far.
    disk: int
    spilled: int
    #: The stage of each running task, and the memory of its executor.
    by_stage: tuple[tuple[int, int], ...] = ()

    @classmethod
    def gone(cls, time: float, worker: int, spilled: int = 0) -> "MemorySampled":
        return cls(time, worker, limit=0, used=0, peak=0, managed=0, managed_on_disk=0, disk=0, spilled=spilled)


Event = (
    ActionBegan | ActionEnded | ActionsJoined | StageUpdated | QueryFinished | TaskStarted | TaskEnded | MemorySampled
)
