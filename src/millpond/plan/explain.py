"""A plan as text: its stages, their pieces and their memory, as predicted before anything runs."""

from collections.abc import Sequence

from millpond.plan.functions import is_mergeable
from millpond.plan.memory import needs, plan_need
from millpond.plan.operators import Aggregate, Join, Limit, Op, Opaque, Project, Shared, Sort, Union, Window
from millpond.plan.shapes import shape
from millpond.plan.shortcuts.rules import shortcut_for
from millpond.plan.split.goal import Goal
from millpond.sizes import format_size


def explain(partitions: Sequence[Op], goal: Goal, earlier: Sequence[tuple[Sequence[Op], int]] = ()) -> str:
    """`earlier` has the partitions of what is stored first, each with the number of buckets that it goes into."""
    blocks: list[str] = []
    is_whole = True
    for ops, buckets in (*earlier, (partitions, 1)):
        explainer = _Explainer(ops[0], goal, blocks)
        explainer.stage(ops[0])
        is_whole &= explainer.is_whole
        blocks[-1] += f"\n  ... and alike for the rest of {len(ops)} partitions" * (len(ops) > 1)
        blocks[-1] += f"\n  ... shuffled into {buckets} partitions" * (buckets > 1)
    footer = f"Each task has {format_size(goal.capacity)} and {_count(goal.threads, 'thread')}."
    return "\n".join([*blocks, footer + " Piece counts are settled from real sizes as stages finish." * (not is_whole)])


class _Explainer:
    def __init__(self, root: Op, goal: Goal, blocks: list[str]) -> None:
        self._goal, self._blocks = goal, blocks
        self._own = dict(needs(root))
        self.is_whole = goal.is_met_by(root)
        self._stages: dict[Op, int] = {}

    def stage(self, op: Op) -> int:
        if op not in self._stages:
            lines: list[str] = []
            members: list[Op] = []
            self._describe(op, 1, lines, members)
            state = sum(self._own[member].state for member in members if member in self._own)
            cut = next((member for member in members if self._way(member)), None)
            pieces = self._goal.count(cut, state) if cut else 1 if self.is_whole else self._goal.parts_for(op)
            memory = state / (pieces if cut else 1) + plan_need(op).buffers * self._goal.threads
            spills = ", part of it spilled" if memory > self._goal.capacity else ""
            self._stages[op] = number = len(self._blocks) + 1
            head = f"Stage {number}: {_count(pieces, 'piece')}, predicted memory {format_size(memory)} each{spills}"
            self._blocks.append("\n".join([head, *lines]))
        return self._stages[op]

    def _describe(self, op: Op, depth: int, lines: list[str], members: list[Op]) -> None:
        members.append(op)
        way = self._way(op)
        if not isinstance(op, Project):
            state = self._own[op].state if op in self._own else 0
            facts = [f"~{shape(op).rows:,.0f} rows", *([f"holds {format_size(state)}"] if state >= 1024 else [])]
            facts += [f"unsplit: {op.reason}"] if isinstance(op, Opaque) else [f"split {way}"] if way else []
            facts += [f"shortcut: {name}"] if op in self._own and (name := shortcut_for(op, self._goal)) else []
            lines.append(f"{'  ' * depth}{op.label}  ({', '.join(facts)})")
            depth += 1
        for child in op.inputs:
            is_stored = not self.is_whole and (way or isinstance(op, Shared | Opaque))
            if is_stored and plan_need(child).state:
                lines.append(f"{'  ' * depth}rows of stage {self.stage(child)}")
            else:
                self._describe(child, depth, lines, members)

    def _way(self, op: Op) -> str | None:
        goal = self._goal
        if self.is_whole or op not in self._own or isinstance(op, Limit | Union | Shared):
            return None
        if not self._own[op].state or (not goal.forced and goal.holds(self._own[op].state, 0.5)):
            return None
        match op:
            case Sort() | Window(partition=()):
                return "by ranges of its order"
            case Aggregate(keys=()):
                return "by input" if all(map(is_mergeable, op.calls.values())) else "by changing the algorithm"
            case Join(keys=()):
                return "by slices of both sides"
        return "by key"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
