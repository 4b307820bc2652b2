"""Which of the functions in one executor a leak is put down to."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterator

from millpond.executor import ceiling

# Of what was left behind. DuckDB's threads allocate during a call too, so a little proves nothing.
_PROVING_SHARE = 1 / 3


class Blame:
    """It counts what grew during each function's calls, and the batches that it was given and still holds."""

    def __init__(self) -> None:
        self._kept: Counter[str] = Counter()

    @contextlib.contextmanager
    def during(self, name: str) -> Iterator[None]:
        before = ceiling.resident_bytes()
        try:
            yield
        finally:
            self._kept[name] += ceiling.resident_bytes() - before

    def given(self, name: str, batch: object, size: int) -> None:
        self._kept[name] += size
        weakref.finalize(batch, self.returned, name, size)

    def returned(self, name: str, size: int) -> None:
        self._kept[name] -= size

    def suspects(self, names: tuple[str, ...], leaked: int) -> tuple[str, ...]:
        """All of them, unless some are seen to have kept much of it."""
        return tuple(name for name in names if self._kept[name] > max(0, leaked * _PROVING_SHARE)) or names
