"""Many readers or one writer."""

import contextlib
import threading
from collections.abc import Iterator


class ReadWriteLock:
    """Readers never wait for a waiting writer, so a reader may take it twice. Any thread may release it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers, self._is_written, self._is_shared = 0, False, False
        #: The thread inside `held(write=True)`, which may also read.
        self._owner: int | None = None

    def acquire(self, *, write: bool) -> None:
        with self._changed:
            if write:
                self._changed.wait_for(lambda: not self._is_written and not self._readers)
                self._is_written = True
            else:
                self._changed.wait_for(lambda: not self._is_written or self._is_shared or self._is_own())
                self._readers += 1

    def release(self, *, write: bool) -> None:
        with self._changed:
            if write:
                self._is_written, self._is_shared, self._owner = False, False, None
            else:
                self._readers -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def held(self, *, write: bool) -> Iterator[None]:
        if not write and self._is_own():
            yield
            return
        self.acquire(write=write)
        try:
            if write:
                self._owner = threading.get_ident()
            yield
        finally:
            self.release(write=write)

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """For the writer: other threads may read until it calls `exclude_readers`. None may write.

        Leaving waits for no reader, so that a failure or Ctrl-C before anything was written ends the statement at once.
        """
        with self._changed:
            was_shared, self._is_shared = self._is_shared, True
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._is_shared = was_shared

    def exclude_readers(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_shared or not self._readers)
            self._is_shared = False

    def _is_own(self) -> bool:
        return self._owner == threading.get_ident()
