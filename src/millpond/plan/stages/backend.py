"""What running and estimating have in common: each need of a rule is a question to the catalog, or one stage."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from millpond.datatype import DataType
from millpond.plan import wire
from millpond.plan.narrow_types import narrowing
from millpond.plan.operators import Op, Scan, Union
from millpond.plan.shapes import shape
from millpond.plan.sources.base import select_list
from millpond.plan.sources.stored import Shard, Stored
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import BindTypes, FetchRows, PlanningNeed, ShadowedBuiltIns, StoreRows
from millpond.plan.split.planner import Planner
from millpond.plan.stages.driver import Driver
from millpond.plan.stages.writing import PlannerSink, ShardSink, Write
from millpond.tasks import Row, ToShard

_T = TypeVar("_T")
_MOST_BOUND_PIECES = 64
_FEWEST_ROWS_TO_NARROW = 200_000
_BLOB_LIKE = ("BLOB", "BIT", "BIGNUM", "VARIANT", "GEOMETRY")


class Binder(Protocol):
    """What only DuckDB can tell. It reads no rows for that."""

    def types(self, op: Op) -> Mapping[str, DataType]: ...

    def shadowed(self) -> frozenset[str]: ...


class Backend(ABC):
    #: False where stored rows are only estimates.
    runs_stages = False
    #: Whether a function may be called on a few rows, to learn what it returns.
    samples_functions = True

    def __init__(self, planner: Planner, binder: Binder) -> None:
        self.planner, self._binder = planner, binder

    def drive(self, work: Awaitable[_T]) -> _T:
        """The result of a rule, or of a single need. A job's task keys depend on the order of planning."""
        return Driver(self._meet, self._width(), keeps_order=self.planner.is_reproducible).run(work)

    def _width(self) -> int:
        """How many independent stages are under way at once."""
        return 1

    async def _meet(self, need: PlanningNeed[Any]) -> object:
        match need:
            case BindTypes(op):
                return op.noted("types", self._binder.types)
            case ShadowedBuiltIns():
                return self._binder.shadowed()
            case FetchRows(op, goal, guess):
                return await self._rows(Write(op, PlannerSink()), goal.for_question(), guess)
            case StoreRows():
                return await self._scans(need)
        raise TypeError(need)

    async def _scans(self, need: StoreRows) -> list[Scan]:
        ops, buckets = need.ops, need.buckets
        types = {
            n: t for n, t in (await BindTypes(_first_pieces(ops[0]))).items() if not buckets or n != buckets.column
        }
        routing = [buckets.column] if buckets and buckets.count > 1 else []
        narrow = _narrow_types(need, types)
        sent = (
            f"{wire.sent(name, narrow.get(name, own) if need.may_narrow else own)} AS {name}"
            for name, own in types.items()
        )
        items = ", ".join([select_list(sent), *routing])
        output = ToShard(buckets.count if buckets else 1, not any(t.holds(*_BLOB_LIKE) for t in types.values()))
        sink = ShardSink(output, need.persists)
        shards = await self._shards([Write(op, sink, items) for op in ops], need.goal.alone(), list(types))
        fields = {name: name for name in types}
        pairs = zip(ops, shards, strict=True)
        return [Scan(Stored.of(some, types, shape(op).columns, narrow), fields) for op, some in pairs]

    @abstractmethod
    async def _rows(self, write: Write, goal: Goal, guess: Sequence[Row]) -> Sequence[Row]: ...

    @abstractmethod
    async def _shards(self, writes: Sequence[Write], goal: Goal, columns: Sequence[str]) -> list[list[Shard]]:
        """What each plan has stored, in the order of its rows."""


def _narrow_types(need: StoreRows, types: Mapping[str, DataType]) -> dict[str, DataType]:
    if not need.may_narrow and sum(shape(op).rows for op in need.ops) < _FEWEST_ROWS_TO_NARROW:
        return {}
    rows = Union(tuple(need.ops))
    return {name: each.small for name, own in types.items() if (each := narrowing(rows, name)) and each.own == own}


def _first_pieces(op: Op) -> Op:
    """Pieces have the same types, and binding thousands at once would take more memory than any of them."""
    is_long = isinstance(op, Union) and op.is_split and len(op.parts) > _MOST_BOUND_PIECES
    return op.with_inputs(*op.inputs[:_MOST_BOUND_PIECES]) if is_long else op
