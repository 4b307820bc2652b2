"""The call of the user's program that is under way, by which a frame's queries are named."""

import inspect
import os
import sys
from types import FrameType
from typing import NamedTuple

from millpond.modules import MILLPOND_FOLDER, is_library_file

_SHOWN_CHARACTERS = 80
_COMMANDS = os.path.join(MILLPOND_FOLDER, "cli", "")
# These have public functions. Elsewhere only methods are, and a function is a generator that one has returned.
_FUNCTIONS = tuple(os.path.join(MILLPOND_FOLDER, "api", name) for name in ("default.py", "dataframe.py"))


class UserCall(NamedTuple):
    """Its parts are empty where they are unknown, as on the command line."""

    #: Such as `filter('a > 1')`; or a statement.
    text: str = ""
    #: Such as `job.py:12`.
    place: str = ""
    is_sql: bool = False


def user_call() -> UserCall:
    frame: FrameType | None = sys._getframe()
    entry = sys._getframe()
    while frame and (is_library_file(path := frame.f_code.co_filename) or _is_generated(frame)):
        if path.startswith(_COMMANDS):
            return UserCall()
        entry, frame = frame if path.startswith(MILLPOND_FOLDER) else entry, frame.f_back
    return UserCall(_written(entry), f"{os.path.basename(path)}:{frame.f_lineno}") if frame else UserCall()


def _is_generated(frame: FrameType) -> bool:
    """As the `__init__` of a dataclass is. `python -c` gives the same name to the user's code."""
    return frame.f_code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"


def _written(entry: FrameType) -> str:
    """With its first argument alone, since a later one may be a connection's password."""
    code, name = entry.f_code, entry.f_code.co_name.strip("_")
    is_method = "." in code.co_qualname
    if not (is_method or code.co_filename in _FUNCTIONS):
        return ""
    names, more, _, values = inspect.getargvalues(entry)
    rest = values.get(more or "")
    given = [*map(values.get, names[is_method : code.co_argcount]), *(rest if isinstance(rest, tuple) else ())]
    first = given[0] if given else None
    if isinstance(first, str | int | os.PathLike):
        shown = repr(os.fspath(first) if isinstance(first, os.PathLike) else first)
        return f"{name}({shown if len(shown) <= _SHOWN_CHARACTERS else '...'})"
    return f"{name}({getattr(first, '__name__', '') if callable(first) else ''})"
