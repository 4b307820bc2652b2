"""A thread that notes where users' Python is, on whichever threads DuckDB calls it."""

import contextlib
import gc
import os
import sys
import threading
import time
from types import FrameType
from typing import Self

from millpond.modules import MILLPOND_FOLDER
from millpond.threads import small_stacks

# Each sample takes the interpreter's lock from the function, so the pace slows from this to that as a task goes on.
_FIRST_INTERVAL = 0.02
_LAST_INTERVAL = 0.1
_SLOWING = 1.05
# A profile passes through the worker, whose memory no ceiling guards.
_MOST_STACKS = 200
_MOST_FRAMES = 32
_LONGEST_NAME = 120

# What Millpond itself calls, on the way to a function and back.
_PLUMBING = sys.stdlib_module_names | {"cloudpickle", "duckdb", "numpy", "pandas", "polars", "psutil", "pyarrow"}


class Sampler:
    def __init__(self) -> None:
        #: The seconds for which each stack was seen, outermost frame first.
        self.stacks: dict[tuple[str, ...], float] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="millpond-sampler", daemon=True)

    def __enter__(self) -> Self:
        with small_stacks(), contextlib.suppress(RuntimeError):  # no room for a thread
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        last, interval = time.perf_counter(), _FIRST_INTERVAL
        while not self._stop.wait(interval):
            interval = min(_LAST_INTERVAL, interval * _SLOWING)
            # Weighted by the time that has passed, since one call into C may have held the lock for all of it.
            seconds = time.perf_counter() - last
            last += seconds
            with contextlib.suppress(MemoryError):
                for stack in filter(None, _stacks()):
                    while stack not in self.stacks and len(self.stacks) >= _MOST_STACKS and len(stack) > 1:
                        stack = stack[:-1]
                    self.stacks[stack] = self.stacks.get(stack, 0) + seconds


def _stacks() -> list[tuple[str, ...]]:
    # Python 3.11 can deadlock if it collects garbage while it lists frames, and DuckDB's threads come and go.
    collects = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if collects:
            gc.enable()
    del frames[threading.get_ident()]  # it refers to this dictionary, which would keep every frame's values alive
    return [_users_part(frame) for frame in frames.values()]


def _users_part(innermost: FrameType | None) -> tuple[str, ...]:
    """From the function that Millpond called inwards. Of a library, only the call into it is kept."""
    frames = []
    while innermost:
        frames.append(innermost)
        innermost = innermost.f_back
    names: list[str] = []
    users_package, caller = None, ""
    for frame in reversed(frames):
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if code.co_filename.startswith(MILLPOND_FOLDER):
            caller = "millpond"
            continue
        if not caller:  # not on Millpond's behalf, or not yet
            continue
        name = code.co_qualname.rpartition("<locals>.")[2]
        is_installed = "-packages" in code.co_filename and package != users_package
        is_library = package in _PLUMBING or (is_installed and (bool(names) or caller != "millpond"))
        if not is_library:
            users_package = users_package or package
            place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
            names.append(f"{name} ({place})"[:_LONGEST_NAME])
        elif caller == "user":
            names.append(f"{name} ({package})"[:_LONGEST_NAME])
        caller = "library" if is_library else "user"
    return tuple(names[:_MOST_FRAMES])
