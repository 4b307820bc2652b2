"""One attempt, from its grant to its outcome."""

import contextlib
import functools
import gc
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import _duckdb

from millpond.config import EXECUTOR_BYTES
from millpond.errors import QueryError
from millpond.executor import checkpoints, spill_watch
from millpond.executor.ceiling import ceiling, keep_buffers_off_heap, pin, resident_bytes, trim_heap
from millpond.executor.drafts import filled
from millpond.executor.duckdb_hooks import load_package
from millpond.executor.failures import classify, with_file_names
from millpond.executor.inputs.registration import AttachedInputs, calls_in
from millpond.executor.kernel import Kernel
from millpond.executor.outputs import buffer_bytes, produce
from millpond.executor.profile import Profiler
from millpond.executor.python.functions import UserFunctions
from millpond.sizes import MiB
from millpond.sqltext import identifier
from millpond.storage.intermediate.scratch import sync_tree
from millpond.storage.paths import stamps
from millpond.tasks import (
    Cause,
    Failure,
    Grant,
    Job,
    Reply,
    Result,
    RunsInput,
    Stream,
    ToArrow,
    ToShard,
    ToTask,
    ToValue,
)
from millpond.tasks.dispatch import Dispatch

if TYPE_CHECKING:
    from millpond.executor.clients.visits import Visits

# Below this, returning freed memory after a task is not worth its milliseconds.
_RESTING_BYTES = 44 * MiB


class Executor:
    def __init__(self) -> None:
        self._functions = UserFunctions()
        self._kernel = Kernel(self._functions.for_sql)
        self._started_bytes = 0

    @functools.cached_property
    def _visits(self) -> "Visits":
        from millpond.executor.clients.visits import Visits

        return Visits(self._functions)

    def run(self, payload: bytes, grant: Grant) -> Reply:
        functions, job, sent, is_sound = self._functions, None, None, True
        inputs = AttachedInputs(functions, grant)
        outcome: Result | Failure
        try:
            sent = pickle.loads(payload)
            job = pickle.loads(sent.payload) if isinstance(sent, Dispatch) else sent
            inputs.profiler = Profiler(is_on=job.profiles)
            if isinstance(sent, Dispatch):
                outcome = self._visits.run(sent, job, grant, functools.partial(self._attempt, inputs=inputs))
            else:
                outcome = self._attempt(job, grant, inputs)
        except Exception as error:
            outcome = functions.failure or classify(
                inputs.error or error, _spill_allowance(job, grant) if job else None
            )
            broken = isinstance(error, _duckdb.FatalException | _duckdb.InternalException)
            is_sound = not broken and outcome.cause in (Cause.QUERY, Cause.LOST)
            outcome = with_file_names(outcome, job) if job and outcome.exception is None else outcome
            outcome = self._visits.told(outcome, sent.home) if isinstance(sent, Dispatch) else outcome
        measured = replace(inputs.measured(), profile=inputs.profiler.profile())
        del inputs
        if job and job.needs_python:
            functions.note_modules()
        if is_sound or functions.rows:
            self._release_memory(is_sound)
        leaked = functions.leaked_bytes()
        outcome = functions.explained(outcome, leaked) if isinstance(outcome, Failure) else outcome
        measured = replace(measured, leaked_bytes=leaked, functions=functions.suspects(leaked))
        resting = max(EXECUTOR_BYTES, self._started_bytes, functions.resting_bytes)
        return Reply(outcome, measured, is_sound, resting, self._kernel.holds_databases)

    def _release_memory(self, is_sound: bool) -> None:
        if self._functions.rows and not is_sound:
            gc.collect()
        if resident_bytes() > max(_RESTING_BYTES, self._started_bytes + 8 * MiB):
            with contextlib.suppress(_duckdb.Error):
                self._kernel.release_memory()
            trim_heap()

    def _attempt(self, job: Job, grant: Grant, inputs: AttachedInputs) -> Result:
        kernel, calls = self._kernel, calls_in(job)
        codes = [call.code for call in calls] + [function.code for function in job.environment.functions]
        self._functions.begin([job.output.code, *codes] if isinstance(job.output, ToValue | ToTask) else codes)
        pin(grant.cores)
        keep_buffers_off_heap(job.environment.writes and bool(job.inputs))
        inputs.grant = grant
        # Libraries must not load under the ceiling.
        if job.inputs or job.needs_python or job.bands or job.draft or isinstance(job.output, ToArrow | ToTask):
            load_package()
        if isinstance(job.output, ToShard | ToArrow):
            import_module("millpond.storage.intermediate.shards" if isinstance(job.output, ToShard) else "pyarrow")
        if job.bands:
            import_module("millpond.executor.stitching")
        if any(isinstance(source, RunsInput) for source in job.inputs.values()):
            import_module("millpond.executor.inputs.runs")
        if job.reads_dataset:
            import_module("millpond.executor.inputs.datasets")
        if job.needs_python:
            python = import_module("millpond.executor.python.calls")
            python.preload(calls, grant.threads if grant.cores else 1, is_task=isinstance(job.output, ToTask))
            self._started_bytes = self._started_bytes or resident_bytes()
        if grant.most_bytes:
            most = max(resident_bytes(), EXECUTOR_BYTES) + grant.most_bytes
            grant = replace(
                grant, ceiling=min(grant.ceiling, most), memory=min(grant.memory, grant.most_bytes * 3 // 4)
            )
        self._functions.ceiling = grant.ceiling
        kernel.adopt(job.environment)
        if libraries := kernel.mount(job, grant):  # fsspec and botocore, loaded before the ceiling
            self._started_bytes = max(self._started_bytes, EXECUTOR_BYTES + libraries)
            grant = replace(grant, memory=max(grant.memory - libraries, grant.memory // 2))
        kernel.limit(_limits(job, grant, shares=bool(calls) or isinstance(job.output, ToTask)))
        job = replace(job, tuning={**job.tuning, **checkpoints.prepared(job)})
        kernel.tune({**job.tuning, **_input_tuning(job)} if calls else _tuning(job))
        stamps.verify(job.stamps)

        def attach(query: Stream) -> contextlib.AbstractContextManager[None]:
            return inputs.files(kernel.connection, query.inputs, job)

        try:
            with (
                inputs.views(kernel.connection, job),
                inputs.files(kernel.connection, job.inputs, job),
                kernel.attached(job.environment, is_generated=job.is_generated),
                _watching(kernel.connection, job, grant),
                ceiling(grant.ceiling),
                inputs.functions(kernel.connection, job.inputs, job),
                inputs.streams(kernel.connection, job) as readers,
            ):
                kernel.tune(_tuning(job))  # only now, since functions get the Arrow types that users know
                drafted = filled(kernel.connection, job.draft, attach) if job.draft else contextlib.nullcontext()
                with drafted, self._once(job), inputs.profiler.watching(kernel.connection):
                    result = produce(kernel.connection, job, grant, self._functions, readers, attach)
            if databases := checkpoints.due(job):
                kernel.tune({})
                with kernel.attached(replace(job.environment, databases=databases, search_path=""), is_generated=True):
                    kernel.execute(";".join(f"CHECKPOINT {identifier(each.name)}" for each in databases))
            if job.syncs and result.folder:
                sync_tree(result.folder)
            return result
        finally:
            stamps.verify(job.stamps)  # a changed file also explains any error in reading it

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
            with contextlib.suppress(_duckdb.TransactionException):
                self._kernel.execute("ROLLBACK")
            raise
        open(job.commit_marker, "x").close()
        try:
            self._kernel.execute("COMMIT")
        except _duckdb.Error as error:
            if "COMMIT succeeded" not in str(error):  # and only the checkpoint after it failed
                os.unlink(job.commit_marker)
            raise


def _limits(job: Job, grant: Grant, *, shares: bool) -> dict[str, str]:
    """DuckDB `shares` the task's memory with a function that is called on batches."""
    threads = 1 if job.frugal else min(grant.threads, job.most_threads or grant.threads)
    # Arrow batches on their way in and out are outside DuckDB's accounts.
    outside = 3 * buffer_bytes(job, grant) + (16 * MiB if job.inputs or isinstance(job.output, ToShard) else 0)
    outside += 16 * MiB if job.inputs and job.environment.writes else 0  # compressing, beside a full cache of blocks
    memory = max(grant.memory - outside, grant.memory // 2) * (0.5 if shares else 0.75 if job.frugal else 1)
    return {
        "threads": str(threads),
        "memory_limit": f"{_rounded_down(memory)}B",
        "temp_directory": os.path.join(grant.folder, "spill"),
        "max_temp_directory_size": f"{_rounded_down(_spill_allowance(job, grant) or grant.disk)}B",
    }


def _spill_allowance(job: Job, grant: Grant) -> int | None:
    """If it is reached before the disk budget is. A table's new rows spill too, and no split helps with those."""
    return job.most_spill if job.most_spill and job.most_spill < grant.disk and not job.environment.writes else None


def _watching(
    connection: _duckdb.DuckDBPyConnection, job: Job, grant: Grant
) -> contextlib.AbstractContextManager[None]:
    if not job.watches_spill or (allowance := _spill_allowance(job, grant)) is None:
        return contextlib.nullcontext()
    return spill_watch.spill_watch(connection, os.path.join(grant.folder, "spill"), grant.memory, allowance)


def _rounded_down(size: float) -> int:
    """To six binary digits, so that a run of like tasks need not change a setting each time."""
    whole = max(1, int(size))
    step = max(0, whole.bit_length() - 6)
    return whole >> step << step


def _input_tuning(job: Job) -> dict[str, str]:
    """Filters and joins would gather small batches into large ones again."""
    return {"enable_caching_operators": "false"} if job.input_rows else {}


def _tuning(job: Job) -> dict[str, str]:
    tuning = {**job.tuning, **_input_tuning(job), **(spill_watch.SETTINGS if job.watches_spill else {})}
    if isinstance(job.output, ToShard):
        # Version 1.5 keeps small decimals in 8 bytes, but makes blobs views, which cannot be regrouped cheaply.
        tuning["arrow_output_version"] = "1.5" if job.output.narrow_decimals else "1.0"
        tuning["arrow_lossless_conversion"] = "true"
    return tuning
