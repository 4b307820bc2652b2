"""One stage's figures, summed over its attempts as they end."""

from dataclasses import field
from typing import NamedTuple

from millpond.events import FITS, FOR_PLANNER, FOR_SCHEMA, Stage, TaskEnded
from millpond.records import dataclass
from millpond.tasks import Cause

_LONGEST_LABEL = 200
_LONGEST_MESSAGE = 600
_HELPERS = {FOR_PLANNER: "Planning (measuring the input)", FOR_SCHEMA: "Sampling (a function)"}


class Load(NamedTuple):
    """What a piece read of stored data, gave and took; or the sum over pieces."""

    read_bytes: int = 0
    rows: int = 0
    seconds: float = 0


def title(stage: Stage) -> str:
    """The operator that holds the most memory, then the last one."""
    if stage.output in _HELPERS:
        return _HELPERS[stage.output]
    return " → ".join(dict.fromkeys(_name(label) for label in (stage.holder, stage.label) if label)) or "Task"


def unsplit(stage: Stage) -> list[tuple[str, str]]:
    return [(_name(label), reason) for label, reason in dict.fromkeys(stage.unsplit)]


def _name(label: str) -> str:
    """The planner's word for SQL that it does not understand means nothing to a user."""
    return "A block of SQL" if label == "Opaque" else label[:_LONGEST_LABEL]


def operator(label: str) -> str:
    """What a title is coloured and summed by: each Python function by itself, and other operators by kind."""
    first = label.partition(" → ")[0]
    return first if first.startswith("Python (") else "Scan" if first.startswith("Scan ") else first.partition(" (")[0]


def add_timings(totals: dict[str, tuple[float, int]], timings: tuple[tuple[str, float, int], ...]) -> None:
    for name, seconds, rows in timings:
        known = totals.get(name, (0.0, 0))
        totals[name] = known[0] + seconds, known[1] + rows


@dataclass(slots=True)
class StageHistory:
    stage: Stage
    #: The scheduler's query, which is one run within the action.
    query: int
    began: float
    ended: float
    action: int = 0
    inputs: tuple[int, ...] = ()
    #: The stage whose lack of memory led to this one.
    retry_of: int | None = None
    #: The history's revision when this last changed.
    revision: int = 0
    is_over: bool = False
    predicted_bytes: int = 0
    peak_bytes: int = 0
    running: int = 0
    done: int = 0
    total: Load = field(default_factory=Load)
    #: The pieces that read the most, and that took the longest.
    largest: Load = field(default_factory=Load)
    slowest: Load = field(default_factory=Load)
    stored_bytes: int = 0
    spills: int = 0
    spilled_bytes: int = 0
    #: Attempts that ran out of memory; of those, the ones that were killed, and the ones that the query survived.
    exhausted: int = 0
    killed: int = 0
    split: int = 0
    #: Attempts that failed in a way that the scheduler does not simply try again.
    failures: int = 0
    was_cancelled: bool = False
    error: str = ""
    #: The most that Python functions had left behind in one executor, and their names.
    leaked_bytes: int = 0
    functions: tuple[str, ...] = ()
    operators: dict[str, tuple[float, int]] = field(default_factory=dict)
    #: The lane of its latest attempt, where the next is likely to run too.
    lane: int = 0

    def add(self, event: TaskEnded, now: float) -> None:
        measured = event.measured
        self.running, self.ended, self.lane = max(0, self.running - 1), now, measured.lane
        self.peak_bytes = max(self.peak_bytes, measured.peak_bytes)
        self.spills += measured.spilled_bytes > 0
        self.spilled_bytes += measured.spilled_bytes
        if measured.leaked_bytes > self.leaked_bytes:
            self.leaked_bytes, self.functions = measured.leaked_bytes, measured.functions
        add_timings(self.operators, measured.profile.operators)
        if event.cause is None:
            if not event.is_repeat:
                self._add_piece(Load(measured.transfer_bytes, event.rows, measured.seconds), event.stored_bytes)
        elif event.cause is Cause.CANCELLED:
            self.was_cancelled = True
        else:
            self.error = event.message[:_LONGEST_MESSAGE]
            self.failures += event.cause not in (Cause.CRASH, Cause.LOST)
            self.exhausted += event.cause is Cause.MEMORY
            self.killed += event.cause is Cause.MEMORY and measured.was_killed

    def _add_piece(self, load: Load, stored_bytes: int) -> None:
        self.done += 1
        self.stored_bytes += stored_bytes
        self.total = Load._make(total + own for total, own in zip(self.total, load, strict=True))
        self.largest = max(self.largest, load)
        self.slowest = max(self.slowest, load, key=lambda piece: piece.seconds)

    @property
    def reason(self) -> str:
        """Why it has these pieces."""
        was_wrong = self.exhausted and self.stage.reason == FITS
        return (
            "it was predicted to need less than a task has, and ran out of memory" if was_wrong else self.stage.reason
        )

    @property
    def settled(self) -> int:
        """Pieces that need no further attempt here."""
        return min(self.stage.pieces, self.done + self.split)

    @property
    def state(self) -> str:
        if self.running:
            return "running"
        if self.settled == self.stage.pieces:
            return "done" if self.done else "split"
        if not self.is_over:
            return "waiting"
        has_given_up = self.error and not (self.split or self.was_cancelled)
        return "failed" if self.failures > self.split or has_given_up else "stopped"

    @property
    def is_under_way(self) -> bool:
        return self.state in ("running", "waiting")

    @property
    def expected_end(self) -> float | None:
        """At the pace so far; unknown until a piece is done."""
        if self.is_over or not self.done or self.settled == self.stage.pieces:
            return None
        return self.ended + (self.ended - self.began) / self.settled * (self.stage.pieces - self.settled)
