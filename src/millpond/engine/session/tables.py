"""The names under which a session's SQL reads Delta and Iceberg tables."""

import itertools
import weakref
from typing import Any

#: A name starts so, and goes on with the table's path, its name in a catalog, or `#` and the number of a handle.
MARK = "table:"


class TableNames:
    def __init__(self) -> None:
        self._handles: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._numbers = itertools.count(1)
        self._kept: list[object] = []

    def add(self, handle: object) -> str:
        self._handles[name := f"{MARK}#{next(self._numbers)}"] = handle
        return name

    def get(self, name: str) -> Any:
        return self._handles.get(name)

    def keep(self, name: str) -> None:
        """For as long as the session lasts, since a view has it."""
        self._kept.append(self.get(name))
