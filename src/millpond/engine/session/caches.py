"""What a session remembers only to save work. Emptying any of it changes no answer."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from millpond.engine.session.memory_failures import MemoryFailures
from millpond.plan.sources.registry import Registry

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedCache(Generic[_Key, _Value]):
    """The values that were put last. Safe for threads, since the mapping is replaced and never changed."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._values: Mapping[_Key, _Value] = {}

    def get(self, key: _Key) -> _Value | None:
        return self._values.get(key)

    def put(self, key: _Key, value: _Value) -> None:
        self._values = dict([*self._values.items(), (key, value)][-self._count :])

    def get_or_make(self, key: _Key, make: Callable[[], _Value]) -> _Value:
        if (value := self.get(key)) is None:
            self.put(key, value := make())
        return value


class Caches:
    def __init__(self, most_memory_failures: int) -> None:
        #: What is known of files, by the log of settings, since those such as the time zone change how they are read.
        self.registries = BoundedCache[tuple[str, ...], Registry](1)
        #: The built-in names that macros have too, by the catalog's version.
        self.shadowed = BoundedCache[int, frozenset[str]](1)
        #: The analyses of queries without parameters, by their text. Their type is in `binding`, which imports this.
        self.analyses = BoundedCache[str, object](32)
        #: The views and macros, by the catalog's version.
        self.definitions = BoundedCache[int, list[tuple[str, str]]](1)
        #: The versions of Delta and Iceberg tables, by their located addresses.
        self.table_versions = BoundedCache[object, object](16)
        self.memory_failures = MemoryFailures(most_memory_failures)
