"""Numbers in the smallest types that hold them, while they are stored, sorted or grouped.

DuckDB does the like only for some operators, and only over a single file. Plans keep their own types throughout: the
casts are added as a piece becomes SQL.
"""

from collections.abc import Mapping
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.columns import fixed_width, smaller_type
from millpond.plan.expressions import cast, column
from millpond.plan.operators import (
    JOINS_NOTHING,
    Aggregate,
    Call,
    Filter,
    Join,
    Limit,
    Op,
    Project,
    Scan,
    Sort,
    Union,
    Unnest,
    Window,
    extend,
)
from millpond.plan.shapes import shape
from millpond.records import dataclass

# A window that could run as it is written is worth rendering if it has this many rows, and loses this share of each.
_FEWEST_ROWS, _LEAST_SAVING = 2_000_000, 1 / 4


@dataclass(frozen=True)
class Narrowing:
    own: DataType
    small: DataType


def narrowing(op: Op, name: str) -> Narrowing | None:
    """For a column that comes unchanged from a source which vouches for a smaller type."""
    match op:
        case Scan():
            small = op.source.narrow_type(op.fields[name])
            return Narrowing(op.source.schema[op.fields[name]], small) if small else None
        case Project():
            return narrowing(op.child, below) if (below := op.items[name].name) else None
        case Union():
            found = {narrowing(part, name) for part in op.parts}
            return found.pop() if len(found) == 1 else None
        case Aggregate() if name not in op.keys:
            return None
        case Filter() | Unnest() | Aggregate() | Window() | Sort() | Limit() | Join():
            return next((narrowing(rows, name) for rows in op.inputs if name in rows.columns), None)
    return None


def narrowed(op: Op) -> Op:
    """The same rows, with each operator that holds its input between a cast to small types and the cast back."""
    operators = list(op.walk())
    if not all(isinstance(below, (*JOINS_NOTHING, Join)) for below in operators):
        return op
    limited = {below.child for below in operators if isinstance(below, Limit)}  # a sort there must stay in its clause
    done: dict[Op, Op] = {}
    for below in operators:
        held = [] if below in limited else [(rows, name) for rows in below.inputs for name in _held(below, rows)]
        found = {name: each for rows, name in held if (each := narrowing(rows, name))}
        inputs = tuple(done[rows] for rows in below.inputs)
        done[below] = below if inputs == below.inputs and not found else _between_casts(below, inputs, found)
    return done[op]


def pays_to_narrow(op: Op) -> bool:
    """By estimates alone. With joins, DuckDB's own order may be worth more."""

    def is_worthy(window: Window) -> bool:
        rows = shape(window.child)
        sizes = ((c, smaller_type(c.type, c.magnitude)) for c in rows.columns.values())
        saving = sum(c.width - (fixed_width(small) or 0) for c, small in sizes if small)
        return bool(window.order) and rows.rows >= _FEWEST_ROWS and saving >= rows.width() * _LEAST_SAVING

    operators = list(op.walk())
    is_plain = all(isinstance(below, JOINS_NOTHING) for below in operators)
    return is_plain and any(isinstance(below, Window) and is_worthy(below) for below in operators)


def _between_casts(op: Op, inputs: tuple[Op, ...], found: Mapping[str, Narrowing]) -> Op:
    smaller = {name: cast(column(name), each.small) for name, each in found.items()}
    op = op.with_inputs(*(extend(rows, {n: smaller[n] for n in rows.columns if n in smaller}) for rows in inputs))
    if found and isinstance(op, Window | Aggregate) and not (isinstance(op, Aggregate) and op.sorted_as):
        op = replace(op, calls={name: _on_own_types(each, found) for name, each in op.calls.items()})
    return extend(op, {name: cast(column(name), each.own) for name, each in found.items() if name in op.columns})


def _held(op: Op, rows: Op) -> list[str]:
    """The columns of one input that the operator only compares and carries, or gives to a call as they are."""
    names: tuple[str, ...] = ()
    computed_on: frozenset[str] = frozenset()
    match op:
        case Sort() | Aggregate(sorted_as=dict()):  # the runs of a sort are cast back as lists
            names = rows.columns
        case Aggregate() if all(below.source.is_arrow for below in rows.walk() if isinstance(below, Scan)):
            names, computed_on = op.keys, _computed_on(op.calls)  # over a file, a cast would stop a join's filter
        case Window() if op.partition or op.order:
            order = [key.column for key in op.order] if any(map(_measures_order, op.calls.values())) else []
            names, computed_on = rows.columns, _computed_on(op.calls).union(order)
        case Join() if op.asof:
            names, computed_on = rows.columns, computed_on.union(*(term.columns for term in op.residual))
    return [name for name in names if name not in computed_on]


def _measures_order(each: Call) -> bool:
    frame = each.frame
    has_distance = frame is not None and frame.unit == "RANGE" and bool(frame.start.offset or frame.end.offset)
    return has_distance or each.function == "fill"


def _computed_on(calls: Mapping[str, Call]) -> frozenset[str]:
    offsets = (end.offset for each in calls.values() if each.frame for end in (each.frame.start, each.frame.end))
    nested = (arg for each in calls.values() for arg in each.args if not arg.name)
    filling = (key.column for each in calls.values() if each.function == "fill" for key in each.order)
    return frozenset(filling).union(*(expr.columns for expr in (*offsets, *nested) if expr))


def _on_own_types(each: Call, found: Mapping[str, Narrowing]) -> Call:
    return replace(each, args=tuple(cast(a, found[a.detail].own) if a.name in found else a for a in each.args))
