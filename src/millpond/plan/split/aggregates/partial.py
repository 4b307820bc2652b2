"""An aggregate in two phases: partial results from any part of the rows, then their merge.

Before: avg(x), count(*) by k. After: finalize(combine(state)), sum(n) by k, over avg(x)'s state and count(*) by k.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.functions import COUNTS, MERGED_BY
from millpond.plan.operators import Aggregate, Call, Frame, Op, Project, SortKey, Window, call, extend, select
from millpond.plan.split.planner import Planner
from millpond.records import dataclass


@dataclass(frozen=True)
class PartialState:
    """An aggregate's state. It travels as an ordinary struct: Arrow drops its type, and can crash on some."""

    #: Gives the struct for a group.
    exporting: Call
    #: SQL that has the state's own type.
    example: str

    def restored(self, name: str) -> Expression:
        return Expression("state", (column(name),), self.example, lambda: f"cast_to_type({name}, {self.example})")

    def combining(self, name: str) -> Call:
        return Call("combine_aggr", (self.restored(name),))


async def states_of(planner: Planner, rows: Op, calls: Mapping[str, Call]) -> dict[str, PartialState]:
    if not calls:
        return {}
    exported = {name: replace(c, order=(), frame=None, around=("", " EXPORT_STATE")) for name, c in calls.items()}
    structs, inputs = await planner.types(Aggregate(rows, (), exported)), await planner.types(rows)

    def state(name: str, c: Call) -> PartialState:
        args = ", ".join(_typed_null(arg, inputs) for arg in c.args)
        example = f'(SELECT system.main."{c.function}"({args}) EXPORT_STATE)'
        as_struct = "CAST(", f" EXPORT_STATE AS {structs[name].name})"
        return PartialState(replace(c, around=as_struct), example)

    return {name: state(name, c) for name, c in exported.items()}


class TwoPhases:
    """For an aggregate all of whose calls are mergeable."""

    @staticmethod
    async def of(planner: Planner, op: Aggregate) -> "TwoPhases":
        by_state = {name: c for name, c in op.calls.items() if c.function not in MERGED_BY}
        return TwoPhases(op, await planner.types(op), await states_of(planner, op.child, by_state))

    def __init__(self, op: Aggregate, types: Mapping[str, DataType], states: Mapping[str, PartialState]) -> None:
        self._op, self._types, self._states = op, types, states
        self._names = {name: fresh() for name in op.calls}
        self._partial_calls = {self._names[name]: replace(c, order=()) for name, c in op.calls.items()}
        self._merging_calls = {
            name: call(MERGED_BY[c.function], self._names[name])
            for name, c in op.calls.items()
            if c.function in MERGED_BY
        }
        for name, state in self._states.items():
            self._partial_calls[self._names[name]] = state.exporting
            self._merging_calls[name] = replace(state.combining(self._names[name]), around=("finalize(", ")"))

    def partial(self, rows: Op) -> Aggregate:
        return replace(self._op, child=rows, calls=self._partial_calls, is_partial=True)

    def merge(self, partials: Op, keys: tuple[str, ...]) -> Aggregate:
        """`keys` may be fewer than the aggregate's own."""
        return Aggregate(partials, keys, {name: self._merging_calls[name] for name in self._op.calls})

    def merge_within(self, partials: Op, order: tuple[SortKey, ...], frame: Frame) -> Op:
        """For each group, the merge of the groups in a window's frame around it."""
        names = {name: fresh() if name in self._states else name for name in self._op.calls}
        calls = {names[name]: replace(c, frame=frame, around=("", "")) for name, c in self._merging_calls.items()}
        results = {name: sql(f"finalize({state.restored(names[name]).sql})") for name, state in self._states.items()}
        return select(extend(Window(partials, (), order, calls), results), self._op.columns)

    def finish(self, merged: Op) -> Op:
        def result(name: str) -> Expression:
            if name in self._op.keys:
                return column(name)
            is_count = self._op.calls[name].function in COUNTS  # of no partial results, too
            return sql(self._types[name].cast(f"coalesce({name}, 0)" if is_count else name))

        return Project(merged, {name: result(name) for name in merged.columns})


def _typed_null(arg: Expression, types: Mapping[str, DataType]) -> str:
    return types[arg.name].cast("NULL") if arg.name else arg.sql
