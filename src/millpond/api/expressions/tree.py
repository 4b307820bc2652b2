"""An expression as data: frozen nodes that can be printed, compared and walked. Nothing here knows a frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, fields
from operator import attrgetter
from typing import Any, ClassVar, Literal, Self, TypeVar

from millpond.api.arguments import values
from millpond.api.expressions.kinds import DOUBLE
from millpond.datatype import BIGINT, BOOLEAN, INTEGER, VARCHAR, DataType
from millpond.plan.duck.fragments import Fragment
from millpond.records import dataclass

T = TypeVar("T")
#: What a node has one value for: each row, each group, or whatever its inputs have one for.
Grain = Literal["row", "group", "inputs"]


@dataclass(frozen=True, repr=False)
class ExprNode:
    #: Whether an input that stands for several columns makes as many inputs, and not as many nodes.
    is_variadic: ClassVar[bool] = False

    inputs: tuple["ExprNode", ...] = field(default=(), kw_only=True)
    # These follow from the inputs, and hold once selectors are expanded. They are stored, since a loop in a user's
    # program easily makes a tree too deep to recurse into.
    name: str = field(init=False, compare=False)
    varies_by_row: bool = field(init=False, compare=False)
    has_aggregate: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        name, grain = self.own_name, self.grain
        if name is None:
            name = self.inputs[0].name if self.inputs else "literal"
        varies = any(node.varies_by_row for node in self.inputs) if grain == "inputs" else grain == "row"
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "varies_by_row", varies)
        object.__setattr__(self, "has_aggregate", grain == "group" or any(node.has_aggregate for node in self.inputs))

    @property
    def own_name(self) -> str | None:
        """The name of its column, unless that is its first input's."""
        return None

    @property
    def grain(self) -> Grain:
        return "inputs"

    def __repr__(self) -> str:
        return fold(self, lambda node, inputs: f"{type(node).__name__}({', '.join([*node._details(), *inputs])})")

    def _details(self) -> list[str]:
        return [repr(getattr(self, each.name)) for each in fields(self) if each.compare and each.name != "inputs"]


@dataclass(frozen=True, repr=False)
class ColumnRef(ExprNode):
    """A column that the frame is known to have."""

    grain = "row"
    column: str

    @property
    def own_name(self) -> str:
        return self.column


@dataclass(frozen=True, repr=False)
class Constant(ExprNode):
    sql: str
    #: Where it is known without asking DuckDB.
    type: DataType | None
    value: Any = field(compare=False)


@dataclass(frozen=True, repr=False)
class Alias(ExprNode):
    alias: str

    @property
    def own_name(self) -> str:
        return self.alias


@dataclass(frozen=True, repr=False)
class UserSql(ExprNode):
    """One expression of the user's SQL, whose columns are checked."""

    text: str
    fragment: Fragment = field(compare=False)

    @property
    def own_name(self) -> str:
        return self.fragment.alias or (self.fragment.path[-1] if self.fragment.path else self.text)

    @property
    def grain(self) -> Grain:
        return "row" if self.fragment.varies_by_row else "group" if self.fragment.has_aggregate else "inputs"


@dataclass(frozen=True, repr=False)
class Template(ExprNode):
    """SQL with `{0}` for its first input, and so on. It must hold no text of the user's."""

    text: str
    type: DataType | None = None


@dataclass(frozen=True, repr=False)
class CallNode(ExprNode):
    """Names a module's function, never a closure, and the plain values that are that function's keywords."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], /, *inputs: ExprNode, **options: Any) -> Self:
        return cls(function, tuple(options.items()), inputs=inputs)

    def _details(self) -> list[str]:
        return [self.function.__name__, *(f"{key}={value!r}" for key, value in self.options)]


class ScalarCall(CallNode):
    """Its function, from `operations`, takes a scope and each input's SQL, and gives its own."""


class VariadicCall(ScalarCall):
    is_variadic = True


class AggregateCall(CallNode):
    """As `ScalarCall`, for one value from the rows of a group."""

    grain = "group"


class WindowCall(CallNode):
    """As `ScalarCall`, for a value in each row that depends on other rows."""

    grain = "row"


class Selector(CallNode):
    """Stands for any number of nodes, which only a frame can tell.

    Its function takes the verb's query and, for each input, the nodes that this stands for.
    """


class Over(ExprNode):
    """Its first input within the groups of the second, a `PartitionBy`, and in the order of a third, an `OrderBy`."""

    grain = "row"


class PartitionBy(ExprNode):
    is_variadic = True


class OrderBy(ExprNode):
    """Its inputs are `OrderKey`s."""

    is_variadic = True


@dataclass(frozen=True, repr=False)
class OrderKey(ExprNode):
    descending: bool
    nulls_last: bool


@dataclass(frozen=True, repr=False)
class ListLambda(ExprNode):
    """A function of DuckDB's that computes `body` for each item of its input. The body is a tree of its own."""

    function: str
    body: ExprNode


class ListItem(ExprNode):
    """The item, in the body of a `ListLambda`."""


def constant(given: Any) -> Constant:
    known = {bool: BOOLEAN, str: VARCHAR, float: DOUBLE}.get(type(given))
    if type(given) is int and abs(given) < 1 << 63:
        known = INTEGER if abs(given) < 1 << 31 else BIGINT
    return Constant(values.constant(given), known, values.plain(given))


def named(node: ExprNode, name: str) -> Alias:
    return Alias(name, inputs=(node,))


def is_user_sql(node: ExprNode) -> bool:
    """Such a node means in an aggregation what it means in SQL's."""
    while isinstance(node, Alias):
        node = node.inputs[0]
    return isinstance(node, UserSql)


_Inputs = Callable[[ExprNode], Sequence[ExprNode]]


def walk(root: ExprNode, inputs: _Inputs = attrgetter("inputs")) -> Iterator[ExprNode]:
    """Each node once, after its inputs. Nodes are told apart by identity: two calls of `random()` are two draws."""
    seen: set[int] = set()
    stack = [(root, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            stack += [(node, True), *((found, False) for found in reversed(inputs(node)))]


def fold(root: ExprNode, combine: Callable[[ExprNode, list[T]], T], inputs: _Inputs = attrgetter("inputs")) -> T:
    """`combine` is given each node of the walk, and what it gave for that node's inputs."""
    done: dict[int, T] = {}
    for node in walk(root, inputs):
        done[id(node)] = combine(node, [done[id(found)] for found in inputs(node)])
    return done[id(root)]
