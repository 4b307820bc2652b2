"""`dataclass` for private classes. The standard one collects the fields, but each method is made when it is first used.

The standard one compiles six methods for a frozen class as its module loads. A short query uses few of them, and the
rest took nearly half of the time in which its three processes started. Here only `__init__` is compiled at all.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field
from typing import TYPE_CHECKING, Any

_Method = Callable[..., Any]


def _init(owner: Any, fields: Sequence[Field[Any]]) -> _Method:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    positional, named, body = list[str](), list[str](), list[str]()
    for each in fields:
        name, is_made = each.name, each.default_factory is not MISSING
        scope[f"_{name}_default"], scope[f"_{name}_factory"] = each.default, each.default_factory
        has_default = is_made or each.default is not MISSING
        if each.init:
            (named if each.kw_only else positional).append(f"{name}=_{name}_default" if has_default else name)
        given = name if each.init else f"_{name}_default"
        if each.init or has_default:
            value = f"_{name}_factory() if {given} is _MISSING else {given}" if is_made else given
            body.append(f"_set(self, {name!r}, {value})")
    body += ["self.__post_init__()" if hasattr(owner, "__post_init__") else "pass"]
    exec(f"def __init__({', '.join(['self', *positional, *['*'] * bool(named), *named])}): {'; '.join(body)}", scope)
    method: _Method = scope["__init__"]
    return method


def _compared(fields: Sequence[Field[Any]]) -> Callable[[object], tuple[object, ...]]:
    """The class comes twice, so that it is a tuple however few the fields are."""
    return operator.attrgetter("__class__", "__class__", *(each.name for each in fields if each.compare))


def _eq(_owner: type, fields: Sequence[Field[Any]]) -> _Method:
    key = _compared(fields)
    return lambda self, other: key(self) == key(other) if other.__class__ is self.__class__ else NotImplemented


def _hash(_owner: type, fields: Sequence[Field[Any]]) -> _Method:
    key = _compared(fields)
    return lambda self: hash(key(self)[2:])


def _repr(_owner: type, fields: Sequence[Field[Any]]) -> _Method:
    names = [each.name for each in fields if each.repr]
    return lambda self: f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


_MAKERS = {"__init__": _init, "__repr__": _repr, "__eq__": _eq, "__hash__": _hash}


def _deferred(owner: Any, name: str) -> _Method:
    """Stands in its class until it is called, and then puts the method there.

    A descriptor would not do: Python drops an exception from the lookup of `__eq__`, even one raised for a signal.
    """

    def first_call(*arguments: object, **keywords: object) -> Any:
        method = _MAKERS[name](owner, dataclasses.fields(owner))
        method.__qualname__ = f"{owner.__qualname__}.{name}"
        setattr(owner, name, method)
        return method(*arguments, **keywords)

    return first_call


def _refuse_change(_instance: object, name: str, *_value: object) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _declared(
    kind: Any = None, /, *, frozen: bool = False, eq: bool = True, repr: bool = True, **options: bool
) -> type | Callable[[type], object]:
    if kind is None:
        return functools.partial(_declared, frozen=frozen, eq=eq, repr=repr, **options)
    kind.__doc__ = kind.__doc__ or kind.__name__  # or one would be made from its signature
    record: type = dataclasses.dataclass(init=False, repr=False, eq=False, **options)(kind)
    own = set(vars(record))
    for name, is_wanted in {"__init__": True, "__repr__": repr, "__eq__": eq, "__hash__": eq}.items():
        if is_wanted and name not in own:
            setattr(record, name, _deferred(record, name) if frozen or name != "__hash__" else None)
    for name in ("__setattr__", "__delattr__") if frozen else ():
        setattr(record, name, _refuse_change)
    return record


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _declared
