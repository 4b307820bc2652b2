"""What a worker is told and what it answers. Every message about a task names the attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from millpond.config import Config
from millpond.tasks import Failure, Measurements, Result


@dataclass(frozen=True)
class Start:
    config: Config
    session_folder: str
    #: The worker's own folder, inside the session's.
    folder: str


@dataclass(frozen=True)
class Run:
    task: int
    attempt: int
    #: The pickled job; the worker passes it on unopened.
    payload: bytes
    cpus: int
    #: The task's share of the worker's capacity, and how much of it the task is predicted to use.
    memory: int
    need: int
    stores: bool
    locations: Mapping[int, str]
    #: Other scratch files that it writes, which count against the disk budget.
    files: tuple[str, ...] = ()
    #: If it runs users' Python, the variables that its executor must have been started with.
    python: tuple[tuple[str, str], ...] | None = None


@dataclass(frozen=True)
class Stop:
    task: int
    attempt: int


@dataclass(frozen=True)
class Drop:
    path: str


@dataclass(frozen=True)
class Describe:
    survey: int


@dataclass(frozen=True)
class Ended:
    task: int
    attempt: int
    outcome: Result | Failure
    #: Where its shard is, if it stored one.
    path: str | None = None
    measured: Measurements = field(default_factory=Measurements)


@dataclass(frozen=True)
class Usage:
    """The fields are those of `events.MemorySampled`."""

    limit: int
    used: int
    peak: int
    managed: int
    managed_on_disk: int
    disk: int
    spilled: int
    by_task: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Holdings:
    """The answer to `Describe`."""

    survey: int
    limit: int
    used: int
    #: Each shard's name and size, and whether it is in memory.
    shards: tuple[tuple[str, int, bool], ...]


Order = Run | Stop | Drop | Describe
Report = Ended | Usage | Holdings
