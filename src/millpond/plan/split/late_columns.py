"""Computing wide columns after rows have been shuffled or sorted, and not before.

Before: Sort(Project(t, k, repeat(s, 100)), k). After: Project(Sort(t, k), k, repeat(s, 100)).
"""

from collections.abc import Sequence

from millpond.plan.operators import Filter, Op, Project
from millpond.plan.shapes import shape


def layers(op: Op, keys: Sequence[str]) -> list[Op]:
    """`op`, and below it each input that has the same rows and the keys under the same names."""
    match op:
        case Project() if all(op.items[key].name == key for key in keys):
            if not any(expr.is_volatile for expr in op.items.values()):
                return [op, *layers(op.child, keys)]
        case Filter() if op.condition.sql == "(true)":  # it only corrects an estimate
            return [op, *layers(op.child, keys)]
    return [op]


def narrowest(op: Op, keys: Sequence[str]) -> Op:
    """The narrowest of the layers, if it is under half as wide as `op`; else `op`."""
    found = min(layers(op, keys), key=lambda layer: shape(layer).width())
    return found if shape(found).width() < shape(op).width() / 2 else op


def replaced(op: Op, old: Op, new: Op) -> Op:
    """`op` with one of its layers replaced, and without the corrections above that."""
    if op is old:
        return new
    below = replaced(op.inputs[0], old, new)
    return below if isinstance(op, Filter) else op.with_inputs(below)
