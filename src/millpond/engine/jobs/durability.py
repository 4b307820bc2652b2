"""All that differs between a session that keeps nothing and a job, whose finished work outlives it.

The engine is handed one of the two, and never asks which.
"""

import hashlib
import math
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_128

from millpond.cluster.runtime import Runtime
from millpond.engine.execution.runners import TaskRunner
from millpond.engine.jobs.commits import CommitLog
from millpond.engine.jobs.fingerprint import fingerprint
from millpond.engine.jobs.journalling import SAME_LIMIT, JournallingRunner, previous_ending
from millpond.engine.output.publications import PublicationLog
from millpond.plan.split.goal import Goal
from millpond.storage.jobs.journal import Journal, Record
from millpond.storage.stores.remote import is_url

# The fields of a goal that decide how pieces are cut.
_SIZING = ("capacity", "threads", "parts", "forced")


class Durability:
    """That of a session that keeps nothing."""

    #: The input that a piece reads at most, so that a crash loses little.
    piece_bytes = math.inf
    #: Whether a later run must arrive at the same tasks, and give its tables the same rows in the same order.
    is_reproducible = False
    #: How many pieces that ran out of memory the session remembers.
    most_memory_failures = 256
    #: Where tasks' files are kept, which no output may replace.
    data: str | None = None
    #: For a job on a store, the folder of the files that it needs on disk. Keys do not depend on where that is.
    mirror: Path | None = None
    #: Where the files between nodes go, if not to scratch.
    node_folder: Path | None = None
    publications: PublicationLog | None = None
    commits: CommitLog | None = None

    def __init__(self, runner: TaskRunner) -> None:
        self.runner = runner

    def goal(self, goal: Goal) -> Goal:
        """What to size pieces by, given what suits the session's limits."""
        return goal

    def code_digest(self, code: object, pickle_digest: str) -> str:
        """What a function of the user's is known by."""
        return pickle_digest

    def keep_input(self, path: str) -> str:
        """Take over a file with a table of the program's, and return where it now is."""
        return path

    def kept_copy(self, path: str) -> str:
        """Where a local file can be copied to a store from, at the least cost."""
        return path

    def note_rollback(self) -> None:
        """The tables have changed, and no task did it."""

    def confirm(self) -> None:
        """Raise if another run has taken over."""


class JobDurability(Durability):
    piece_bytes = 256 << 20
    is_reproducible = True
    most_memory_failures = 0  # the journal has them
    runner: JournallingRunner

    def __init__(self, runner: TaskRunner, runtime: Runtime, journal: Journal) -> None:
        self.journal, self.data, self.publications = journal, journal.data, PublicationLog(journal)
        self.mirror = runtime.scratch.path / "job" if is_url(journal.data) else None
        self.local = self.mirror or Path(journal.folder.place)
        self.node_folder = self.local / "data"
        if self.mirror:
            self.node_folder.mkdir(parents=True, exist_ok=True)
        super().__init__(JournallingRunner(runner, runtime, journal, self.publications, self.mirror))
        self.commits = CommitLog(journal, self.runner.other_inputs)
        self._lock = threading.Lock()
        self._sizing: Record | None = None

    def goal(self, goal: Goal) -> Goal:
        with self._lock:
            if self._sizing is None:
                self._sizing = self._earlier_sizing(goal) or {name: getattr(goal, name) for name in _SIZING}
                self.journal.append("planning", **self._sizing)
            return replace(goal, **self._sizing)

    def _earlier_sizing(self, goal: Goal) -> Record | None:
        """That of the earlier runs, since another would cut other pieces; unless they are done, and it is far off."""
        last = next((record for record in reversed(self.journal.earlier) if record["type"] == "planning"), None)
        if last is None or last["forced"] != goal.forced:
            return None
        is_near = 1 / SAME_LIMIT <= last["capacity"] / goal.capacity <= SAME_LIMIT and last["parts"] == goal.parts
        is_unfinished = previous_ending(self.journal) == "interrupted"
        return {name: last[name] for name in _SIZING} if is_near or is_unfinished else None

    def code_digest(self, code: object, pickle_digest: str) -> str:
        return fingerprint(code)

    def keep_input(self, path: str) -> str:
        """Under the name of its contents, so that the same table is the same file in every run."""
        folder = self.local / "inputs"
        with open(path, "rb") as file:
            kept = folder / f"{hashlib.file_digest(file, xxh3_128).hexdigest()}.arrows"
        if not kept.exists():
            folder.mkdir(exist_ok=True)
            os.rename(shutil.move(path, folder / f"{Path(path).parent.name}.partial"), kept)
        if self.mirror:  # it is made anew in each run, and must seem unchanged
            os.utime(kept, ns=(0, 0))
        return str(kept)

    def kept_copy(self, path: str) -> str:
        if self.mirror and Path(path).is_relative_to(data := self.mirror / "data"):
            return f"{self.data}/{Path(path).relative_to(data)}"
        return path

    def note_rollback(self) -> None:
        self.runner.forget_tables()

    def confirm(self) -> None:
        self.journal.folder.confirm()
