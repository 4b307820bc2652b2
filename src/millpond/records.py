"""`dataclass` for private classes. It is the standard one, but compiles each method when that is first used.

The standard one compiles six methods for a frozen class as its module loads. A short query uses few of them, and the
rest took nearly half of the time in which its three processes started.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

#: The option that makes `dataclasses` write each method.
_OPTIONS = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "unsafe_hash"}
_NO_METHODS = dict.fromkeys(_OPTIONS.values(), False)


def _deferred(owner: Any, name: str, is_frozen: bool) -> Callable[..., Any]:
    """Stands in its class until it is called, and then puts there the method of a twin with the same fields.

    A descriptor would not do: Python drops an exception from the lookup of `__eq__`, even one raised for a signal.
    """

    def first_call(*arguments: object, **keywords: object) -> Any:
        fields = dataclasses.fields(owner)
        members: dict[str, object] = {each.name: copy.copy(each) for each in fields}
        members |= {"__annotations__": {each.name: each.type for each in fields}, "__doc__": owner.__name__}
        members |= {"__post_init__": None} if hasattr(owner, "__post_init__") else {}
        options = _NO_METHODS | {_OPTIONS[name]: True, "frozen": is_frozen and name == "__init__"}
        method = vars(dataclasses.dataclass(**options)(type(owner.__name__, (), members)))[name]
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
    record: type = dataclasses.dataclass(**_NO_METHODS, **options)(kind)
    own = set(vars(record))
    for name, is_wanted in {"__init__": True, "__repr__": repr, "__eq__": eq, "__hash__": eq}.items():
        if is_wanted and name not in own:
            setattr(record, name, _deferred(record, name, frozen) if frozen or name != "__hash__" else None)
    for name in ("__setattr__", "__delattr__") if frozen else ():
        setattr(record, name, _refuse_change)
    return record


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _declared
