"""What the scheduler remembers. The other modules hold the rules by which it changes."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import field
from enum import Enum, auto

from millpond.events import Stage
from millpond.records import dataclass
from millpond.scheduler.messages import Instruction, Send, TaskRequest
from millpond.tasks import Failure
from millpond.worker.messages import Order

_TIMED_TASKS = 32

#: A client's number, and that of one of its threads.
ClientThread = tuple[int, int]


@dataclass(slots=True)
class Outbox:
    """The time of the message in hand, and the instructions that answer it."""

    now: float = 0.0
    instructions: list[Instruction] = field(default_factory=list)

    def add(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)

    def send(self, worker: WorkerRecord, order: Order) -> None:
        self.instructions.append(Send(worker.id, order))


@dataclass(frozen=True)
class Reservation:
    cpus: int
    memory: int
    #: Each device, with the share of it.
    gpus: tuple[tuple[str, float], ...] = ()


@dataclass(slots=True, eq=False)
class Machine:
    name: str
    disk_budget: int
    disk_bytes: int = 0
    workers: dict[int, WorkerRecord] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class WorkerRecord:
    id: int
    cpus: int
    memory: int
    gpus: tuple[str, ...]
    machine: Machine
    free_cpus: int
    free_memory: int
    #: When it last reported, or was given a task while idle.
    heard: float
    idle_since: float
    #: By task and number, abandoned ones included.
    running: dict[tuple[int, int], Attempt] = field(default_factory=dict)
    #: The shards in its own store, and the locations in use that point there.
    shards: dict[TaskRecord, None] = field(default_factory=dict)
    held_bytes: int = 0
    read_through: dict[Locations, None] = field(default_factory=dict)
    disk_bytes: int = 0
    spilled_bytes: int = 0
    is_silent: bool = False
    #: Whether it has lately lost a race, or could not be reached.
    is_suspect: bool = False
    is_draining: bool = False
    is_drained: bool = False
    #: A task that few workers can take, for which this one keeps its room.
    claimant: TaskRecord | None = None
    #: The threads whose tasks it does not take while it waits for another's next step.
    closed_to: frozenset[ClientThread] = frozenset()


@dataclass(slots=True, eq=False)
class StageRecord:
    """The tasks of one stage, or all the planner's questions in one query."""

    query: QueryRecord
    latest: TaskRequest
    stage: Stage | None = None
    inputs: frozenset[int] = frozenset()
    unfinished: int = 0
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_TIMED_TASKS))

    @property
    def typical_seconds(self) -> float | None:
        return sorted(self.seconds)[(len(self.seconds) - 1) // 2] if self.seconds else None


@dataclass(slots=True, eq=False)
class QueryRecord:
    id: int
    client: int
    #: The one that asked for its latest task.
    thread: ClientThread
    records: dict[int, TaskRecord] = field(default_factory=dict)
    stages: dict[int | None, StageRecord] = field(default_factory=dict)
    unfinished: int = 0
    is_ending: bool = False
    #: What decides its turn: the CPUs of its attempts, until when it steps back, and the number of its latest turn.
    cpus: int = 0
    due: float = 0.0
    served: int = 0
    #: How users' code first failed at a hard ceiling that it had not filled. From then on its ceilings are soft.
    refusal: Failure | None = None


class Phase(Enum):
    WAITING = auto()
    RUNNING = auto()
    OVER = auto()


@dataclass(slots=True, eq=False)
class TaskRecord:
    """A task, and the shard that it stores."""

    task: TaskRequest
    stage: StageRecord
    repeatable: bool
    inputs: ReadSet | None
    phase: Phase = Phase.OVER
    #: How many attempts were made, and those that run and still count.
    attempt: int = 0
    attempts: tuple[Attempt, ...] = ()
    mishaps: int = 0
    was_duplicated: bool = False
    is_resolved: bool = False
    is_released: bool = False
    #: While it waits: its place in line, and when it stops holding out for a better worker.
    entry: QueueEntry | None = None
    deadline: float | None = None
    #: While its shard exists: where, with whom unless in a shared folder, and that copy's number among all copies.
    path: str | None = None
    holder: WorkerRecord | None = None
    copy: int = 0
    size: int = 0
    #: How many sets of inputs name it, and those among them that an unfinished task reads.
    named_by: int = 0
    readers: dict[ReadSet, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class QueueEntry:
    """It is void once its record has another."""

    record: TaskRecord
    rank: int
    #: What it was last set aside for, and whether it still is.
    reason: Hashable = None
    is_aside: bool = False

    def __lt__(self, other: QueueEntry) -> bool:
        return self.rank < other.rank


@dataclass(slots=True, eq=False)
class Attempt:
    record: TaskRecord
    number: int
    worker: WorkerRecord
    held: Reservation
    began: float
    locations: Locations | None
    #: Why it was told to stop.
    verdict: Failure | None = None
    #: Whether nothing waits for its end any more. It keeps its reservation until its worker reports that.
    is_abandoned: bool = False
    has_soft_ceiling: bool = False


@dataclass(slots=True, eq=False)
class ReadSet:
    """The shards that a task reads. Tasks that read the same ones share this, as all reducers of a shuffle do."""

    reads: Mapping[int, bool]
    #: A hash of `reads`, and the latest other object that was found to equal it.
    digest: int
    alias: Mapping[int, bool]
    #: One for each shard that the scheduler knows of.
    producers: list[TaskRecord]
    stages: frozenset[int]
    #: The records that refer to it, the unfinished among them, and how many were ever submitted to run.
    members: int = 0
    unfinished: int = 0
    submitted: int = 0
    #: The rest is kept only while a member is unfinished.
    missing: set[TaskRecord] = field(default_factory=set)
    #: Those of the missing for which it is not yet settled whether they will be made again.
    unexamined: list[TaskRecord] = field(default_factory=list)
    is_doomed: bool = False
    locations: Locations | None = None


@dataclass(slots=True, eq=False)
class Locations:
    """Where some inputs were at one moment. It never changes, so any number of attempts can be given it."""

    inputs: ReadSet
    paths: Mapping[int, str]
    #: The number of the newest copy of any shard at that moment.
    newest_copy: int
    bytes_at: Mapping[WorkerRecord, int]
    total_bytes: int
    #: The worker that holds the most.
    home: WorkerRecord | None
    attempts: int = 0
