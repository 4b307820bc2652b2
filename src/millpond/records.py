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


class _Method:
    """Stands in its class until it is looked up, and then puts there the method of a twin with the same fields."""

    def __init__(self, owner: Any, name: str, is_frozen: bool) -> None:
        self._owner, self._name, self._is_frozen = owner, name, is_frozen

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        owner, name, fields = self._owner, self._name, dataclasses.fields(self._owner)
        members: dict[str, object] = {each.name: copy.copy(each) for each in fields}
        members |= {"__annotations__": {each.name: each.type for each in fields}, "__doc__": owner.__name__}
        members |= {"__post_init__": None} if hasattr(owner, "__post_init__") else {}
        options = _NO_METHODS | {_OPTIONS[name]: True, "frozen": self._is_frozen and name == "__init__"}
        method = vars(dataclasses.dataclass(**options)(type(owner.__name__, (), members)))[name]
        setattr(owner, name, method)
        return method.__get__(instance, kind)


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
            setattr(record, name, _Method(record, name, frozen) if frozen or name != "__hash__" else None)
    for name in ("__setattr__", "__delattr__") if frozen else ():
        setattr(record, name, _refuse_change)
    return record


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _declared
