"""One attempt, from its grant to its outcome."""

import contextlib
import os
import pickle
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import duckdb

from millpond.errors import QueryError
from millpond.executor.ceiling import ceiling, resident_bytes, trim_heap
from millpond.executor.failures import classify, with_file_names
from millpond.executor.kernel import Kernel
from millpond.executor.outputs import buffer_bytes, produce
from millpond.sizes import MiB
from millpond.sqltext import identifier, literal
from millpond.storage import stamps
from millpond.storage.text import copy_range
from millpond.tasks import Cause, Failure, Grant, Job, Result, TaskError, TextInput, ToArrow, ToShard

if TYPE_CHECKING:
    from millpond.executor.arrow_inputs import ArrowSource

# Below this, returning freed memory after a task is not worth its milliseconds.
_RESTING_BYTES = 44 * MiB


class Executor:
    def __init__(self) -> None:
        self._kernel = Kernel()
        self._sources: list[ArrowSource] = []
        #: False after a failure that may have left the heap or the database in a bad state.
        self.is_sound = True

    def run(self, payload: bytes, grant: Grant) -> Result | Failure:
        job = None
        try:
            job = pickle.loads(payload)
            return self._attempt(job, grant)
        except Exception as error:
            failure = classify(next((source.error for source in self._sources if source.error), error))
            broken = isinstance(error, duckdb.FatalException | duckdb.InternalException)
            self.is_sound = not broken and failure.cause in (Cause.QUERY, Cause.LOST)
            return with_file_names(failure, job) if job else failure
        finally:
            self._sources.clear()

    def release_memory(self) -> None:
        if resident_bytes() > _RESTING_BYTES:
            self._kernel.release_memory()
            trim_heap()

    def _attempt(self, job: Job, grant: Grant) -> Result:
        kernel = self._kernel
        kernel.adopt(job.environment)
        kernel.limit(_limits(job, grant))
        kernel.tune({**job.tuning, **_tuning(job)})
        if isinstance(job.output, ToShard | ToArrow):  # libraries must not load under the ceiling
            import_module("millpond.storage.shards" if isinstance(job.output, ToShard) else "pyarrow")
        stamps.verify(job.stamps)
        try:
            with (
                self._inputs(job, grant),
                kernel.attached(job.environment),
                ceiling(grant.ceiling),
                self._once(job),
            ):
                return produce(kernel.connection, job, grant)
        finally:
            stamps.verify(job.stamps)  # a changed file also explains any error in reading it

    @contextlib.contextmanager
    def _inputs(self, job: Job, grant: Grant) -> Iterator[None]:
        connection = self._kernel.connection
        with contextlib.ExitStack() as undo:
            for name, query in job.views.items():
                self._kernel.execute(f"CREATE TEMP VIEW {identifier(name)} AS {query}")
                undo.callback(self._kernel.execute, f"DROP VIEW temp.main.{identifier(name)}")
            for name, source in job.inputs.items():
                if isinstance(source, TextInput):
                    if source.stop - source.start > grant.disk:
                        raise TaskError(Failure(Cause.DISK, "a slice of a text file passed the disk budget"))
                    path = os.path.join(grant.folder, name)
                    copy_range(source, path)
                    self._kernel.execute(f"SET VARIABLE {identifier(name)} = {literal(path)}")
                    undo.callback(self._kernel.execute, f"RESET VARIABLE {identifier(name)}")
                else:
                    from millpond.executor.arrow_inputs import arrow_source

                    self._sources.append(arrow_source(source, grant, job.input_rows))
                    connection.register(name, self._sources[-1])
                    undo.callback(connection.unregister, name)
            yield

    @contextlib.contextmanager
    def _once(self, job: Job) -> Iterator[None]:
        """Run a job that changes a database in one transaction, and never a second time once it may have committed."""
        if job.commit_marker is None:
            yield
            return
        if os.path.exists(job.commit_marker):
            raise QueryError("the executor died while committing this statement; check whether it took effect")
        self._kernel.execute("BEGIN")
        try:
            yield
        except BaseException:
            with contextlib.suppress(duckdb.TransactionException):
                self._kernel.execute("ROLLBACK")
            raise
        open(job.commit_marker, "x").close()
        try:
            self._kernel.execute("COMMIT")
        except duckdb.Error:
            os.unlink(job.commit_marker)
            raise


def _limits(job: Job, grant: Grant) -> dict[str, str]:
    threads = 1 if job.frugal else min(grant.threads, job.most_threads or grant.threads)
    # Arrow batches on their way in and out are outside DuckDB's accounts.
    outside = 3 * buffer_bytes(job, grant) + (16 * MiB if job.inputs or isinstance(job.output, ToShard) else 0)
    memory = max(grant.memory - outside, grant.memory // 2) * (0.75 if job.frugal else 1)
    return {
        "threads": str(threads),
        "memory_limit": f"{_rounded_down(memory)}B",
        "temp_directory": os.path.join(grant.folder, "spill"),
        "max_temp_directory_size": f"{_rounded_down(grant.disk)}B",
    }


def _rounded_down(size: float) -> int:
    """To six binary digits, so that a run of like tasks need not change a setting each time."""
    whole = max(1, int(size))
    step = max(0, whole.bit_length() - 6)
    return whole >> step << step


def _tuning(job: Job) -> dict[str, str]:
    tuning = {}
    if isinstance(job.output, ToShard):
        # Version 1.5 keeps small decimals in 8 bytes, but makes blobs views, which cannot be regrouped cheaply.
        tuning["arrow_output_version"] = "1.5" if job.output.narrow_decimals else "1.0"
        tuning["arrow_lossless_conversion"] = "true"
    if job.input_rows:  # or filters and joins gather the small batches into large ones again
        tuning["enable_caching_operators"] = "false"
    return tuning
