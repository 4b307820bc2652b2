"""The memory ladder's arithmetic: how much data may stay in memory, and what each task is granted."""

from millpond.config import EXECUTOR_BYTES, Config
from millpond.records import dataclass

# Predictions err. Data stays in memory only beside this multiple of what the running tasks are expected to need.
_NEED_MARGIN = 2
# The ceiling lies this share of the limit under the kill threshold, so that a clean error comes before a kill.
_CEILING_GAP = 0.02


@dataclass(frozen=True)
class Allowance:
    memory: int
    ceiling: int
    shard_room: int


class Ladder:
    def __init__(self, config: Config) -> None:
        limit, thresholds = config.worker_limit, config.thresholds
        self._capacity = config.capacity
        self._gap = limit * _CEILING_GAP
        self.target = limit * thresholds.target_fraction
        self.spill = limit * thresholds.spill_fraction
        self.pause = limit * thresholds.pause_fraction
        self.kill = limit * thresholds.kill_fraction

    def data_room(self, needed: int) -> int:
        """How much stored data may be in memory while tasks with this total need run."""
        return int(max(0, min(self.target, self._capacity - _NEED_MARGIN * needed)))

    def idle_room(self, share: int, need: int, reserved: int) -> int:
        """What idle executors may hold beside a starting task, while others have `reserved` of the capacity."""
        return max(0, self._capacity - reserved - min(share, _NEED_MARGIN * need))

    def allowance(self, share: int, need: int, *, stores: bool, managed: int, fixed: int, idle: int) -> Allowance:
        """For a task that was given `share` of the capacity.

        `managed` is the data in memory, `fixed` what the worker and the client hold, and `idle` what idle executors do.
        """
        part = share / self._capacity
        # Half the room at most, so that a wrong prediction and a large output together still leave the task enough.
        room = int(max(0, self.data_room(need) - managed) * part / 2) if stores else 0
        memory = int(share - managed * part) - room
        ceiling = int((self.kill - self._gap - fixed - managed) * part) - room - idle
        return Allowance(max(1, min(memory, ceiling - EXECUTOR_BYTES)), ceiling, room)
