"""What every expression has, and how arguments become nodes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from millpond.api.expr import nodes, values
from millpond.api.expr.nodes import Kind, Node, Sql
from millpond.api.expr.scope import Scope
from millpond.api.expr.step import Step
from millpond.api.expr.text import sort_text, text_node
from millpond.errors import QueryError

if TYPE_CHECKING:
    from millpond.api.base import FrameBase

T = TypeVar("T")
Flags = bool | Sequence[bool]
_NO_ARRAYS = "an array cannot be laid beside a frame's rows; make it a frame and join, or write an expression"


class ExprBase:
    def __init__(self, node: Node, frames: Iterable["FrameBase"] = ()) -> None:
        self._node = node
        #: Those whose columns were taken as `frame.name`, for `compute`.
        self._frames = tuple({id(frame): frame for frame in frames}.values())

    def _with(self, build: Callable[..., Sql | str], *others: Any, kind: Kind = "scalar") -> Self:
        """`build` takes a scope, this expression's SQL, and that of the others, for which a string is a value."""
        return self._of(Node(build, (self._node, *map(operand, others)), kind), *others)

    def _of(self, node: Node, *others: Any) -> Self:
        return type(self)(node, frames_of([self, *others]))

    def _sql(self, template: str, *others: Any, type: str | None = None) -> Self:
        """`template` has `{0}` for this expression, and so on. It must hold no text of the user's."""

        def build(scope: Scope, *operands: Sql) -> Sql:
            ready = (scope.once(sql) if template.count(f"{{{n}}}") > 1 else sql for n, sql in enumerate(operands))
            return Sql(template.format(*ready), type)

        return self._with(build, *others)


def operand(given: Any) -> Node:
    """A string is a value."""
    if isinstance(given, ExprBase):
        return given._node
    if isinstance(given, list | tuple) and any(isinstance(item, ExprBase) for item in given):
        return Node(lambda _, *items: f"[{', '.join(map(str, items))}]", tuple(map(operand, given)), gathers=True)
    return nodes.value(given)


def expression(given: Any, hint: str = "") -> Node:
    """A string is a column or SQL."""
    if values.is_array(given):
        raise TypeError(_NO_ARRAYS)
    return text_node(given, hint) if isinstance(given, str) else operand(given)


def expressions(given: Iterable[Any], named: Mapping[str, Any] | None = None) -> list[Node]:
    """The arguments of a call such as `select`."""
    listed = [expression(item) for item in flattened(given)]
    return listed + [nodes.named(expression(item), name) for name, item in (named or {}).items()]


def arguments(given: Iterable[Any], named: Mapping[str, Any]) -> list[ExprBase]:
    """In a form that can be read twice, which a generator cannot."""
    return list(map(ExprBase, expressions(given, named)))


def resolved(step: Step, given: Iterable[Any], named: Mapping[str, Any] | None = None) -> list[Node]:
    return [found for node in expressions(given, named) for found in nodes.resolve(node, step)]


def flattened(given: Iterable[Any]) -> Iterator[Any]:
    for item in given:
        if isinstance(item, Mapping):
            raise TypeError("a dict is not an expression; name expressions with keywords, as in f(**named)")
        if values.is_array(item) or isinstance(item, list):
            listed = values.members(item)
            if any(isinstance(member, bool if isinstance(item, list) else int | float) for member in listed):
                raise TypeError(_NO_ARRAYS)
            item = listed
        is_several = isinstance(item, Iterable) and not isinstance(item, str | bytes | ExprBase)
        yield from flattened(item) if is_several else [item]


def frames_of(given: Iterable[Any]) -> list["FrameBase"]:
    found: list[FrameBase] = []
    for item in given:
        found += item._frames if isinstance(item, ExprBase) else frames_of(item) if type(item) in (list, tuple) else ()
    return found


def ordering(keys: Iterable[Any], descending: Flags, nulls_last: Flags) -> Node:
    """A node whose SQL has the keys as its `order`. NULLs are first, unless a key's own SQL has a direction."""
    given = list(flattened(keys))
    if not given:
        raise QueryError("give at least one column to sort by")
    flags = list(zip(_each(descending, given, "descending"), _each(nulls_last, given, "nulls_last"), strict=True))

    def expand(step: Step) -> list[Node]:
        found, directions = [], []
        for key, (is_down, is_last) in zip(given, flags, strict=True):
            said = sort_text(key, step) if isinstance(key, str) else [(n, None, None) for n in resolved(step, [key])]
            for node, down, last in said:
                last = (is_last or down is not None) if last is None else last
                found.append(node)
                directions.append(direction(is_down if down is None else down, last))

        def build(_: Scope, *keys: Sql) -> Sql:
            # A constant would be taken for a column's number.
            texts = (key.text if n.varies_by_row else f"coalesce({key})" for key, n in zip(keys, found, strict=True))
            return Sql("NULL", order=tuple(f"{text} {way}" for text, way in zip(texts, directions, strict=True)))

        return [Node(build, tuple(found))]

    return nodes.deferred(expand)


def direction(descending: bool, nulls_last: bool) -> str:
    return f"{'DESC' if descending else 'ASC'} NULLS {'LAST' if nulls_last else 'FIRST'}"


def chosen(name: str, given: Any, choices: Mapping[Any, T]) -> T:
    if given not in choices:
        raise QueryError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return choices[given]


def whole_number(name: str, given: Any, least: int | None = None) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(given).__name__}")
    if least is not None and given < least:
        raise QueryError(f"{name} must be at least {least}, not {given}")
    return int(given)


def _each(flags: Flags, keys: Sequence[Any], name: str) -> list[bool]:
    listed = list(flags) if isinstance(flags, Iterable) else [flags] * len(keys)
    if len(listed) != len(keys):
        raise QueryError(f"{name} has {len(listed)} values for {len(keys)} keys")
    return list(map(bool, listed))
