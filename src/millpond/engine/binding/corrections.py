"""What failed runs of a query have shown about how its text must be bound."""

from dataclasses import field

from millpond.plan.sources.csv.late_values import LateValue
from millpond.records import dataclass


@dataclass
class BindingCorrections:
    #: Values that did not fit the type that was guessed for their CSV column, which is then declared wider.
    late_values: list[LateValue] = field(default_factory=list)
    #: The errors from text files that other options of their readers may get past.
    faults: list[str] = field(default_factory=list)
    #: Whether its plan is nested too deeply for the planner, so that it must run as text.
    is_too_deep: bool = False
    #: Whether the untyped parameters that spell numbers must be bound as those.
    needs_numbers: bool = False
