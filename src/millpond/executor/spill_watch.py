"""Giving up a query early that is on course to spill more than it may."""

import contextlib
import threading
from collections.abc import Iterator

import _duckdb

from millpond.sizes import format_size
from millpond.storage.intermediate.scratch import folder_bytes
from millpond.tasks import Cause, Failure, TaskError
from millpond.threads import small_stacks

#: Without these DuckDB does not count its progress.
SETTINGS = {"enable_progress_bar": "true", "enable_progress_bar_print": "false"}
_READING_SECONDS = 0.2
# Less than this after so much spilling means that DuckDB is not counting the work in hand. Past the second, starting
# again is unlikely to be quicker than going on.
_LEAST_PROGRESS, _LATEST_PROGRESS = 0.005, 0.5


@contextlib.contextmanager
def spill_watch(connection: _duckdb.DuckDBPyConnection, folder: str, memory: int, allowance: int) -> Iterator[None]:
    """Nothing is concluded before as much as the task's memory has been spilled, since any plan may spill a little."""
    ended, verdicts = threading.Event(), list[str]()

    def watch() -> None:
        while not ended.wait(_READING_SECONDS):
            with contextlib.suppress(MemoryError):
                spilled, progress = folder_bytes(folder), connection.query_progress() / 100
                if _LEAST_PROGRESS < progress < _LATEST_PROGRESS and spilled > max(memory, allowance * progress):
                    verdicts.append(f"it was given up after spilling {format_size(spilled)} in {progress:.0%} of it")
                    connection.interrupt()
                    return

    with small_stacks():
        (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    except (_duckdb.Error, OSError) as error:  # Arrow passes an interruption on as an OSError
        if not verdicts:
            raise
        raise TaskError(Failure(Cause.MEMORY, verdicts[0])) from error
    finally:
        ended.set()
        thread.join()
