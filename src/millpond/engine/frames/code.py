"""Users' functions on their way to executors."""

import contextlib
import filecmp
import functools
import hashlib
import inspect
import linecache
import marshal
import os
import pickle
import shutil
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle
from xxhash import xxh3_128

from millpond.engine.jobs.fingerprint import is_cached
from millpond.engine.session.engine import Engine
from millpond.errors import QueryError
from millpond.modules import cached, own_modules
from millpond.records import dataclass
from millpond.tasks import Code
from millpond.tasks.dispatch import MODULES


@dataclass(frozen=True, eq=False)
class Shipped:
    """Its file lasts as long as this object."""

    code: Code


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps what a traceback needs: the names of files, which cloudpickle drops, and the lines of notebooks' cells."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.cells: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if is_cached(value) and (value.__module__ == "__main__" or "<" in value.__qualname__):  # it cannot be imported
            return cached, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, types.CodeType):
            return super().reducer_override(value)
        if not os.path.isfile(value.co_filename):
            self.cells[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


def ship(
    engine: Engine,
    function: Any,
    arguments: Sequence[Any] = (),
    keywords: Mapping[str, Any] | None = None,
    name: str = "",
) -> Shipped:
    """The function as it is now, with the values that it has captured. The arguments are a class's, or come first."""
    if not callable(function):
        raise QueryError(f"a function or a class was expected, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function):
        raise QueryError(f"the function {name_of(function)} is async; call it through asyncio.run in a plain one")
    contents, name = (function, tuple(arguments), dict(keywords or {})), name or name_of(function)
    folder = engine.runtime.scratch.new_folder("code")
    if engine.runtime.is_cluster:
        _copy_own_modules(engine.runtime.scratch.path / MODULES)
    try:
        with open(folder / "pickle", "wb") as file:
            pickle.dump([os.path.abspath(entry) for entry in sys.path], file)
            (pickler := _Pickler(file)).dump(contents)
            pickle.dump(pickler.cells, file)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        shutil.rmtree(folder)
        raise QueryError(
            f"the function {name} cannot be sent to an executor: {error}. "
            "Open files, connections and locks belong in the __init__ of a class, which runs there"
        ) from None
    with open(folder / "pickle", "rb") as written:
        content = hashlib.file_digest(written, xxh3_128).hexdigest()
    digest = engine.durability.code_digest(contents, content)
    shipped = Shipped(Code(name, str(folder / "pickle"), digest, content))
    engine.runtime.scratch.tie(folder, shipped)
    return shipped


def _copy_own_modules(folder: Path) -> None:
    """For nodes that do not have the user's files."""
    for name, path in own_modules().items():
        parts = name.split(".") + ["__init__"] * path.endswith("__init__.py")
        copy = folder.joinpath(*parts).with_suffix(".py")
        with contextlib.suppress(FileNotFoundError):  # deleted since it was imported
            if name != "__main__" and not (copy.exists() and filecmp.cmp(path, copy)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy)


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
