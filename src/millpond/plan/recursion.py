"""A recursive query as an operator. Its step is no input, so no rule reaches into that until a round is made of it."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Self, TypeVar

from millpond.plan.expressions import fresh
from millpond.plan.operators import Call, Op, select
from millpond.records import dataclass

_Part = TypeVar("_Part", bound=Op)


@dataclass(frozen=True, eq=False)
class Reference(Op):
    """Where a step reads rows from outside itself."""

    _INPUTS = ()
    table: str
    names: tuple[str, ...]

    @staticmethod
    def to(columns: Sequence[str]) -> "Reference":
        return Reference(fresh(), tuple(columns))

    def with_inputs(self, *inputs: Op) -> Self:
        return self  # it is known by its identity

    def _columns(self) -> tuple[str, ...]:
        return self.names


@dataclass(frozen=True, eq=False)
class Recursion(Op):
    """The rows of `seed`, and of `step` over the rows of the round before, until a round has none."""

    seed: Op
    step: Op
    #: What the step reads: the last round's rows, the result so far, and each plan that is the same in all rounds.
    working: Reference
    recurring: Reference
    invariants: Mapping[Reference, Op]
    #: UNION, and not UNION ALL: a round passes on only what has changed the result.
    is_distinct: bool
    #: For USING KEY: the result has one row for each key, and each other column is an aggregate of all its rows.
    keys: tuple[str, ...] = ()
    calls: Mapping[str, Call] = field(default_factory=dict)
    #: How often the planner has made one task of these rows, or of more that they are part of.
    attempts: int = 0

    @property
    def inputs(self) -> tuple[Op, ...]:
        return (self.seed, *self.invariants.values())

    def with_inputs(self, *inputs: Op) -> Self:
        return replace(self, seed=inputs[0], invariants=dict(zip(self.invariants, inputs[1:], strict=True)))

    def _columns(self) -> tuple[str, ...]:
        return self.working.names

    @property
    def reads_result(self) -> bool:
        return self.recurring in self.step.walk()

    @property
    def holds_result(self) -> bool:
        """Whether a round depends on more than the one before."""
        return self.is_distinct or bool(self.keys) or self.reads_result

    @property
    def first_round(self) -> Op:
        """For estimates only, since it reads the seed twice."""
        rows = {**self.invariants, self.working: self.seed, self.recurring: self.seed}
        return self.noted("first round", lambda _: filled(self.step, rows))


def filled(step: Op, rows: Mapping[_Part, Op]) -> Op:
    """The plan with other plans in place of some of its parts."""
    done: dict[Op, Op] = {part: select(op, part.columns) for part, op in rows.items()}
    for op in step.walk():
        if op not in done:
            done[op] = op.with_inputs(*(done[child] for child in op.inputs))
    return done[step]
