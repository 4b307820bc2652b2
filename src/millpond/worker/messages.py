"""What a worker is told and what it answers. Every message about a task names the attempt."""

from collections.abc import Mapping
from dataclasses import field

from millpond.config import Config
from millpond.records import dataclass
from millpond.tasks import Failure, Measurements, Result

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


@dataclass(frozen=True)
class Start:
    config: Config
    session_folder: str
    #: The worker's own folder, inside the session's.
    folder: str
    #: Its place among the workers of this machine.
    slot: int = 0


@dataclass(frozen=True)
class Run:
    task: int
    attempt: int
    #: Of whatever the attempt writes.
    name: str
    #: The pickled job; the worker passes it on unopened.
    payload: bytes
    cpus: int
    #: The task's share of the worker's capacity, and how much of it the task is predicted to use.
    memory: int
    need: int
    stores: bool
    locations: Mapping[int, str]
    #: Those of the session's database, if it writes to any database. They count against the disk budget.
    files: tuple[str, ...] = ()
    #: Where its shard goes, if not into the worker's own store.
    folder: str | None = None
    runs_python: bool = False
    #: Under limits of the user's: the GPUs that it may see, and the most memory that it may take.
    devices: tuple[str, ...] | None = None
    most_bytes: int | None = None
    #: Whether its ceiling bounds only the memory that it touches, and not all that it maps.
    has_soft_ceiling: bool = False

    @property
    def python(self) -> tuple[tuple[str, str], ...] | None:
        """The variables that its executor must have been started with; None if any executor will do."""
        if not self.runs_python or self.devices is None:
            return () if self.runs_python else None
        threads = ((name, str(self.cpus)) for name in _THREAD_VARIABLES)
        return ("CUDA_VISIBLE_DEVICES", ",".join(self.devices)), *threads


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
class Fetch:
    """Copy another worker's shard into this one's store."""

    source: str


@dataclass(frozen=True)
class Fetched:
    source: str
    #: Where the copy is; None if it could not be made.
    path: str | None


@dataclass(frozen=True)
class Ended:
    task: int
    attempt: int
    outcome: Result | Failure
    #: Where its shard is, if it stored one.
    path: str | None = None
    measured: Measurements = field(default_factory=Measurements)
    #: Whether it may have failed only because the hard ceiling refused memory that it would never have touched.
    was_refused: bool = False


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
class Inventory:
    """The answer to `Describe`."""

    survey: int
    limit: int
    used: int
    #: Each shard's name and size, and whether it is in memory.
    shards: tuple[tuple[str, int, bool], ...]


@dataclass(frozen=True)
class Keep:
    """Take a file that has been put into the worker's folder for one of its shards."""

    path: str


@dataclass(frozen=True)
class MemoryTaken:
    """Other programs have taken this much of the worker's limit."""

    size: int


Order = Run | Stop | Drop | Describe | Fetch | Keep | MemoryTaken
Report = Ended | Usage | Inventory | Fetched
