"""What a frame is made of: SQL steps, and tables that SQL cannot name. Nothing here runs."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import field, replace
from typing import Self

from millpond.engine.actions.calls import UserCall, user_call
from millpond.plan.duck.tokens import tokens
from millpond.records import dataclass
from millpond.tasks import Parameters

#: Each column's name and type.
Schema = Sequence[tuple[str, str]]
#: Lists the built-in functions whose names the session's macros have too. That may cost a question.
Shadowed = Callable[[], Set[str]]

_numbers = itertools.count(1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Relation:
    inputs: tuple["Relation", ...] = ()
    #: What the SQL of later steps calls it. It is one that no table would have, since it would hide that table.
    name: str = field(default_factory=lambda: f"frame_{next(_numbers)}_mp_")
    made_by: UserCall = field(default_factory=user_call)

    def with_inputs(self, *inputs: "Relation") -> Self:
        return replace(self, inputs=inputs)

    def lineage(self) -> "Relation":
        """What makes the same rows without keeping any stored ones alive; its own inputs are left as they are."""
        return self

    def recipe(self) -> object:
        """What tells it from others of its kind, beside its inputs and the files that it reads."""
        return type(self).__name__

    def walk(self) -> list["Relation"]:
        """Every relation once, inputs first. Not recursive, since a loop in a user's program makes long chains."""
        found: dict[Relation, None] = {}
        stack: list[Relation] = [self]
        while stack:
            if pending := [child for child in stack[-1].inputs if child not in found]:
                stack += reversed(pending)
            else:
                found[stack.pop()] = None
        return list(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(Relation):
    """A query that reads its inputs by their names."""

    sql: str
    parameters: Parameters | None = None
    #: Whether it runs once for each partition of its inputs.
    is_partial: bool = False

    def text(self, shadowed: Shadowed) -> str:
        """The SQL as it is to be bound."""
        return self.sql

    def recipe(self) -> object:
        return functools.reduce(
            lambda text, read: text.replace(read.name, "input"), self.inputs, self.sql
        ), self.parameters


class Blocks:
    """A frame's steps, gathered into queries. Steps are common tables of one query wherever they can be."""

    def __init__(self, root: Step) -> None:
        self.root, self._order = root, root.walk()
        self._readers: dict[Relation, list[Relation]] = {relation: [] for relation in self._order}
        for relation in self._order:
            for child in relation.inputs:
                self._readers[child].append(relation)
        self._head: dict[Relation, Relation] = {}
        for relation in reversed(self._order):
            readers = self._readers[relation]
            heads = {self._head[reader] for reader in readers}
            is_inline = _is_plain(relation) and all(isinstance(r, Step) and not r.is_partial for r in readers)
            self._head[relation] = heads.pop() if is_inline and len(heads) == 1 else relation

    def text(self, head: Step, shadowed: Shadowed) -> str:
        steps = (step for step in self._order if self._head[step] is head and step is not head)
        tables = {step.name: step.text(shadowed) for step in steps if isinstance(step, Step)}
        return with_tables(tables, head.text(shadowed))

    def tables(self, head: Step) -> list[Relation]:
        """What the query reads that is no part of its text."""
        return [r for r in self._order if self._head[r] is r and head in map(self._head.get, self._readers[r])]

    def is_shared(self, relation: Relation) -> bool:
        """Whether several queries read it."""
        return len({self._head[reader] for reader in self._readers[relation]}) > 1


def _is_plain(relation: Relation) -> bool:
    return isinstance(relation, Step) and relation.parameters is None and not relation.is_partial


def with_tables(tables: Mapping[str, str], query: str) -> str:
    """The query with further common tables, before any of its own."""
    if not tables:
        return query
    listed, words = ",\n".join(f"{name} AS (\n{text}\n)" for name, text in tables.items()), tokens(query)
    if words[0].word != "with":
        return f"WITH {listed}\n{query}"
    keyword = words[words[1].word == "recursive"]
    return f"{query[: keyword.stop]} {listed},\n{query[keyword.stop :]}"


def unpinned(root: Relation) -> Relation:
    """The same rows, from a relation that keeps no persisted frame alive."""
    done: dict[Relation, Relation] = {}
    for old in root.walk():
        inputs = [done[child] for child in old.inputs]
        done[old] = (old if _same(inputs, old.inputs) else old.with_inputs(*inputs)).lineage()
    return done[root]


def _same(some: Iterable[Relation], others: Iterable[Relation]) -> bool:
    return all(one is other for one, other in zip(some, others, strict=True))
