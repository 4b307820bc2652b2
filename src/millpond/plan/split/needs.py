"""What a rule may need before it can go on. A need is a value, and awaiting one runs nothing.

A rule is a coroutine. Where it awaits a need it stops, and hands that need to whoever drives it. That may run tasks to
meet it, or answer from estimates.
"""

from collections.abc import Awaitable, Generator, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from millpond.datatype import DataType
from millpond.plan.operators import Op, Scan
from millpond.plan.split.goal import Goal
from millpond.records import dataclass
from millpond.tasks import Row

_T = TypeVar("_T")


class PlanningNeed(Generic[_T]):
    def __await__(self) -> Generator["PlanningNeed[_T]", Any, _T]:
        answer: _T = yield self
        return answer


@dataclass(frozen=True)
class Buckets:
    """How to shuffle: `column` holds each row's bucket, and is not stored."""

    column: str
    count: int


@dataclass(frozen=True)
class StoreRows(PlanningNeed[list[Scan]]):
    """One stage that stores plans with the same columns. Gives a scan of each, in order and under the same names."""

    ops: Sequence[Op]
    goal: Goal
    buckets: Buckets | None = None
    #: Whether the rows are to outlive the statement.
    persists: bool = False
    #: Whether numbers may be stored in smaller types. Rows that will be joined to those of other stages must not be.
    may_narrow: bool = False


@dataclass(frozen=True)
class FetchRows(PlanningNeed[Sequence[Row]]):
    """One stage that gives the rule a small result, such as a count or a sample, of integers, strings and bytes."""

    op: Op
    goal: Goal
    #: What the statistics lead the rule to expect. It is the answer where nothing runs.
    guess: Sequence[Row]
    #: Whether it reads so little, and says so much about costs, that it is worth running for a mere trial.
    is_sample: bool = False


@dataclass(frozen=True)
class BindTypes(PlanningNeed[Mapping[str, DataType]]):
    """The type of each column, from DuckDB's binder. No rows are read."""

    op: Op


@dataclass(frozen=True)
class ShadowedBuiltIns(PlanningNeed[frozenset[str]]):
    """The names of built-in functions that the session's macros have too."""


@dataclass(frozen=True)
class Together(PlanningNeed[list[_T]]):
    """The result of each. None depends on another, so their stages may run side by side."""

    parts: Iterable[Awaitable[_T]]
    #: Whether each asks for the same stages in whatever order they are planned.
    is_order_free: bool = False
