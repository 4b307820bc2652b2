"""An aggregate in two phases: partial results from any part of the rows, then their merge.

Before: avg(x), count(*) by k. After: finalize(combine(state)), sum(n) by k, over avg(x)'s state and count(*) by k.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.plan.expressions import Expr, Type, column, fresh, sql
from millpond.plan.functions import MERGED_BY
from millpond.plan.operators import Aggregate, Call, Op, Project, call
from millpond.plan.split.context import Context


class TwoPhases:
    """For an aggregate all of whose calls are mergeable."""

    def __init__(self, context: Context, op: Aggregate) -> None:
        self._op, self._types = op, context.types(op)
        self._names = {name: fresh() for name in op.calls}
        self._partial_calls = {self._names[name]: replace(c, order=()) for name, c in op.calls.items()}
        self._merging_calls = {
            name: call(MERGED_BY[c.function], self._names[name])
            for name, c in op.calls.items()
            if c.function in MERGED_BY
        }
        if states := {name: c for name, c in op.calls.items() if c.function not in MERGED_BY}:
            self._through_states(context, states)

    def _through_states(self, context: Context, calls: Mapping[str, Call]) -> None:
        """States travel as ordinary structs: Arrow drops their type, and can crash on some."""
        exported = {name: replace(c, order=(), around=("", " EXPORT_STATE")) for name, c in calls.items()}
        structs, inputs = context.types(Aggregate(self._op.child, (), exported)), context.types(self._op.child)
        for name, c in calls.items():
            state = self._names[name]
            as_struct = "CAST(", f" EXPORT_STATE AS {structs[name].name})"
            self._partial_calls[state] = replace(c, order=(), around=as_struct)
            args = ", ".join(_typed_null(arg, inputs) for arg in c.args)
            as_state = sql(f'cast_to_type({state}, (SELECT system.main."{c.function}"({args}) EXPORT_STATE))')
            self._merging_calls[name] = Call("combine_aggr", (as_state,), around=("finalize(", ")"))

    def partial(self, rows: Op) -> Op:
        return replace(self._op, child=rows, calls=self._partial_calls, is_partial=True)

    def merge(self, partials: Op, keys: tuple[str, ...]) -> Aggregate:
        """`keys` may be fewer than the aggregate's own."""
        return Aggregate(partials, keys, {name: self._merging_calls[name] for name in self._op.calls})

    def finish(self, merged: Op) -> Op:
        def result(name: str) -> Expr:
            if name in self._op.keys:
                return column(name)
            is_count = self._op.calls[name].function in ("count", "count_star")  # of no partial results, too
            return sql(self._types[name].cast(f"coalesce({name}, 0)" if is_count else name))

        return Project(merged, {name: result(name) for name in merged.columns})


def _typed_null(arg: Expr, types: Mapping[str, Type]) -> str:
    return types[arg.name].cast("NULL") if arg.name else arg.sql
