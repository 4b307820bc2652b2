"""How far down one split by key reaches.

An aggregate over a join on the same key needs one split, not two. A region is the operators that such a key passes
through; where it stops, an input is cut.
"""

from collections.abc import Iterator, Sequence

from millpond.plan.memory import own_need
from millpond.plan.operators import Aggregate, Filter, Join, Lateral, Op, Project, Unnest, Window
from millpond.records import dataclass

Keys = tuple[str, ...]


@dataclass(frozen=True)
class Region:
    op: Op
    keys: Keys
    #: None where `op` is an input to be cut.
    below: tuple["Region", ...] | None = None

    def cuts(self) -> list["Region"]:
        return [self] if self.below is None else [cut for region in self.below for cut in region.cuts()]

    @property
    def state(self) -> float:
        """The memory that the split shares out."""
        return 0 if self.below is None else own_need(self.op).state + sum(region.state for region in self.below)

    @property
    def is_shallow(self) -> bool:
        return all(region.below is None for region in self.below or ())

    def over(self, inputs: Sequence[Op]) -> Op:
        """The region's operators over new inputs, one for each cut."""
        return self._rebuilt(iter(inputs))

    def _rebuilt(self, inputs: Iterator[Op]) -> Op:
        if self.below is None:
            return next(inputs)
        return self.op.with_inputs(*(region._rebuilt(inputs) for region in self.below))


def region(op: Op, keys: Sequence[Keys], worth: float) -> Region:
    """The region under `op`, given the keys of each of its inputs. It takes in operators with `worth` bytes or more."""
    return Region(op, (), tuple(_grow(child, names, worth) for child, names in zip(op.inputs, keys, strict=True)))


def _grow(op: Op, keys: Keys, worth: float) -> Region:
    passed = passed_down(op, keys)
    if passed is not None:
        grown = region(op, passed, worth)
        if own_need(op).state >= worth or not grown.is_shallow:
            return grown
    return Region(op, keys)


def passed_down(op: Op, keys: Keys) -> list[Keys] | None:
    """The keys of each input, if running `op` on one range of them gives just its output for that range."""
    match op:
        case Filter() | Unnest() | Lateral() if set(keys) <= set(op.child.columns):
            return [keys]
        case Project():
            names = tuple(name for key in keys if (name := op.items[key].name))
            return [names] if len(names) == len(keys) else None
        case Aggregate(sets=None) if set(keys) <= set(op.keys):
            return [keys]
        case Window() if set(keys) <= set(op.partition):
            return [keys]
        case Join() if op.kind not in ("full", "mark"):
            # A side that an outer join pads with NULLs no longer has the key that its rows were cut by.
            pairs = {key.left: key for key in op.keys if op.kind != "right"}
            pairs |= {key.right: key for key in op.keys if op.kind not in ("left", "single")}
            if all(key in pairs for key in keys):
                return [tuple(pairs[key].left for key in keys), tuple(pairs[key].right for key in keys)]
    return None
