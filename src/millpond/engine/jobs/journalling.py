"""The task runner of a job, which does only what is missing.

A resumed job plans from the top again, and each task whose key is in the journal is answered from there. Samples and
failures for lack of memory are answered too, so the planner decides as it did and arrives at the same tasks.
"""

import contextlib
import os
import threading
import uuid
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import fields, replace
from pathlib import Path

from millpond.cluster.runtime import Runtime
from millpond.engine.execution.runners import Submission, TaskFuture, TaskRunner, replayed
from millpond.engine.jobs.task_keys import task_key
from millpond.engine.output.publications import PublicationLog
from millpond.storage.jobs.journal import Journal, Record
from millpond.storage.jobs.values import decoded, encoded
from millpond.storage.publishing.publish import Signature, link_tree, signatures
from millpond.storage.stores import transfer
from millpond.storage.stores.remote import is_url, redacted
from millpond.tasks import Cause, Failure, Job, Result, ToArrow, ToFiles, ToShard, ToTask
from millpond.tasks.outputs import Uploaded

#: Limits that differ by less than this are taken for the same, as the default does from one run to the next.
SAME_LIMIT = 1.25
_WITH_FOLDER = ToArrow | ToFiles | ToTask


class JournallingRunner:
    """Answers from the journal what it can. The rest goes to the runner that it wraps, and into the journal."""

    def __init__(
        self, runner: TaskRunner, runtime: Runtime, journal: Journal, publications: PublicationLog, mirror: Path | None
    ) -> None:
        self._runner, self._runtime, self._journal = runner, runtime, journal
        self._publications, self._mirror = publications, mirror
        self._capacity = runtime.config.capacity
        self._earlier = {record["key"]: record for record in journal.earlier if record["type"] in ("task", "failure")}
        self._follows_failure = previous_ending(journal) == "failed"
        self._lock = threading.Lock()
        self._seen: Counter[str] = Counter()
        #: The name of the attempt that stored each shard.
        self._shards: dict[int, str] = {}
        #: Stands for the contents of the session's tables.
        self._tables = ""
        #: Stands for what only its own text tells of a task, such as an outside system.
        self._unknown = ""

    def submit(self, task: Submission) -> Future[Result | Failure]:
        task = replace(task, request=replace(task.request, epoch=self._journal.epoch))
        if task.job.environment.writes:
            self._tables = self._work_key(task.job) if task.is_known else uuid.uuid4().hex
            return self._runner.submit(task)
        # The planner's own questions have no stage, and are asked again in each run.
        return self._submit_once(task) if task.request.stage else self._runner.submit(task)

    def forget_tables(self) -> None:
        """No earlier task that read the tables answers for a later one."""
        self._tables = uuid.uuid4().hex

    def other_inputs(self) -> str:
        """Equal in two runs only if their tasks so far have read the same, beside files."""
        return self._tables + self._unknown

    def _submit_once(self, task: Submission) -> Future[Result | Failure]:
        job, data = task.job, self._journal.data
        if not task.is_known or job.environment.databases or job.environment.settings or job.environment.functions:
            self._publications.has_other_inputs = True
        self._unknown = self._unknown if task.is_known else uuid.uuid4().hex
        key = self._numbered(self._work_key(job)) if task.is_known else None
        earlier = self._earlier_outcome(key, job)
        task = replace(task, job=self._durable(job), request=replace(task.request, folder=data, is_durable=True))
        future = JournalledFuture(job.output.folder if isinstance(job.output, _WITH_FOLDER) else None)

        def conclude(running: Future[Result | Failure]) -> None:
            try:
                outcome = running.result()
                if task.request.stores and isinstance(outcome, Result):
                    self._shards[task.request.id] = outcome.name
                if key and not earlier:
                    self._record(key, task, outcome)
                future.set_result(outcome)
            except Exception as error:
                future.set_exception(error)

        if task.request.stores and isinstance(earlier, Result):
            self._runtime.adopt(task.for_scheduler(), os.path.join(data, earlier.name))
        future.is_replayed = earlier is not None
        (replayed(earlier) if earlier else self._runner.submit(task)).add_done_callback(conclude)
        return future

    def _work_key(self, job: Job) -> str:
        return task_key(job, self._shards, self._tables, self._mirror)

    def _numbered(self, key: str) -> str:
        """Tasks alike are told apart by their order, since two calls of `random()` must not agree."""
        with self._lock:
            self._seen[key] += 1
            return f"{key}-{self._seen[key]}"

    def _earlier_outcome(self, key: str | None, job: Job) -> Result | Failure | None:
        if (record := self._earlier.get(key)) is None:
            return None
        if record["type"] == "failure":
            return self._failure(record)
        return self._result(record, has_folder=isinstance(job.output, _WITH_FOLDER))

    def _durable(self, job: Job) -> Job:
        """On a store, files that were asked for on disk are written there too, which saves fetching them."""
        if not isinstance(job.output, _WITH_FOLDER):
            return job
        if self._mirror and not is_url(job.output.folder):
            return replace(job, output=replace(job.output, copy=self._journal.data))
        return replace(job, output=replace(job.output, folder=self._journal.data), syncs=not self._mirror)

    def _record(self, key: str, task: Submission, outcome: Result | Failure) -> None:
        assert task.request.stage
        if isinstance(outcome, Failure):
            if outcome.cause is Cause.MEMORY:
                message, rows = redacted(outcome.message), outcome.rows_done
                self._journal.append("failure", key=key, message=message, rows_done=rows, capacity=self._capacity)
        elif not outcome.is_cut_short:
            with contextlib.suppress(KeyError):  # a value that the journal cannot hold, so its task will run again
                sizes = {name: getattr(outcome, name) for name in ("bucket_rows", "column_bytes", "stored_bytes")}
                facts = {"rows": encoded(list(outcome.rows)), "row_count": outcome.row_count, **sizes}
                files = self._signatures(outcome) if isinstance(task.job.output, _WITH_FOLDER | ToShard) else {}
                label = redacted(task.request.stage.label)
                self._journal.append("task", key=key, name=outcome.name, stage=label, files=files, **facts)

    def _signatures(self, result: Result) -> Mapping[str, Signature]:
        if isinstance(result, Uploaded):
            return result.files
        if not self._mirror:
            return signatures(Path(self._journal.data, result.name))
        return signatures(Path(result.folder)) if result.folder else {".": (result.stored_bytes, 0)}

    def _result(self, record: Record, *, has_folder: bool) -> Result | None:
        if not self._journal.folder.holds(record["name"], record["files"]):
            return None
        folder = f"{self._journal.data}/{record['name']}" if has_folder else None
        sizes = tuple(record["bucket_rows"]), tuple(record["column_bytes"]), record["stored_bytes"]
        result = Result(tuple(decoded(record["rows"])), record["row_count"], folder, *sizes, name=record["name"])
        if not self._mirror or not has_folder:
            return result
        return Uploaded(**vars(result), files={name: (size, time) for name, (size, time) in record["files"].items()})

    def _failure(self, record: Record) -> Failure | None:
        """After a run that failed, or with more memory, the task gets another chance."""
        if self._follows_failure or self._capacity > record["capacity"] * SAME_LIMIT:
            return None
        return Failure(Cause.MEMORY, record["message"], rows_done=record["rows_done"])


def previous_ending(journal: Journal) -> str:
    """How the run before this one ended. One that was killed has no record of that."""
    endings = {record["epoch"]: record["outcome"] for record in journal.earlier if record["type"] == "end"}
    return str(endings.get(journal.epoch - 1, "interrupted"))


class JournalledFuture(TaskFuture):
    """The outcome of a job's task. Its files stay in the job's folder, and whoever asked for them gets links."""

    def __init__(self, asked_folder: str | None) -> None:
        super().__init__()
        self._asked = asked_folder

    def result(self, timeout: float | None = None) -> Result | Failure:
        outcome = super().result(timeout)
        if (
            isinstance(outcome, Failure)
            or not self._asked
            or is_url(self._asked)  # it is published from where it is
            or os.path.dirname(outcome.folder or "") in ("", self._asked)
        ):
            return outcome
        folder = os.path.join(self._asked, outcome.name)
        if not os.path.exists(folder):
            if isinstance(outcome, Uploaded):
                _fetch(outcome, folder)
            else:
                link_tree(Path(str(outcome.folder)), Path(folder))
        return replace(Result(*(getattr(outcome, field.name) for field in fields(Result))), folder=folder)


def _fetch(result: Uploaded, folder: str) -> None:
    os.makedirs(partial := f"{folder}.partial", exist_ok=True)
    transfer.copy_all(
        (f"{result.folder}/{name}", f"{partial}/{name}", size) for name, (size, _) in result.files.items()
    )
    for name, (_, time) in result.files.items():
        os.utime(f"{partial}/{name}", ns=(time, time))
    os.rename(partial, folder)
