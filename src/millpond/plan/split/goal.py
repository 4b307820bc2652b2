"""What a piece must fit into, and whether it does."""

import math
from dataclasses import replace

from millpond.config.resolving import THREAD_BYTES
from millpond.plan import cost
from millpond.plan.memory import needs, plan_need
from millpond.plan.operators import Op, Scan
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.records import dataclass

# Where the need is only a guess it is mostly too high, so this many budgets of spill are risked whatever they cost.
_SPILL_TOLERANCE = 4
# Pieces are sized to this share of the budget, since no cut is even.
_FILL = 0.75
# The batches of a piece that reads and writes stored data are outside DuckDB's accounts, so it spills that much sooner.
_ARROW_BYTES = 22 << 20
# Input that is not worth a task of its own for the sake of parallelism.
_SMALLEST_SHARE = 48 << 20
# Each further executor on a worker needs this much, with its interpreter and libraries.
_LANE_BYTES = 256 << 20
# One further executor for SQL alone fits into what a worker keeps in reserve, so two lanes need only this much each.
_PAIRED_LANE_BYTES = 160 << 20
# Pieces that run side by side save this share of the time.
_LANES_SAVING = 0.2
# Lanes have equal numbers of threads, which may leave this share of them over.
_IDLE_SHARE = 0.15
# A second thread pays even with less than `THREAD_BYTES`, if its buffers take no more than this share.
_NARROW_SHARE = 1 / 16
MOST_PIECES = 4096
#: The ways to run a plan whose state does not fit.
SPILLING, SPLITTING = "spilling", "a split"


@dataclass(frozen=True)
class Goal:
    #: Bytes that one task may plan with, and its threads.
    capacity: int
    threads: int
    #: The fewest pieces wanted, to keep all workers busy.
    parts: int = 1
    #: Split whatever can be split into `parts` pieces, by shuffle where it has a key.
    forced: bool = False
    #: Held by operators that will run above this one, in the same task.
    reserved: float = 0
    #: How often this piece and those it came from have run out of memory, and by what the estimates are multiplied.
    failures: int = 0
    scale: float = 1
    #: How many splits lie behind this piece.
    depth: int = 0
    #: If set, rows must enter each piece in batches no longer than this.
    batch_rows: int | None = None
    #: How many plans share `parts`, as a frame's partitions do.
    siblings: int = 1
    #: How many such tasks a worker runs side by side, and whether it may be more than one.
    lanes: int = 1
    may_share: bool = True
    #: The most rows that one executor may give to a function.
    most_rows: int | None = None

    @property
    def budget(self) -> float:
        return self.capacity - self.reserved

    @property
    def is_wary(self) -> bool:
        """A first split did not suffice, so statistics have misled: measure instead."""
        return bool(self.failures or self.depth)

    def beside(self, state: float) -> "Goal":
        return replace(self, reserved=self.reserved + state * self.scale)

    def alone(self) -> "Goal":
        """For a stage of its own."""
        return replace(self, reserved=0)

    def for_piece(self) -> "Goal":
        return replace(self, parts=1, forced=False, depth=self.depth + 1)

    def for_sql(self) -> "Goal":
        """For one plan without Python, each of whose tasks has a whole worker."""
        parts = self.parts if self.forced else math.ceil(self.parts / self.siblings)
        whole = replace(self, capacity=self.capacity * self.lanes, threads=self.threads * self.lanes, lanes=1)
        return replace(whole, parts=parts, siblings=1, most_rows=None)

    def for_lane(self) -> "Goal":
        """For tasks that share a worker, as many as its threads and memory allow."""
        whole = self.for_sql()
        lanes = max(1, min(whole.threads, whole.capacity // _LANE_BYTES)) if self.may_share else 1
        return replace(whole, capacity=whole.capacity // lanes, threads=whole.threads // lanes, lanes=lanes)

    def for_sql_lane(self) -> "Goal":
        """The same for SQL, which can use several threads. A task is granted memory by its share of those."""
        whole = self.for_sql()
        pair = 2 if self.may_share and whole.threads > 1 and whole.capacity >= 2 * _PAIRED_LANE_BYTES else 1
        counts = range(1, max(self.for_lane().lanes, pair) + 1)
        lanes = max(count for count in counts if whole.threads % count <= whole.threads * _IDLE_SHARE)
        threads = whole.threads // lanes
        return replace(whole, capacity=whole.capacity * threads // whole.threads, threads=threads, lanes=lanes)

    def for_question(self) -> "Goal":
        """For the small queries that rules ask, which must not set off the same rules again."""
        return Goal(self.capacity, self.threads, 1 if self.forced else self.parts, batch_rows=self.batch_rows)

    def for_sample(self) -> "Goal":
        """For a question that holds a sample whole. Sharing it among workers would call for a sample of the sample."""
        return replace(self, parts=1)

    def sample_rows(self, blocks: int, width: float) -> int:
        """Rows in each block of a sample that is held whole."""
        return int(min(4096, max(1, self.capacity / 24 / blocks / (width + 16))))

    def parts_for(self, op: Op) -> int:
        return self.parts if self.forced else max(1, min(self.parts, int(scanned_bytes(op) // _SMALLEST_SHARE)))

    def fed_threads(self, op: Op) -> int:
        """Those that the plan has memory for. Each has buffers, and a part of any state, to itself."""
        need = plan_need(op)
        is_narrow = need.buffers <= self.capacity * _NARROW_SHARE
        if not self.may_share or (is_narrow and not need.state):
            return self.threads
        return min(self.threads, max(1 + is_narrow, self.capacity // THREAD_BYTES))

    def room(self, op: Op) -> float:
        """What is left for state beside the plan's buffers."""
        return max(self.budget - plan_need(op).buffers * self.fed_threads(op), self.budget / 3)

    def holds(self, state: float, share: float = 1) -> bool:
        return state * self.scale <= self.budget * share

    def is_met_by(self, op: Op) -> bool:
        """Whether `op` may run as one piece."""
        return not self.forced and self.parts_for(op) == 1 and self.fits(op)

    def fits(self, op: Op) -> bool:
        need = plan_need(op)
        if need.buffers > self.capacity * 0.8 and self.batch_rows is None:
            return False
        room, state = self.room(op), need.state * self.scale
        if state <= room * self.usable_share(op):
            return True
        is_guess = bool(self.depth) or not _is_well_known(op)
        if state <= room:
            return is_guess
        if not self.may_spill(op):
            return False
        if is_guess and (need.spillable + need.dragged) * self.scale <= self.capacity * _SPILL_TOLERANCE:
            return True
        return self.scale == 1 and (ways := self.ways(op))[SPILLING] < ways[SPLITTING]

    def usable_share(self, op: Op) -> float:
        """DuckDB starts to spill a join before it is out of room, and then takes four times as long."""
        return _FILL if plan_need(op).dragged > self.capacity else 1

    def ways(self, op: Op) -> dict[str, float]:
        """The seconds that each safe way would take. Empty if the plan's state fits."""
        if plan_need(op).state <= (room := self.room(op)):
            return {}
        work = cost.seconds(cost.work(op), self.threads)
        ways = {SPILLING: work + cost.seconds(cost.spilling(op, room), self.threads)} if self.may_spill(op) else {}
        return ways | {SPLITTING: work - self.saved_in_lanes(op) + cost.split_seconds(op, room, self.threads)}

    def saved_in_lanes(self, op: Op) -> float:
        return cost.seconds(cost.work(op), self.threads) * _LANES_SAVING if self.for_sql_lane().lanes > 1 else 0

    def seconds(self, op: Op) -> float:
        """By the quickest way, with no shortcut."""
        return cost.TASK_SECONDS + min(self.ways(op).values(), default=cost.seconds(cost.work(op), self.threads))

    def may_spill(self, op: Op) -> bool:
        """Whether DuckDB can be trusted to get through it in one piece, however slowly."""
        return not self.failures and plan_need(op).pinned * self.scale <= self.room(op) / 2

    def count(self, op: Op, state: float) -> int:
        """Into how many pieces to cut `op`, of whose state this much is shared out among them."""
        if self.forced and not self.failures:
            return self.parts
        room = self.room(op)
        needed = math.ceil(state * self.scale / (max(room - _ARROW_BYTES, room * 2 / 3) * _FILL))
        parts = self.parts_for(op)
        return min(MOST_PIECES, math.ceil(max(needed, 2) / parts) * parts)


def _is_well_known(op: Op) -> bool:
    """Whether nearly all state lies right above scans that have statistics, and that can be sampled."""
    direct = sum(need.state for each, need in needs(op) if need.state and all(map(is_cheap, each.inputs)))
    return direct >= 0.9 * plan_need(op).state


def scanned_bytes(op: Op) -> float:
    return sum(shape(scan).bytes + shape(scan).rows for scan in op.walk() if isinstance(scan, Scan))
