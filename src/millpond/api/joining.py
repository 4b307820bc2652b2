"""The verbs that put frames together."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar, cast

from millpond.api.base import FrameBase
from millpond.api.expr.core import chosen
from millpond.api.expr.step import Step
from millpond.api.steps import joins, shapes
from millpond.api.steps.base import Steps, checked
from millpond.errors import QueryError

Frame = TypeVar("Frame", bound=Steps)


class Joining(Steps):
    def join(
        self,
        other: FrameBase,
        on: Any = None,
        how: str = "inner",
        *,
        left_on: Any = None,
        right_on: Any = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
        coalesce: bool | None = None,
    ) -> Self:
        """Join on equal keys. The rows come in no order.

        Args:
            how: inner, left, right, full, outer, semi, anti or cross.
            suffix: Added to the name of a right column that the left frame has too.
            nulls_equal: Whether NULL keys match each other.
            coalesce: Whether each pair of key columns becomes one. By default it does, except in a full join; outer is
                a full join in which it does.
        """
        right, keys = checked(other), (on, left_on, right_on)
        return self._anew(lambda left: joins.join(left, Step(right), how, keys, suffix, nulls_equal, coalesce), right)

    def join_asof(
        self,
        other: FrameBase,
        *,
        on: Any = None,
        left_on: Any = None,
        right_on: Any = None,
        by: Any = None,
        by_left: Any = None,
        by_right: Any = None,
        strategy: str = "backward",
        tolerance: Any = None,
        suffix: str = "_right",
        coalesce: bool = True,
        allow_exact_matches: bool = True,
    ) -> Self:
        """Give each row the right row whose key is nearest, or NULLs. Neither frame need be sorted.

        Args:
            by: Columns that must be equal.
            strategy: backward looks at keys that are not greater, forward at those not less, and nearest at both.
            tolerance: The farthest match: a number, or for times a timedelta or text such as "1h30m".
        """
        right, keys, groups = checked(other)._in_order(), (on, left_on, right_on), (by, by_left, by_right)
        options = strategy, suffix, tolerance, coalesce, bool(allow_exact_matches)
        return self._anew(lambda left: joins.join_asof(left, Step(right), keys, groups, *options), right)


def concat(items: Iterable[Frame], *, how: str = "vertical") -> Frame:
    """Put frames one under another, matching columns by name, or side by side.

    `how` is vertical, for frames with the same columns; diagonal, which fills missing columns with NULL; either with
    `_relaxed` after it, which gives a column the common type of its parts; or horizontal, which pads shorter frames.
    """
    ways = ("vertical", "vertical_relaxed", "diagonal", "diagonal_relaxed", "horizontal")
    chosen("how", how, dict.fromkeys(ways))
    if isinstance(items, FrameBase):
        raise TypeError("concat takes a list of frames")
    frames = [frame._in_order() if how == "horizontal" else frame for frame in map(checked, items)]
    if not frames:
        raise QueryError("concat needs at least one frame")

    def verb(first: Step) -> str:
        steps = [first, *map(Step, frames[1:])]
        first.is_ordered = any(frame._is_ordered for frame in frames)
        if how == "horizontal":
            return shapes.side_by_side(steps)
        return shapes.stacked(steps, is_diagonal=how.startswith("diagonal"), is_relaxed=how.endswith("relaxed"))

    return cast(Frame, frames[0]._anew(verb, *frames[1:]))
