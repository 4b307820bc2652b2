"""Users' own code, as both the client and executors see it."""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any

MILLPOND_FOLDER = os.path.dirname(__file__) + os.sep
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    MILLPOND_FOLDER,
)


def is_library_file(path: str) -> bool:
    return path.startswith((*_INSTALLED, "<frozen ")) or "-packages" in path


def is_own_file(path: str | None) -> bool:
    """As opposed to an installed one, which nobody edits."""
    return path is not None and path.endswith(".py") and not is_library_file(path)


def own_modules() -> dict[str, str]:
    """The loaded ones, with their files."""
    files = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items()))
    return {name: path for name, path in files if isinstance(path, str) and is_own_file(path)}


def cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Callable[..., Any]:
    """Unpickles a function that was under `functools.lru_cache`."""
    wrapper: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return wrapper
