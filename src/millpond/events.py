"""What the scheduler tells its observers. Progress bars and statistics are built from these alone."""

from dataclasses import dataclass

from millpond.tasks import Cause


@dataclass(frozen=True)
class Stage:
    """The pieces that one cut of a plan was split into."""

    id: int
    label: str
    pieces: int
    predicted_bytes: int
    #: Each operator in it that had to run whole, with the reason.
    unsplit: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class StageUpdated:
    """A stage began, or its pieces were split further."""

    time: float
    stage: Stage


@dataclass(frozen=True)
class TaskStarted:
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
    cause: Cause | None
    rows: int
    stored_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class MemorySampled:
    """One worker's memory, its share of the client's included."""

    time: float
    worker: int
    used: int
    #: The highest use since the previous sample.
    peak: int
    #: Stored data held in memory.
    managed: int
    #: Scratch bytes on disk now, and all that the worker has put there so far.
    disk: int
    spilled: int


Event = StageUpdated | TaskStarted | TaskEnded | MemorySampled
