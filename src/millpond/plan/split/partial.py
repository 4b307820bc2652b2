"""An aggregate in two phases: partial results from any part of the rows, then their merge.

Before: avg(x), count(*) by k. After: finalize(combine(state)), sum(n) by k, over avg(x)'s state and count(*) by k.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.plan.expressions import Expr, Type, column, fresh, sql
from millpond.plan.functions import MERGED_BY
from millpond.plan.operators import Aggregate, Call, Op, Project, call, extend
from millpond.plan.split.context import Context


class TwoPhases:
    """For an aggregate all of whose calls are mergeable."""

    def __init__(self, context: Context, op: Aggregate) -> None:
        self._op, self._types = op, context.types(op)
        self._names = {name: fresh() for name in op.calls}
        calls = {
            self._names[name]: replace(c, order=(), exports_state=c.function not in MERGED_BY)
            for name, c in op.calls.items()
        }
        self._partial = Aggregate(op.child, op.keys, calls, rows_per_group=op.rows_per_group)
        self._states = [name for name, c in calls.items() if c.exports_state]
        self._partial_types = context.types(self._partial) if self._states else {}
        self._input_types = context.types(op.child) if self._states else {}

    def partial(self, rows: Op) -> Op:
        """States travel as ordinary structs: Arrow drops their type, and can crash on some."""
        plain = {name: sql(self._partial_types[name].cast(name)) for name in self._states}
        return extend(self._partial.with_inputs(rows), plain)

    def merge(self, partials: Op, keys: tuple[str, ...]) -> Aggregate:
        """`keys` may be fewer than the aggregate's own."""
        states = {name: self._as_state(name, self._partial.calls[name]) for name in self._states}
        functions = {name: MERGED_BY.get(c.function, "combine_aggr") for name, c in self._op.calls.items()}
        calls = {name: call(function, self._names[name]) for name, function in functions.items()}
        return Aggregate(extend(partials, states), keys, calls)

    def finish(self, merged: Op) -> Op:
        def result(name: str) -> Expr:
            if name in self._op.keys:
                return column(name)
            value = f"finalize({name})" if self._names[name] in self._states else name
            is_count = self._op.calls[name].function in ("count", "count_star")  # of no partial results, too
            return sql(self._types[name].cast(f"coalesce({value}, 0)" if is_count else value))

        return Project(merged, {name: result(name) for name in merged.columns})

    def _as_state(self, name: str, original: Call) -> Expr:
        args = ", ".join(_typed_null(arg, self._input_types) for arg in original.args)
        return sql(f'cast_to_type({name}, (SELECT system.main."{original.function}"({args}) EXPORT_STATE))')


def _typed_null(arg: Expr, types: Mapping[str, Type]) -> str:
    return types[arg.name].cast("NULL") if arg.name else arg.sql
