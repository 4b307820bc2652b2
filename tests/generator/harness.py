"""Running generated queries split in a random way, with failures injected, against unsplit DuckDB."""

import contextlib
import os
import random
from dataclasses import replace
from unittest import mock

import duckdb

import millpond as mp
import oracle
from generator import queries, tables
from millpond.engine.query import Query
from millpond.plan.shortcuts.rules import RULES
from millpond.scheduler.messages import WorkerSaid
from millpond.tasks import Cause, Failure, Result
from millpond.worker.messages import Ended


@contextlib.contextmanager
def every_shortcut():
    """Take shortcuts however small the data is. Yields the names of those taken."""
    taken = []

    def eager(rule):
        applies, rewritten = rule.applies, rule.rewritten

        def noted(*arguments):
            new = rewritten(*arguments)
            taken.extend([rule.__name__.rpartition(".")[2]] if new else [])
            return new

        return mock.patch.multiple(
            rule, applies=lambda op, goal: applies(op, replace(goal, scale=1e9)), rewritten=noted
        )

    with contextlib.ExitStack() as patches:
        for rule in RULES:
            patches.enter_context(eager(rule))
        yield taken


class Harness(contextlib.AbstractContextManager):
    def __init__(self, folder, seed, workers=1):
        self.oracle = oracle.connect()
        script = tables.create(self.oracle, folder, seed)
        # DuckDB's inequality join loses NULLs in some semi joins; its nested loops give the right answer.
        self.oracle.execute(f"SET nested_loop_join_threshold = 100000; {script}")
        self.session = mp.Session(
            memory_limit="1GiB", workers=workers, threads_per_worker=1, scratch=folder / "scratch"
        )
        self.session.sql(script)
        self._faults = []
        self._scheduler = self.session._connection.runtime._link._scheduler
        self._handle, self._scheduler.handle = self._scheduler.handle, self._meddle

    def __exit__(self, *_):
        self.session.close()

    def check(self, seed):
        """None if the answers agree, "skipped" if DuckDB has none, and otherwise what is wrong."""
        query, ordered = queries.generate(seed)
        try:
            want = self.oracle.sql(query).to_arrow_table()
        except duckdb.Error:
            return "skipped"
        chance, usual = random.Random(-seed), Query._goal
        # Either force a number of pieces, or inflate the estimates, so that the rules choose as they do for big data.
        if (way := chance.random()) < 0.4:
            change = {"parts": chance.choice([2, 2, 2, 2, 3, 3, 5]), "forced": True}
        elif way < 0.6:  # shortcuts alone
            change = {}
        else:
            change = {"scale": self.session._connection.runtime.config.capacity / chance.choice([1500, 4000, 12_000])}
        self._faults = [None] * chance.randrange(5) + [chance.choice(["crash", "memory", "delete", "damage"])]
        self._faults = self._faults if chance.random() < 0.25 else []
        how = f"seed {seed}, {change}, faults {self._faults}: {query}"
        try:
            with mock.patch.object(Query, "_goal", lambda self: replace(usual(self), **change)), every_shortcut():
                got = self.session.sql(query).to_arrow()
        except Exception as error:
            return f"{how}\n    {type(error).__name__}: {error}"
        wrong = oracle.difference(got, want, ordered=ordered)
        return wrong and f"{how}\n    {wrong}"

    def _meddle(self, message, now):
        if isinstance(message, WorkerSaid) and isinstance(ended := message.report, Ended) and self._faults:
            record = self._scheduler._records.get(ended.task)
            if record and record.task.stage and isinstance(ended.outcome, Result):
                fault = self._faults.pop(0)
                if fault in ("crash", "memory"):
                    message = replace(message, report=replace(ended, outcome=Failure(Cause(fault), "injected")))
                elif fault == "delete" and ended.path:
                    os.unlink(ended.path)
                elif fault == "damage" and ended.path:
                    with open(ended.path, "r+b") as file:
                        file.write(b"damaged!" * 4)
        instructions = self._handle(message, now)
        self._scheduler.check()
        return instructions
