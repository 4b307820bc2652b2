"""Waiting on the caller's thread, so that Ctrl-C always gets through.

A signal that comes just before a thread blocks does not wake it, and Python runs its handler only once it wakes.
"""

import concurrent.futures
from typing import TypeVar

_T = TypeVar("_T")
WAKING_SECONDS = 0.5


def result_of(future: concurrent.futures.Future[_T]) -> _T:
    while not future.done():
        concurrent.futures.wait([future], WAKING_SECONDS)
    return future.result()
