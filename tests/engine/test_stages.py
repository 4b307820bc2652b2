"""Stages as they run, and as `explain` foresees them."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from commands import make, wait_until
from millpond.engine.execution.runners import replayed
from millpond.engine.execution.tasks import Execution
from millpond.plan.split.goal import Goal
from millpond.tasks import Cause, Failure
from oracle import assert_same

JOIN = "SELECT count(*), sum(a.i * b.i) FROM 't.parquet' a JOIN (SELECT i, k + 1 AS k FROM 't.parquet') b USING (k)"


@pytest.fixture(autouse=True)
def _table(_own_folder):
    make(
        "COPY (SELECT i, i % 997 AS k, md5(i::VARCHAR) AS s FROM range(9000) r(i)) TO 't.parquet' (ROW_GROUP_SIZE 2048)"
    )


def shuffles_in_order_of_sending(session, monkeypatch):
    """The stage of each task of a shuffle."""
    found, submit = [], Execution.submit

    def noting(self, job, stage=None, *options):
        if stage and "shuffle" in stage.output:
            found.append(stage.id)
        return submit(self, job, stage, *options)

    monkeypatch.setattr(Execution, "submit", noting)
    assert_same(session, JOIN)
    return found


def test_both_inputs_of_a_join_are_shuffled_at_once(new_session, monkeypatch):
    stages = shuffles_in_order_of_sending(new_session(partitions=6, workers=2), monkeypatch)
    assert len(set(stages)) == 2
    assert stages != sorted(stages)


def test_in_a_job_they_take_turns(new_session, monkeypatch):
    stages = shuffles_in_order_of_sending(
        new_session(partitions=6, workers=2, job_root="jobs", job_id="a"), monkeypatch
    )
    assert len(set(stages)) == 2
    assert stages == sorted(stages)


def test_in_a_job_second_shuffles_run_side_by_side_and_are_found_again(new_session, monkeypatch):
    """Each piece of the first split is made to seem too large."""
    for_piece = Goal.for_piece
    monkeypatch.setattr(
        Goal, "for_piece", lambda goal: replace(for_piece(goal), forced=not goal.depth, parts=goal.parts)
    )
    options = {"partitions": 3, "workers": 2, "job_root": "jobs", "job_id": "a"}
    read, submit = {}, Execution.submit

    def noting(self, job, stage=None, *rest):
        if stage and "shuffle" in stage.output and job.inputs:
            read.setdefault(stage.id, set()).update(s.shard for each in job.inputs.values() for s in each.segments)
        return submit(self, job, stage, *rest)

    monkeypatch.setattr(Execution, "submit", noting)
    with new_session(**options) as first:
        assert_same(first, JOIN)
    shards = list(read.values())
    assert len(shards) == 6
    assert shards[0] == shards[1] != shards[-1]  # a second piece shuffles its left side before the first has ended
    again = new_session(**options)
    assert_same(again, JOIN)
    assert again.stats()["tasks"] == 0


@pytest.mark.parametrize(
    "query",
    [
        JOIN,
        "FROM 't.parquet' ORDER BY s",
        "SELECT k, median(i) FROM 't.parquet' GROUP BY k",
        "SELECT sum(i) OVER (ORDER BY s), lag(k) OVER (ORDER BY s) FROM 't.parquet'",
        "SELECT count(DISTINCT k), avg(i) FROM 't.parquet'",
    ],
)
def test_explain_gives_the_stages_of_the_run(new_session, query):
    session = new_session(partitions=3, workers=1)
    frame = session.sql(query)
    foreseen = re.findall(r"(?m)^Stage \d+: (\d+) piece", frame.explain())
    assert session.stats()["tasks"] == 0
    frame.to_arrow()
    assert [int(pieces) for pieces in foreseen] == [stage["pieces"] for stage in session.stats()["stages"]]


def test_explain_calls_no_function(new_session):
    session, mark = new_session(partitions=3), os.path.abspath("called")

    def marking(rows):
        open(mark, "w").close()
        return rows

    session.create_function("marking", marking, ["BIGINT"], "BIGINT")
    assert "Python (marking)" in session.read_parquet("t.parquet").map_batches(marking).repartition(2).explain()
    assert "Sort" in session.sql("SELECT marking(i) + marking(1) AS m FROM 't.parquet' ORDER BY m").explain()
    assert (session.stats()["tasks"], os.path.exists(mark)) == (0, False)


@pytest.mark.large
def test_a_stage_of_thousands_of_pieces_is_planned_in_little_memory(new_session):
    explained = new_session(memory_limit="220MiB").sql("SELECT median(i) FROM range(100000000000) r(i)").explain()
    assert "4096 pieces" in explained


def test_a_split_query_runs_inside_an_event_loop(split):
    async def main():
        assert_same(split, JOIN)

    asyncio.run(main())


def test_other_queries_see_the_old_table_while_its_new_rows_are_worked_out(new_session):
    session, started, go_on = (
        new_session(workers=2, threads_per_worker=1),
        os.path.abspath("started"),
        os.path.abspath("go"),
    )

    def held_up(value):
        import time

        open(started, "w").close()
        while not os.path.exists(go_on):
            time.sleep(0.02)
        return value

    session.create_function("held_up", held_up, ["BIGINT"], "BIGINT")
    session.sql("CREATE TABLE t AS SELECT 1 AS i")
    with ThreadPoolExecutor() as pool:
        filling = pool.submit(
            session.sql, "INSERT INTO t SELECT DISTINCT held_up(i) AS n FROM range(3) r(i) ORDER BY n"
        )
        try:
            wait_until(lambda: os.path.exists(started))
            assert pool.submit(lambda: session.sql("SELECT count(*) AS n FROM t").take_all()).result(120) == [{"n": 1}]
            dropping = pool.submit(session.sql, "DELETE FROM t WHERE i = 1")
        finally:
            open(go_on, "w").close()
        assert filling.result().take_all() == [{"Count": 3}]
        assert dropping.result().take_all() == [{"Count": 2}]


def test_a_shuffle_that_runs_out_of_memory_tries_a_smaller_buffer_before_short_batches(new_session, monkeypatch):
    session, submit, jobs = new_session(partitions=3), Execution.submit, []

    def failing(self, job, *rest):
        if getattr(job.output, "buckets", 1) > 1:
            jobs.append(job)
            if job.holds_little:
                return 0, replayed(Failure(Cause.MEMORY, "out of memory"))
        return submit(self, job, *rest)

    monkeypatch.setattr(Execution, "submit", failing)
    assert_same(session, "SELECT range % 999, median(range) FROM range(9999) GROUP BY 1")
    assert jobs[0].holds_little
    assert not any(job.input_rows for job in jobs)
