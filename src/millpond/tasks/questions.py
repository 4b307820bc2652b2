"""What the planner asks about files that SQL cannot tell it. An executor answers each with a few rows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Question:
    """An output for which no SQL runs."""
