"""Many readers or one writer."""

import contextlib
import threading
from collections.abc import Iterator


class ReadWriteLock:
    """Readers never wait for a waiting writer, so a reader may take it twice. Any thread may release it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders = 0  # -1 for a writer

    def acquire(self, *, write: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._holders == 0 if write else self._holders >= 0)
            self._holders += -1 if write else 1

    def release(self) -> None:
        with self._changed:
            self._holders = max(0, self._holders - 1)
            self._changed.notify_all()

    @contextlib.contextmanager
    def held(self, *, write: bool) -> Iterator[None]:
        self.acquire(write=write)
        try:
            yield
        finally:
            self.release()
