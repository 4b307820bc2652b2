"""The planner, which every rule is given: it divides a plan by the first rule that fits, and words the rules' needs."""

import itertools
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from millpond.datatype import DataType
from millpond.plan.calls import python_calls
from millpond.plan.duck.collations import mentions_collation
from millpond.plan.expressions import fresh, sql
from millpond.plan.operators import ROW_WISE, Op, Scan, Union, extend, union
from millpond.plan.prune import prune
from millpond.plan.render import render
from millpond.plan.repeatable import is_cheap, pipeline_scan
from millpond.plan.sources.base import QueryInputs
from millpond.plan.sources.stored import POSITION, Stored
from millpond.plan.split.goal import Goal
from millpond.plan.split.needs import BindTypes, Buckets, FetchRows, StoreRows, Together
from millpond.records import dataclass
from millpond.tasks import Row

#: Is told the name of each rule that has applied, the plan that it was given, and the plans that it gave.
RuleObserver = Callable[[str, Op, Sequence[Op]], None]


@dataclass(frozen=True)
class SplitRule:
    #: As `explain` shows it.
    name: str
    operator: type[Op] | tuple[type[Op], ...]
    #: Gives plans whose rows in turn are those of the operator, or None to leave it to the next rule.
    split: Callable[["Planner", Any, Goal], Awaitable[list[Op] | None]]


@dataclass
class Planner:
    rules: Sequence[SplitRule]
    #: The names of the Python functions that SQL can call.
    functions: frozenset[str] = frozenset()
    #: Whether a later run must arrive at the same tasks, and the input of a piece that is not too much to lose.
    is_reproducible: bool = False
    piece_bytes: float = math.inf
    #: Whether nodes may join while the query runs.
    is_cluster: bool = False
    #: A piece that is still predicted too large after this many splits is simply tried.
    deepest: int = 5
    #: A recursion is planned for no more rounds than this. Where sizes are estimates, no round is ever empty.
    most_rounds: float = math.inf
    observers: Sequence[RuleObserver] = ()
    #: Whether a table of the catalog, or a setting, gives strings a collation that no plan shows.
    catalog_collates: bool = False
    #: A new one for each split by hash, or all rows of one piece would fall into the same piece again.
    seeds: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    #: Is told the seconds of each way that was weighed for an operator.
    on_weighing: Callable[[Op, Mapping[str, float]], None] = lambda _op, _ways: None
    #: What samples have said, so that none is drawn both for a trial and for the run.
    samples: dict[Hashable, Any] = field(default_factory=dict)

    async def divide(self, op: Op, goal: Goal) -> list[Op]:
        """Plans that each fit, and whose rows in turn are those of `op`."""
        if (goal.is_met_by(op) or goal.depth >= self.deepest) and not _has_fixed_pieces(op):
            return [op]
        for rule in self.rules:
            if isinstance(op, rule.operator) and (pieces := await rule.split(self, op, goal)) is not None:
                self.applied(rule.name, op, pieces)
                return pieces
        raise TypeError(f"no rule splits {op.label}")

    async def divide_all(self, ops: Iterable[Op], goal: Goal) -> list[Op]:
        """The pieces of a split each get seeds of their own, which differ from those of every split behind them."""
        firsts = itertools.count((goal.depth << 48) + (goal.failures << 40), 1 << 20)
        planners = (replace(self, seeds=itertools.count(first)) if goal.depth else self for first in firsts)
        each = (planner.divide(op, goal) for op, planner in zip(ops, planners, strict=False))
        return [piece for pieces in await Together(each, is_order_free=bool(goal.depth)) for piece in pieces]

    def applied(self, rule: str, before: Op, after: Sequence[Op]) -> None:
        for observer in self.observers:
            observer(rule, before, after)

    async def types(self, op: Op) -> Mapping[str, DataType]:
        return await BindTypes(op)

    async def rows(self, op: Op, goal: Goal, *, guess: Sequence[Row]) -> Sequence[Row]:
        return await FetchRows(op, goal, guess)

    async def store(self, op: Op, goal: Goal, buckets: Buckets | None = None) -> Scan:
        (scan,) = await StoreRows([op], goal, buckets)
        return scan

    async def store_each(self, pieces: Sequence[Op], goal: Goal) -> Scan:
        """Store pieces that are already cut."""
        return await self.store(union(pieces, is_split=True), replace(goal, parts=1, forced=False))

    async def store_tagged(self, pieces: Sequence[Op], tag: str, goal: Goal) -> Scan:
        """Store pieces that are already cut, with a further column that says which piece each row came from."""
        return await self.store_each([extend(piece, {tag: sql(str(n))}) for n, piece in enumerate(pieces)], goal)

    async def settled(self, op: Op, goal: Goal) -> Op:
        """`op` in a form that can be read again and again, cheaply and with the same rows."""
        return op if is_cheap(op) else await self.store(op, goal)

    async def stored(self, op: Op, goal: Goal) -> Scan:
        return op if isinstance(op, Scan) and isinstance(op.source, Stored) else await self.store(op, goal)

    async def numbered(self, op: Op, goal: Goal) -> tuple[Scan, str]:
        """`op` stored, with a further column that tells its rows apart."""
        name = fresh()
        return with_position(await self.stored(op, goal), name), name

    def has_collations(self, *ops: Op) -> bool:
        """Whether strings may be compared otherwise than by their bytes, anywhere in these plans."""
        return self.catalog_collates or any(op.noted("collations", _mentions_collation) for op in ops)

    def python_calls(self, op: Op) -> list[str]:
        return python_calls(op, self.functions)

    def calls_python(self, op: Op) -> bool:
        return bool(self.python_calls(op))


def _mentions_collation(op: Op) -> bool:
    """This text has all of the plan's expressions, and the types of all that it reads."""
    return mentions_collation(render(op, QueryInputs(types_only=True)))


def _has_fixed_pieces(op: Op) -> bool:
    while isinstance(op, ROW_WISE):
        op = op.child
    return isinstance(op, Union) and op.is_split


def with_position(scan: Scan, name: str) -> Scan:
    return replace(scan, fields={**scan.fields, name: POSITION})


def stored_source(scan: Scan) -> Stored:
    assert isinstance(scan.source, Stored)
    return scan.source


def over_samples(op: Op, wanted: Sequence[str], blocks: int, rows: int) -> tuple[list[Op], float]:
    """A cheap pipeline over each of some small slices of its source, and the share of the source that they cover."""
    op = prune(op, wanted)
    scan = pipeline_scan(op)
    assert scan is not None
    slices = scan.source.sample(blocks, rows)
    covered = sum(part.rows for part in slices) / max(1, scan.source.rows)
    return [with_scan(op, replace(scan, source=part)) for part in slices], min(1.0, covered) or 1.0


def with_scan(op: Op, scan: Scan) -> Op:
    return scan if isinstance(op, Scan) else op.with_inputs(with_scan(op.inputs[0], scan))
