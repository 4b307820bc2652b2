"""Users' functions on their way to executors."""

import functools
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from millpond.engine.fingerprint import fingerprint
from millpond.engine.state import State
from millpond.errors import QueryError
from millpond.tasks import Code


@dataclass(frozen=True, eq=False)
class Shipped:
    """Its file lasts as long as this object."""

    code: Code


def ship(
    state: State, function: Any, arguments: Sequence[Any] = (), keywords: Mapping[str, Any] | None = None
) -> Shipped:
    """The function as it is now, with the values that it has captured. The arguments are a class's, or come first."""
    if not callable(function):
        raise QueryError(f"a function or a class was expected, not {type(function).__name__}")
    contents, name = (function, tuple(arguments), dict(keywords or {})), name_of(function)
    folder = state.runtime.scratch.new_folder("code")
    holder = Shipped(Code(name, str(folder / "pickle"), ""))
    state.runtime.scratch.tie(folder, holder)
    try:
        with open(holder.code.path, "wb") as file:
            pickle.dump([os.path.abspath(entry) for entry in sys.path], file)
            cloudpickle.dump(contents, file)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise QueryError(
            f"the function {name} cannot be sent to an executor: {error}. "
            "Open files, connections and locks belong in the __init__ of a class, which runs there"
        ) from None
    object.__setattr__(holder, "code", Code(name, holder.code.path, fingerprint(contents)))
    return holder


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
