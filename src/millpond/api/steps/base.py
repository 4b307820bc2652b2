"""What the verbs share: deriving a frame, and keeping the order of its rows where that matters.

A window gives its rows in another order, and restoring the old one costs a sort. So that is done only for a frame that
was sorted, or once a later verb depends on the order: the verbs since the window are then applied again, with the sort.
"""

from collections.abc import Callable
from typing import Any, Self

from millpond.api.base import FrameBase
from millpond.api.expr.step import Step
from millpond.api.steps.rows import column_names

#: Gives a verb's query. It may be called again, for another frame with the same rows.
Verb = Callable[[Step], str]


class Steps(FrameBase):
    #: Whether the user sorted the rows or relied on their order.
    _is_ordered = False
    #: If the order was lost: the last frame that had it, and the verbs since.
    _since_order: "tuple[Self, tuple[Verb, ...]] | None" = None

    def _row_wise(self, verb: Verb) -> Self:
        """For a verb that would keep the order of rows in Polars."""
        frame, step = self._applied(verb, ())
        if not step.is_ordered and (self._since_order or step.reorders):
            start, verbs = self._since_order or (self, ())
            frame._since_order = start, (*verbs, verb)
        return frame

    def _anew(self, verb: Verb, *others: FrameBase) -> Self:
        """For a verb whose rows have an order of their own, or none."""
        return self._applied(verb, others)[0]

    def _applied(self, verb: Verb, others: tuple[FrameBase, ...], *, in_order: bool = False) -> tuple[Self, Step]:
        step = Step(self, is_ordered=self._is_ordered or in_order)
        sql = verb(step)
        if step.reads_order and self._since_order:
            return self._in_order()._applied(verb, others)
        frame = self._derive(sql, *others)
        frame._is_ordered = step.is_ordered
        return frame, step

    def _order_kept(self, frame: Self) -> Self:
        """For a new frame that is no verb's, but has this one's rows in their order."""
        frame._is_ordered = self._is_ordered
        return frame

    def _in_order(self) -> Self:
        frame, verbs = self._since_order or (self, ())
        for verb in verbs:
            frame, _ = frame._applied(verb, (), in_order=True)
        return frame

    def _columns(self, given: Any) -> list[str]:
        """None stands for all."""
        return list(self.schema) if given is None else column_names(Step(self), [given])


def checked(frame: object) -> Steps:
    if not isinstance(frame, Steps):
        kind = type(frame).__name__
        raise TypeError(f"expected a Millpond frame, not {kind}; see from_pandas, from_arrow and from_polars")
    return frame
