"""The tree behind an expression, and the SQL that one of its nodes becomes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from millpond.api.expr.values import constant, plain
from millpond.errors import QueryError
from millpond.sqltext import identifier

if TYPE_CHECKING:
    from millpond.api.expr.scope import Scope
    from millpond.api.expr.step import Step

T = TypeVar("T")
NOT_CONSTANT: Any = object()


@dataclass(frozen=True)
class Sql:
    """Text that is safe as an operand: a name, a call, or something in brackets."""

    text: str
    #: Where it is known without asking DuckDB.
    type: str | None = None
    #: The Python value, if it is one.
    value: Any = NOT_CONSTANT
    is_volatile: bool = False
    #: Cheaper text that is zero exactly when this is.
    zero_like: str | None = None
    #: The operator, if the text is operands joined by it, in brackets.
    joined_by: str | None = None
    #: Which rows an aggregate of it is to see, and in which order.
    where: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    is_distinct: bool = False

    def __str__(self) -> str:
        return self.text

    @property
    def changes_rows(self) -> bool:
        return bool(self.where or self.order or self.is_distinct)


#: A `scalar` works on its inputs' values. The first input of an `over` sees the partitions that the others name.
Kind = Literal["scalar", "column", "aggregate", "window", "over"]


@dataclass(eq=False, repr=False)
class Node:
    #: Takes a scope and each input's SQL. For an `over`, it takes the inputs themselves.
    build: Callable[..., Sql | str]
    inputs: tuple["Node", ...] = ()
    kind: Kind = "scalar"
    #: The name of its column, or how to make it from that of its first input.
    label: str | Callable[[str], str] | None = None
    #: For what only a frame can tell: gives the nodes that this one stands for there.
    expand: Callable[..., list["Node"]] | None = None
    #: Whether an input that stands for several columns makes as many arguments, and not as many nodes.
    gathers: bool = False
    #: Whether it is the user's SQL, which means in an aggregation what it means in SQL's.
    is_text: bool = False
    name: str = field(init=False)
    varies_by_row: bool = field(init=False)
    has_aggregate: bool = field(init=False)

    def __post_init__(self) -> None:
        first = self.inputs[0].name if self.inputs else "literal"
        self.name = self.label(first) if callable(self.label) else first if self.label is None else self.label
        varies = self.kind != "scalar" or any(node.varies_by_row for node in self.inputs)
        self.varies_by_row = varies and self.kind != "aggregate"
        self.has_aggregate = self.kind == "aggregate" or any(node.has_aggregate for node in self.inputs)


def column(name: str) -> Node:
    """For a name that is known to be right."""
    return Node(lambda scope: Sql(identifier(name), scope.step.schema.get(name)), kind="column", label=name)


def value(given: Any) -> Node:
    text, built_in = constant(given), plain(given)
    known = {bool: "BOOLEAN", str: "VARCHAR", float: "DOUBLE"}.get(type(given))
    if type(given) is int and abs(given) < 1 << 63:
        known = "INTEGER" if abs(given) < 1 << 31 else "BIGINT"
    return Node(lambda _: Sql(text, known, built_in))


def named(node: Node, label: str | Callable[[str], str]) -> Node:
    return Node(_same, (node,), label=label, is_text=node.is_text)


def deferred(expand: Callable[..., list[Node]], *inputs: Node) -> Node:
    """`expand` takes the step, and for each input the nodes that it stands for."""
    return Node(_same, inputs, expand=expand)


def resolve(root: Node, step: "Step") -> list[Node]:
    """One node for each column that `root` makes from the step's frame, with every name checked."""

    def one(node: Node, inputs: list[list[Node]]) -> list[Node]:
        if node.expand:
            return node.expand(step, *inputs)
        if not inputs:
            return [node]
        is_text = node.build is _same and all(found.is_text for found in inputs[0])
        if node.gathers:
            return [replace(node, inputs=tuple(found for several in inputs for found in several))]
        counts = {len(found) for found in inputs} - {1}
        if len(counts) > 1:
            raise QueryError("the parts of an expression stand for different numbers of columns")
        count = counts.pop() if counts else 1
        return [replace(node, inputs=tuple(f[n % len(f)] for f in inputs), is_text=is_text) for n in range(count)]

    return fold(root, lambda node: node.inputs, one)


def substituted(root: Node, old: Node, new: Node) -> Node:
    def one(node: Node, inputs: list[Node]) -> Node:
        return new if node is old else replace(node, inputs=tuple(inputs))

    return fold(root, lambda node: node.inputs, one)


def fold(root: Node, inputs: Callable[[Node], Sequence[Node]], combine: Callable[[Node, list[T]], T]) -> T:
    """Bottom up and without recursion, since a loop easily chains a thousand operators."""
    done: dict[Node, T] = {}
    for node in _bottom_up(root, inputs):
        done[node] = combine(node, [done[found] for found in inputs(node)])
    return done[root]


def _bottom_up(root: Node, inputs: Callable[[Node], Sequence[Node]]) -> Iterator[Node]:
    seen: set[Node] = set()
    stack = [(root, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((found, False) for found in reversed(inputs(node)))]


def _same(_: "Scope", operand: Sql) -> Sql:
    return operand
