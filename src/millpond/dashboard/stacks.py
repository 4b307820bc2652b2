"""Sampled stacks of users' Python, summed."""

import sys
from collections.abc import Iterable
from dataclasses import field

from millpond.records import dataclass

_OTHERS = ("other functions",)


@dataclass(slots=True)
class Stacks:
    most: int
    seconds: dict[tuple[str, ...], float] = field(default_factory=dict)

    def add(self, stacks: Iterable[tuple[tuple[str, ...], float]]) -> None:
        """Once there are too many, a new stack's time goes to the nearest caller that is known."""
        for stack, seconds in stacks:
            while stack not in self.seconds and len(self.seconds) >= self.most and stack != _OTHERS:
                stack = stack[:-1] or _OTHERS
            stack = tuple(map(sys.intern, stack))
            self.seconds[stack] = self.seconds.get(stack, 0) + seconds
