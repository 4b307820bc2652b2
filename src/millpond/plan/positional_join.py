"""The operator for a positional join."""

from millpond.plan.operators import Op
from millpond.records import dataclass


@dataclass(frozen=True, eq=False)
class PositionalJoin(Op):
    """Each row beside the other side's row of the same place, or beside NULLs where that side is shorter."""

    _INPUTS = ("left", "right")
    left: Op
    right: Op

    def _columns(self) -> tuple[str, ...]:
        return (*self.left.columns, *self.right.columns)

    @property
    def label(self) -> str:
        return "Join (positional)"
