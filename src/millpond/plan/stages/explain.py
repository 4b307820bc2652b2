"""A plan as text: the stages that the rules ask for when every need is met with an estimate."""

import itertools
from collections.abc import Mapping, Sequence

from millpond.plan.memory import needs, plan_need
from millpond.plan.operators import ROW_WISE, Op, Opaque, Project, Scan, Whole
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.rules import SHORTCUT
from millpond.plan.sources.stored import Stored
from millpond.plan.split.goal import SPILLING, Goal
from millpond.plan.split.planner import Planner
from millpond.plan.stages.backend import Binder
from millpond.plan.stages.cutting import StagePiece, cut, uncut
from millpond.plan.stages.estimator import Estimator
from millpond.plan.stages.writing import Write
from millpond.sizes import format_size

# Pieces of one stage differ where some hold a hot key, or are the parts of a union.
_MOST_SHOWN = 3


class Explainer(Estimator):
    samples_functions = False

    def __init__(self, planner: Planner, binder: Binder) -> None:
        # Whether a piece is split once more hangs on real sizes, and guessing at it could take thousands of stages.
        planner.deepest, planner.observers = 1, (*planner.observers, self._note)
        planner.most_rounds, planner.on_weighing = 1, self._note_weighing
        super().__init__(planner, binder)
        self._blocks: list[str] = []
        #: The rules that have applied, for each stage that is being cut.
        self._applied: list[list[str]] = []
        #: And the shortcuts that were weighed.
        self._weighed: list[list[str]] = []

    async def stage(self, writes: Sequence[Write], goal: Goal) -> None:
        self._applied.append([])
        self._weighed.append([])
        pieces = await cut(self.planner, whole := uncut(writes, goal)[0])
        self.add(whole, pieces, self._applied.pop(), self._weighed.pop(), len(writes))

    def add(
        self,
        whole: StagePiece,
        pieces: Sequence[StagePiece],
        rules: Sequence[str] = (),
        weighed: Sequence[str] = (),
        partitions: int = 1,
    ) -> None:
        """A stage, and the pieces that it was cut into."""
        self.writes.append(pieces[0].write)
        memory, goal = max(((_memory(piece), piece.goal) for piece in pieces), key=lambda pair: pair[0])
        spills = ", part of it spilled" if memory > goal.capacity else ""
        count = _count(len(pieces), "piece")
        lines = [f"Stage {len(self.writes)}: {count}, predicted memory {format_size(memory)} each{spills}"]
        lines += [f"  Planned by: {'; '.join(dict.fromkeys(rules))}"] if rules else []
        lines += dict.fromkeys(weighed)
        if not any(rule.startswith(SHORTCUT) for rule in rules) and (ways := whole.goal.for_sql().ways(whole.op)):
            lines.append(f"  Weighed: {_times(ways)}" + "; spilling would not suffice" * (SPILLING not in ways))
        kinds = _alike([piece.write for piece in pieces])
        for first, *others in kinds[:_MOST_SHOWN]:
            lines += [f"  {_count(1 + len(others), 'piece')} like this:"] if len(kinds) > 1 else []
            lines += _tree(first, {op: need.state for op, need in needs(first.inputs[0])}, 1)
        lines += ["  ... and pieces of other kinds"] if len(kinds) > _MOST_SHOWN else []
        lines += [f"  ... and alike for the rest of {partitions} partitions"] if partitions > 1 else []
        self._blocks.append("\n".join(lines))

    def text(self, goal: Goal) -> str:
        footer = f"Each task has {format_size(goal.capacity)} and {_count(goal.threads, 'thread')}."
        if len(self._blocks) > 1:
            footer += " Later stages are settled from real sizes as earlier ones finish."
        return "\n".join([*self._blocks, footer])

    def _note(self, rule: str, _before: Op, _after: Sequence[Op]) -> None:
        """A split rule ends after those that it has called on, and is listed before them."""
        rules = self._applied[-1]
        rules.insert(sum(name.startswith(SHORTCUT) for name in rules), rule)

    def _note_weighing(self, op: Op, ways: Mapping[str, float]) -> None:
        while isinstance(op, ROW_WISE):
            op = op.child
        self._weighed[-1].append(f"  Weighed for {op.label}: {_times(ways)}")


def _times(ways: Mapping[str, float]) -> str:
    return "; ".join(f"{way} ~{seconds:,.1f} s" for way, seconds in sorted(ways.items(), key=lambda pair: pair[1]))


def _memory(piece: StagePiece) -> float:
    return plan_need(piece.op).total(piece.goal.threads)


def _tree(op: Op, states: dict[Op, float], depth: int) -> list[str]:
    """Projections are left out, and of inputs that are alike only the first is shown."""
    if isinstance(op, Project):
        return _tree(op.child, states, depth)
    shown = op.child if isinstance(op, Whole) else op
    facts = [f"~{shape(shown.child if isinstance(shown, Write) else shown).rows:,.0f} rows"]
    facts += [f"holds {format_size(states[shown])}"] if states.get(shown, 0) >= 1024 else []
    facts += [f"unsplit: {op.reason}"] if isinstance(op, Opaque | Whole) else []
    lines = [f"{'  ' * depth}{_label(shown)}  ({', '.join(facts)})"]
    for first, *others in _alike(shown.inputs) if len(shown.inputs) > 2 else ([child] for child in shown.inputs):
        lines += _tree(first, states, depth + 1)
        lines += [f"{'  ' * (depth + 1)}... and {len(others)} more alike"] if others else []
    return lines


def _label(op: Op) -> str:
    if isinstance(op, Scan) and isinstance(op.source, Stored):
        stages = {-part.shard.id for part in op.source.parts}
        if len(stages) == 1 and min(stages) > 0:
            return f"Scan rows of stage {min(stages)}"
    return op.label


def _alike(ops: Sequence[Op]) -> list[list[Op]]:
    """Grouped by the operators that they are made of."""
    groups: dict[tuple[str, ...], list[Op]] = {}
    for op in ops:
        kinds = (type(below).__name__ for below in op.walk() if not isinstance(below, Project))
        groups.setdefault(tuple(kind for kind, _ in itertools.groupby(kinds)), []).append(op)
    return list(groups.values())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
