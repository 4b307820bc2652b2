"""A sort that must be shuffled: send the strings of a column that has few as their numbers, and restore them after.

Before: Sort(t, k). After: Project(Sort(Project(t, k, the number of s), k), k, s by its number).
"""

from millpond.datatype import VARCHAR, DataType
from millpond.plan.expressions import cast, column, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Op, Project, Sort
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import codes_of, estimated_count
from millpond.plan.split.exchange.clustering import KeyRanges
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "strings sent as their numbers"


def applies(op: Op, goal: Goal) -> bool:
    return isinstance(op, Sort) and not goal.holds(own_need(op).state) and is_cheap(op.child) and bool(_few(op))


async def rewritten(planner: Planner, op: Sort, goal: Goal) -> Op | None:
    rows, first = op.child, op.keys[0].column
    if KeyRanges(rows, first, 4).prunes(rows, first):  # nothing will be shuffled
        return None
    sent, restored = {name: column(name) for name in op.columns}, {name: column(name) for name in op.columns}
    for name in _few(op):
        if codes := await codes_of(planner, rows, name, goal):
            kind = DataType("UTINYINT" if len(codes) < 255 else "SMALLINT")
            sent[small := fresh()] = cast(sql(f"{codes.of(sent.pop(name).sql)} + 1"), kind)
            restored[name] = cast(sql(f"({codes.values})[{small}]"), VARCHAR)
    return Project(op.with_inputs(Project(rows, sent)), restored) if set(sent) != set(restored) else None


def _few(op: Sort) -> list[str]:
    """The strings that the rows only carry, and that seem to have few values."""
    strings = (name for name, values in shape(op).columns.items() if values.type.kind == "VARCHAR")
    return [name for name in strings if estimated_count(op.child, name) and all(key.column != name for key in op.keys)]
