"""Sessions: the processes and the memory limit that queries run in."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from millpond import config
from millpond.api.connection import Connection
from millpond.api.frame import DataFrame
from millpond.cluster.runtime import Runtime
from millpond.engine.writing import discard
from millpond.errors import CancelledError, MillpondError


class Session:
    """Workers on this machine that run queries inside one memory limit. It may be used from several threads.

    Args:
        memory_limit: What all of Millpond's processes may use together, as bytes or as text such as "2GB". The
            program's own objects are extra. By default, 80% of what is free in the tightest cgroup or the machine.
        workers: How many workers share the limit.
        threads_per_worker: By default the CPUs are shared out, as far as the memory limit can feed them.
        partitions: Force every operator that can be split into this many pieces. For testing; never needed.
        scratch: The folder for intermediate data. By default, a temporary folder on real disk.
        disk_budget: The most that may be written there. By default, 64 GB.
        progress: Whether to draw a progress bar when standard error is a terminal.
    """

    def __init__(
        self,
        *,
        memory_limit: int | str | None = None,
        workers: int | None = None,
        threads_per_worker: int | None = None,
        partitions: int | None = None,
        scratch: str | os.PathLike[str] | None = None,
        disk_budget: int | str | None = None,
        progress: bool = True,
    ) -> None:
        settings = config.resolve(
            memory_limit=memory_limit,
            workers=workers,
            threads_per_worker=threads_per_worker,
            partitions=partitions,
            scratch=scratch,
            disk_budget=disk_budget,
        )
        self._connection = Connection(Runtime(settings), progress=progress)
        self._process = os.getpid()
        self._close = weakref.finalize(self, _close, self._connection.runtime, self._process)

    @property
    def memory_limit(self) -> int:
        """The limit in force, in bytes."""
        return self._connection.runtime.config.memory_limit

    def sql(self, text: str, /, params: Mapping[str, Any] | Sequence[Any] | None = None) -> DataFrame:
        """Run a script in DuckDB's SQL, and return its last statement's result.

        A last statement that is a query is checked now, and runs when its result is asked for. One that returns no
        rows gives a `Count` of those it changed. `params` binds `$name`, or `?` and `$1`.
        """
        connection = self._live()
        with connection.working():
            for step in connection.scripts.run(text, params):
                if step.has_rows:
                    step.query.check() if step.is_last else discard(step.query)
        return DataFrame(self, step.query)

    def stats(self) -> dict[str, Any]:
        """Totals since the session began, as `millpond sql --stats` writes them."""
        return self._connection.statistics.as_dict()

    def close(self) -> None:
        """End the session's queries and processes, and delete its scratch files."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live(self) -> Connection:
        if os.getpid() != self._process:
            raise MillpondError("a session cannot be used after a fork; start a new one in this process")
        if not self._close.alive:
            raise CancelledError("the session is closed")
        return self._connection


def _close(runtime: Runtime, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's workers and files alone
        runtime.close()


_default: dict[int, Session] = {}
_default_lock = threading.Lock()


def sql(text: str, /, params: Mapping[str, Any] | Sequence[Any] | None = None) -> DataFrame:
    """`Session.sql` on a default session, which starts on first use and ends with the program."""
    with _default_lock:
        if os.getpid() not in _default:
            _default[os.getpid()] = Session()
    return _default[os.getpid()].sql(text, params)
