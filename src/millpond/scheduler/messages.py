"""What the scheduler is told, and the instructions that it returns."""

from collections.abc import Mapping

from millpond.events import Event, Stage
from millpond.records import dataclass
from millpond.tasks import Failure, Limits, Result
from millpond.worker.messages import Inventory, Order, Report


@dataclass(frozen=True)
class TaskRequest:
    """A job with what scheduling needs to know of it. The shard that it stores has the task's own number."""

    id: int
    query: int
    #: None for the planner's own questions, which go first and are left out of the events.
    stage: Stage | None
    payload: bytes
    cpus: int
    memory: int
    #: The shards it reads. True marks one read by row position, which a recomputed copy would not match.
    reads: Mapping[int, bool]
    stores: bool = False
    #: Whether running it again is sure to store the same rows.
    repeatable: bool = True
    #: Other scratch files that it writes.
    files: tuple[str, ...] = ()
    runs_python: bool = False
    limits: Limits | None = None
    #: One in the background leaves a little of its worker free, where a light one can run without waiting for a CPU.
    is_background: bool = False
    is_light: bool = False
    #: The tasks that its stage has yet to start, with this one.
    remaining: int = 1
    #: A folder for its shard that outlasts every worker, and whether the shard is to stay there for good.
    folder: str | None = None
    is_durable: bool = False
    epoch: int = 0
    #: The one worker that may run it.
    worker: int | None = None
    #: Clients share the workers fairly. The numbers of tasks, queries, stages and surveys are unique across them.
    client: int = 0
    #: The client's thread that asks for it. What that thread asks for next is likely to be the same query's next step.
    thread: int = 0
    #: Added to the attempt's number in its name, so that a task given to a new scheduler never reuses a name.
    first_attempt: int = 0
    #: Whether it fails, rather than run again, when its executor or worker dies.
    runs_once: bool = False
    #: Whether two attempts may run at once, of which the first to succeed counts.
    may_duplicate: bool = False


@dataclass(frozen=True)
class Submit:
    task: TaskRequest
    #: Where its shard is, if an earlier run of the job has stored it. It then runs only if that proves damaged.
    path: str | None = None


@dataclass(frozen=True)
class Release:
    """No further task will be submitted that reads this shard."""

    shard: int


@dataclass(frozen=True)
class EndQuery:
    query: int


@dataclass(frozen=True)
class WorkerJoined:
    worker: int
    cpus: int
    memory: int
    gpus: tuple[str, ...] = ()
    #: The workers of one machine share a disk budget. None stands for the scheduler's own.
    machine: str = ""
    disk_budget: int | None = None


@dataclass(frozen=True)
class WorkerLeft:
    worker: int
    reason: str


@dataclass(frozen=True)
class WorkerSaid:
    worker: int
    report: Report


@dataclass(frozen=True)
class Survey:
    """Ask each worker what it holds."""

    id: int


@dataclass(frozen=True)
class ClientLeft:
    """End its queries and free its data, durable shards excepted."""

    client: int


@dataclass(frozen=True)
class Drain:
    """Give the worker no new tasks, and move its shards to the others. The answer is `Drained`."""

    worker: int
    #: How long until its node is ended, ready or not.
    seconds: float | None = None


@dataclass(frozen=True)
class Tick:
    """Time has passed. Without about two of these a second, nothing is duplicated and nobody is given up on."""


@dataclass(frozen=True)
class Alarm:
    """The time that `Scheduler.alarm` named has come."""


Message = (
    Submit | Release | EndQuery | Survey | ClientLeft | WorkerJoined | WorkerLeft | WorkerSaid | Drain | Tick | Alarm
)


@dataclass(frozen=True)
class Send:
    worker: int
    order: Order


@dataclass(frozen=True)
class Resolve:
    """Tell whoever submitted the task how it ended. Each task is resolved exactly once."""

    task: int
    outcome: Result | Failure


@dataclass(frozen=True)
class QueryEnded:
    """None of the query's tasks is running any more."""

    query: int


@dataclass(frozen=True)
class Lost:
    """A task has needed this shard, which is gone and cannot be made again."""

    shard: int


@dataclass(frozen=True)
class Surveyed:
    id: int
    workers: Mapping[int, Inventory]


@dataclass(frozen=True)
class Drained:
    """The worker runs nothing, holds nothing and is read by nobody. End it, and say `WorkerLeft`."""

    worker: int


Instruction = Send | Resolve | QueryEnded | Lost | Surveyed | Drained | Event
