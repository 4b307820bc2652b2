"""What a rule would cost: it runs on estimates, and the seconds of the stages that it asks for are added up."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from millpond.plan import cost
from millpond.plan.operators import Op, Scan
from millpond.plan.prune import prune
from millpond.plan.shapes import shape
from millpond.plan.sources.stored import Shard, Stored
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import BindTypes, FetchRows, PlanningNeed, StoreRows, Together

_T = TypeVar("_T")


class _Unstored(Stored):
    """Rows that a trial would have stored. Their types are only those that estimates know."""


def is_estimate(op: Op) -> bool:
    return any(isinstance(below, Scan) and isinstance(below.source, _Unstored) for below in op.walk())


class Trial:
    """It stands between a rule and that rule's driver, to which it passes on only samples and questions about types."""

    def __init__(self, improved: Callable[[Op, Goal], Awaitable[Op]]) -> None:
        """`improved` gives what a stage would run in place of its plan."""
        self._improved = improved
        self.seconds = 0.0

    async def run(self, rule: Awaitable[_T]) -> _T:
        steps, answer = rule.__await__(), None
        while True:
            try:
                need = steps.send(answer)
            except StopIteration as end:
                result: _T = end.value
                return result
            answer = await self._meet(need)

    async def _meet(self, need: PlanningNeed[Any]) -> Any:
        match need:
            case Together(parts):
                return [await self.run(part) for part in parts]
            case StoreRows():
                return [await self._stored(op, need) for op in need.ops]
            case FetchRows(op, goal, guess) if not need.is_sample or is_estimate(op):
                self.seconds += goal.alone().seconds(prune(op, op.columns))
                return guess
            case BindTypes(op) if is_estimate(op):
                return {name: values.type for name, values in shape(op).columns.items()}
        return await need

    async def _stored(self, op: Op, need: StoreRows) -> Scan:
        goal = need.goal.alone()
        op = await self.run(self._improved(prune(op, op.columns), goal))
        self.seconds += goal.seconds(op) + cost.seconds({"byte stored": shape(op).bytes}, goal.threads)
        buckets, routing = (need.buckets.count, need.buckets.column) if need.buckets else (1, None)
        columns = {name: values for name, values in shape(op).columns.items() if name != routing}
        rows = Stored.of([Shard(0, 0, (math.ceil(shape(op).rows / buckets),) * buckets, {})], {}, {}, {})
        source = _Unstored(rows.parts, {name: values.type for name, values in columns.items()}, columns, {})
        return Scan(source, {name: name for name in columns})
