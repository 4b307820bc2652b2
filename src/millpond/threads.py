"""Threads under a memory ceiling, against which the whole of each stack counts."""

import contextlib
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def small_stacks(size: int = 256 << 10) -> Iterator[None]:
    """For the threads that are started meanwhile."""
    usual = threading.stack_size(size)
    try:
        yield
    finally:
        threading.stack_size(usual)
