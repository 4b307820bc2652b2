"""A sort that must be shuffled: send each column in the smallest type that holds its values, and restore it after.

Before: Sort(t, k). After: Project(Sort(Project(t, k, n::INTEGER, the number of s), k), k, n::BIGINT, s by its number).
DuckDB does the like when it sorts a file, but has no statistics of stored rows.
"""

from millpond.datatype import VARCHAR, DataType
from millpond.plan.columns import fixed_width
from millpond.plan.expressions import cast, column, fresh, sql
from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Op, Project, Sort, call
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.encoding.codes import codes_of, estimated_count
from millpond.plan.split.exchange.clustering import KeyRanges
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner

NAME = "columns sent in their smallest types"
_INTEGER_BITS = {"TINYINT": 7, "SMALLINT": 15, "INTEGER": 31, "BIGINT": 62}


def applies(op: Op, goal: Goal) -> bool:
    if not isinstance(op, Sort) or goal.holds(own_need(op).state) or not is_cheap(op.child):
        return False
    return bool(_savings(op))


async def rewritten(planner: Planner, op: Sort, goal: Goal) -> Op | None:
    rows, first, types = op.child, op.keys[0].column, await planner.types(op.child)
    if KeyRanges(rows, first, 4).prunes(rows, first):  # nothing will be shuffled
        return None
    sent, restored = {name: column(name) for name in op.columns}, {name: column(name) for name in op.columns}
    numbers = [name for name in _savings(op) if types[name].kind != "VARCHAR"]
    for name, size in (await _magnitudes(planner, rows, numbers, goal)).items():
        if smaller := _smaller(types[name], size):
            sent[small := fresh()] = cast(sent.pop(name), smaller)
            restored[name] = cast(column(small), types[name])
    for name in (name for name in _savings(op) if name not in numbers):
        if codes := await codes_of(planner, rows, name, goal):
            kind = DataType("UTINYINT" if len(codes) < 255 else "SMALLINT")
            sent[small := fresh()] = cast(sql(f"{codes.of(sent.pop(name).sql)} + 1"), kind)
            restored[name] = cast(sql(f"({codes.values})[{small}]"), VARCHAR)
    return Project(op.with_inputs(Project(rows, sent)), restored) if set(sent) != set(restored) else None


def _savings(op: Sort) -> dict[str, float]:
    """The bytes that statistics promise for each column that could be smaller."""
    savings = {}
    for name, values in shape(op).columns.items():
        if values.type.kind == "VARCHAR" and estimated_count(op.child, name):
            savings[name] = values.width - 1
        elif values.low is not None and values.high is not None:
            smaller = _smaller(values.type, max(-values.low, values.high))
            savings |= {name: values.width - (fixed_width(smaller) or 0)} if smaller else {}
    return {name: saving for name, saving in savings.items() if all(key.column != name for key in op.keys)}


async def _magnitudes(planner: Planner, rows: Op, names: list[str], goal: Goal) -> dict[str, float]:
    ends = {fresh(): call(end, name) for name in names for end in ("min", "max")}
    sizes = Project(Aggregate(rows, (), ends), {end: sql(f"coalesce(abs({end}::DOUBLE), 0)") for end in ends})
    known = (shape(rows).columns[name] for name in names)
    guess = [tuple(abs(end or 0) for values in known for end in (values.low, values.high))]
    (found,) = await planner.rows(prune(sizes, sizes.columns), goal, guess=guess) if names else [()]
    return dict(zip(names, map(max, found[::2], found[1::2]), strict=True))


def _smaller(data_type: DataType, size: float) -> DataType | None:
    """The smallest type with room for values of this size, if it is smaller."""
    options: dict[DataType, float] = {}
    if data_type.kind == "DECIMAL" and (scale := data_type.scale) <= 9:
        options = {DataType.decimal(digits, scale): 0.99 * 10 ** (digits - scale) for digits in (9, 18)}
    elif data_type.kind in ("INTEGER", "BIGINT", "HUGEINT"):
        options = {DataType(kind): 1 << bits for kind, bits in _INTEGER_BITS.items()}
    best = next((option for option, room in options.items() if size < room), data_type)
    return best if (fixed_width(best) or 0) < (fixed_width(data_type) or 0) else None
