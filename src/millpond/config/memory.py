"""The memory limit and its thresholds, from what was given and what the machine has."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from millpond.config.layers import ARGUMENT, Layer
from millpond.config.limits import Thresholds
from millpond.errors import ConfigError
from millpond.machine import Room
from millpond.records import dataclass
from millpond.sizes import format_size

log = logging.getLogger("millpond")

# The default limit takes this share of the free memory, so that programs already running can still grow.
DEFAULT_SHARE = 0.8
# Where the kernel would kill the worker with its executor, only this share of the container is used.
OOM_GROUP_SHARE = 0.9
_RISING = (
    ("target_fraction", "spill_fraction"),
    ("spill_fraction", "pause_fraction"),
    ("pause_fraction", "kill_fraction"),
    ("budget_fraction", "kill_fraction"),
)


@dataclass(frozen=True)
class SafetyMargin:
    """How near to a room's limit Millpond may go."""

    #: The share of the room at which something other than Millpond kills, and what that is.
    share: float = 1.0
    reason: str = ""
    #: What others hold inside the same room.
    beside: int = 0

    def most(self, room: Room) -> int:
        return max(0, int(room.limit * self.share) - self.beside)

    def free(self, room: Room) -> int:
        return max(0, min(self.most(room), room.free - int(room.limit * (1 - self.share))))

    def describe(self, room: Room) -> str:
        share = f"{self.share:.0%} of " if self.share < 1 else ""
        beside = f", less {format_size(self.beside)} that others hold" if self.beside else ""
        return f"{share}{room.source}{self.reason}{beside}"


def fractions(given: Layer) -> Thresholds:
    return Thresholds(**{each.name: given[each.name].value for each in fields(Thresholds) if each.name in given})


def asked_limit(given: Layer) -> tuple[int, str] | None:
    """A kill threshold alone implies the limit of which it is the usual share."""
    if "memory_limit" in given:
        return given["memory_limit"].value, given["memory_limit"].source
    if "kill_threshold" in given:
        threshold = given["kill_threshold"]
        return round(threshold.value / Thresholds.kill_fraction), f"from kill_threshold, {threshold.source}"
    return None


def limit(given: Layer, rooms: Sequence[Room], margin: SafetyMargin, smallest: int) -> tuple[int, str]:
    """The limit in force, and its source."""
    if (asked := asked_limit(given)) is None:
        room = min(rooms, key=margin.free)
        free = margin.free(room)
        source = f"{DEFAULT_SHARE:.0%} of the {format_size(free)} free in {margin.describe(room)}"
        return max(int(free * DEFAULT_SHARE), min(free, smallest)), source
    (size, source), room = asked, min(rooms, key=lambda r: r.limit)
    if size <= margin.most(room):
        return size, source
    if size > room.limit or not margin.beside:  # on a node, making room for Ray is routine
        lowered = format_size(margin.most(room))
        log.warning("the memory limit is lowered to the %s of %s", lowered, margin.describe(room))
    return margin.most(room), f"{source}, lowered to {margin.describe(room)}"


def lowered(ladder: Thresholds, given: Layer, in_force: int) -> Thresholds:
    """A kill threshold that was given as a size keeps that size, as far as a lowered limit has room for it."""
    if "kill_threshold" not in given:
        return ladder
    highest = max(ladder.kill_fraction, Thresholds.kill_fraction)
    return replace(ladder, kill_fraction=min(highest, given["kill_threshold"].value / in_force))


def thresholds(given: Layer) -> Thresholds:
    """With a kill threshold as a share of the limit that was asked for."""
    ladder = fractions(given)
    said = {
        each.name: f"{each.name} = {getattr(ladder, each.name):g} ({_source(given, each.name)})"
        for each in fields(ladder)
    }
    if "kill_threshold" in given and (asked := asked_limit(given)):
        size = given["kill_threshold"].value
        ladder = replace(ladder, kill_fraction=size / asked[0])
        threshold = f"kill_threshold = {format_size(size)} ({_source(given, 'kill_threshold')})"
        if size > asked[0]:
            raise ConfigError(f"thresholds out of order: {threshold} is above memory_limit = {format_size(asked[0])}")
        said["kill_fraction"] = f"{threshold}, which is {ladder.kill_fraction:.2f} of memory_limit"
    for lower, higher in _RISING:
        low, high, is_strict = getattr(ladder, lower), getattr(ladder, higher), higher == "kill_fraction"
        if low > high or (is_strict and low == high):
            relation = "be below" if is_strict else "not be above"
            raise ConfigError(f"thresholds out of order: {said[lower]} must {relation} {said[higher]}")
    return ladder


def _source(given: Layer, name: str) -> str:
    return "default" if name not in given else "an argument" if given[name].source == ARGUMENT else given[name].source
