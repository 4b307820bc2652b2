"""Where an expression stands, which decides what its aggregates and windows become."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from millpond.api.expr.nodes import NOT_CONSTANT, Node, Sql, fold
from millpond.api.expr.step import Step
from millpond.errors import QueryError

# Longer text is computed once and not repeated, or nesting would double it at each level.
_REPEATABLE = 200


@dataclass(frozen=True)
class Scope:
    step: Step
    #: The groups that aggregates and windows work in.
    partition: tuple[str, ...] = ()
    #: The order in a group, if it is not the frame's.
    order: tuple[str, ...] | None = None
    #: Whether there is one row for each group. If not, an aggregate's value is set beside each row.
    is_grouped: bool = False
    #: What the expression is for, if that leaves no room for a subquery under it.
    confined_to: str | None = None

    def render(self, root: Node) -> Sql:
        return fold(root, lambda node: node.inputs if node.kind == "scalar" else (), self._one)

    def values(self, node: Node) -> Sql:
        """For a place that needs one value for each row."""
        return _whole(self.render(node))

    def type_of(self, sql: Sql) -> str:
        return self.step.type_of(sql)

    def once(self, sql: Sql) -> Sql:
        """The same value, in a form that may be written several times."""
        is_cheap = sql.value is not NOT_CONSTANT or (len(sql.text) <= _REPEATABLE and not sql.is_volatile)
        if is_cheap or self.is_grouped or self.confined_to:
            return sql
        name = self.step.computed(sql.text, is_volatile=sql.is_volatile)
        return replace(sql, text=name, is_volatile=False, zero_like=None, joined_by=None)

    def aggregate(self, function: str, *args: Sql | str, only: str | None = None, in_order: bool = False) -> str:
        """An aggregate over the rows that its arguments ask for, and for which `only` holds."""
        asked = _merged([arg for arg in args if isinstance(arg, Sql)])
        where = (*asked["where"], *([only] if only else []))
        order = asked["order"] or (self.row_order() if in_order and not asked["is_distinct"] else ())
        if asked["is_distinct"] and in_order and not asked["order"]:
            order = (f"{args[0]} ASC NULLS FIRST",)
        inside = "DISTINCT " * asked["is_distinct"] + ", ".join(map(str, args))
        inside += f" ORDER BY {', '.join(order)}" if order and in_order else ""
        return self.place(f"{function}({inside})" + (f" FILTER (WHERE {' AND '.join(where)})" if where else ""))

    def place(self, call: str) -> str:
        """An aggregate call, as it can stand here."""
        if self.is_grouped:
            return call
        self.step.reorders = True
        return self.window(call, order=())

    def window(self, call: str, frame: str = "", order: Sequence[str] | None = None) -> str:
        self.check_room()
        return self.step.window(call, self.partition, self.order if order is None else order, frame)

    def check_room(self) -> None:
        if self.confined_to:
            raise QueryError(f"{self.confined_to} works on one value at a time, and takes no aggregate or window")

    def row_order(self) -> tuple[str, ...]:
        self.check_room()
        return self.order or (self.step.position(),)

    @property
    def rows(self) -> "Scope":
        """The scope of an aggregate's arguments."""
        return replace(self, is_grouped=False)

    def _one(self, node: Node, inputs: list[Sql]) -> Sql:
        if node.kind == "over":
            return _sql(node.build(self.rows, *node.inputs))
        if node.kind != "scalar":
            if node.inputs and node.inputs[0].has_aggregate and not node.inputs[0].varies_by_row:
                raise QueryError(f"{node.name!r} is already one value, and cannot be aggregated again")
            render = self.rows.render if node.kind == "aggregate" else self.rows.values
            return _sql(node.build(self, *map(render, node.inputs)))
        result = _sql(node.build(self, *inputs))
        if inputs and result.text == inputs[0].text and not any(operand.changes_rows for operand in inputs[1:]):
            return result  # an alias, or a call that only chooses rows
        if any(operand.is_distinct for operand in inputs):
            raise QueryError("only an aggregate or an alias can follow unique()")
        is_volatile = any(operand.is_volatile for operand in (result, *inputs))
        return replace(result, **_merged([result, *inputs]), is_volatile=is_volatile)


def _sql(built: Sql | str) -> Sql:
    return Sql(built) if isinstance(built, str) else built


def _whole(sql: Sql) -> Sql:
    if sql.changes_rows:
        raise QueryError(
            "an expression's filter, head, tail, drop_nulls, unique or sort needs an aggregate after it, "
            "unless it is all that is selected; to change the rows of a frame, use the frame's verbs"
        )
    return sql


def _merged(operands: Sequence[Sql]) -> dict[str, Any]:
    return {
        "where": tuple(dict.fromkeys(term for operand in operands for term in operand.where)),
        "order": next((operand.order for operand in operands if operand.order), ()),
        "is_distinct": any(operand.is_distinct for operand in operands),
    }
