"""The operator for a limit whose numbers the plan does not give."""

from millpond.plan.operators import Op
from millpond.records import dataclass


@dataclass(frozen=True, eq=False)
class ComputedLimit(Op):
    """It never runs as such: the query either runs as written, or the planner puts a `Limit` in its place."""

    _INPUTS = ("child", "amounts")
    child: Op
    #: One row, of the limit and the offset. Either may be NULL, for none.
    amounts: Op
    is_percent: bool

    @property
    def label(self) -> str:
        return "Limit (in percent)" if self.is_percent else "Limit (computed)"
