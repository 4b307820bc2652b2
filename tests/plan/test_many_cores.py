"""Machines with 8 to 64 cores: their plans by estimate, and their threads for real, on however few cores there are."""

import re
from unittest import mock

import pytest
from plan.test_rules import stages_of

from commands import make
from millpond.config import resolve, resolving
from millpond.plan.split.goal import Goal
from millpond.sizes import GiB, MiB, size_or_none
from millpond.worker.ladder import Ladder
from oracle import assert_same

MACHINES = [(8, 512 * MiB), (8, 4 * GiB), (16, 2 * GiB), (32, 8 * GiB), (64, 1 * GiB), (64, 16 * GiB)]
QUERIES = [
    "SELECT url, count(*) FROM events GROUP BY url",
    "SELECT id, url FROM events ORDER BY url",
    "SELECT url, name FROM events JOIN users USING (user_id)",
    "SELECT id, lag(url) OVER (PARTITION BY user_id ORDER BY moment) FROM events",
]


def config_of(cores, memory):
    with mock.patch.object(resolving, "usable_cpus", return_value=cores):
        return resolve(memory_limit=memory)


@pytest.mark.parametrize(("cores", "memory"), MACHINES)
def test_lanes_use_nearly_all_threads_and_their_grants_stay_under_the_limit(cores, memory):
    config = config_of(cores, memory)
    lane = Goal(config.capacity, config.threads_per_worker).for_sql_lane()
    assert config.threads_per_worker == min(cores, config.capacity // (96 * MiB))
    assert lane.lanes * lane.threads >= 0.8 * config.threads_per_worker
    share = config.share_of(lane.threads)
    granted = Ladder(config).allowance(share, share, stores=False, managed=0, fixed=44 * MiB, idle=0)
    assert granted.memory >= 0.95 * lane.capacity and granted.ceiling * lane.lanes + 44 * MiB < memory


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(("cores", "memory"), MACHINES)
def test_there_is_work_for_every_thread_and_no_piece_is_tiny(cores, memory, query):
    config = config_of(cores, memory)
    goal = {"capacity": config.capacity, "threads": config.threads_per_worker}
    lane = Goal(**goal).for_sql_lane()
    count, each = re.findall(
        r"Stage \d+: (\d+) pieces?, predicted memory (.*) each", stages_of({"sql": query, "goal": goal})
    )[-1]
    is_whole_worker = size_or_none(each) > lane.capacity
    assert int(count) >= lane.lanes or is_whole_worker
    assert size_or_none(each) > lane.capacity / 8


@pytest.mark.large
@pytest.mark.parametrize(("threads", "memory"), [(64, "256MiB"), (16, "1GiB")])
def test_a_small_limit_holds_with_many_threads(new_session, threads, memory):
    make("COPY (SELECT hash(i) % 1_000_000 AS k, i, md5(i::VARCHAR) AS s FROM range(2_000_000) r(i)) TO 't.parquet'")
    session = new_session(memory_limit=memory, threads_per_worker=threads)
    for inner in (
        "SELECT k, max(s), count(*) FROM 't.parquet' GROUP BY k",
        "SELECT a.s, b.s AS other FROM 't.parquet' a JOIN 't.parquet' b ON a.k = b.i",
        "SELECT s, lag(i) OVER (PARTITION BY k ORDER BY s) FROM 't.parquet'",
    ):
        assert_same(session, f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM ({inner})")
    assert session.stats()["peak_bytes"] < size_or_none(memory)
    assert session.stats()["retries"] <= 1
