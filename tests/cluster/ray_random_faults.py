"""Seeded runs, each with a query, a place for shuffle data, and a fault at a random moment. No row may be wrong."""

import os
import random
import time

import pytest

import millpond as mp
import mishaps
import objects
import oracle
import rig
from commands import wait_until

RUNS = int(os.environ.get("FAULT_RUNS", "50"))
ROWS = "(SELECT i, hash(i) % 997 AS k, md5(i::VARCHAR) AS s FROM range(300000) r(i))"
QUERIES = [
    f"SELECT k, count(*), sum(i), list(s ORDER BY i)[-1] FROM {ROWS} GROUP BY k",
    f"SELECT a.k, count(*), min(b.s) FROM {ROWS} a JOIN {ROWS} b ON a.i = b.i + 1 GROUP BY ALL",
    f"SELECT i, row_number() OVER (PARTITION BY k ORDER BY s) FROM {ROWS} QUALIFY i % 50 = 0",
    # Its maps would route their rows otherwise if they ran again.
    f"SELECT count(*), count(DISTINCT i), sum(i) FROM (SELECT unnest(list(i)) AS i FROM {ROWS} GROUP BY floor(random() * 500))",
]
# Weighted towards those that take the least time to recover from.
FAULTS = {"executor": 8, "worker": 3, "node": 1, "cut off": 3, "slow": 4, "scheduler": 1, "client": 1, "store": 4}
PLACES = {"workers": 4, "folder": 2, "store": 3, "job": 1}


def plan(seed):
    """The first seeds take each fault once."""
    chance = random.Random(seed)
    fault = list(FAULTS)[seed] if seed < len(FAULTS) else chance.choices(list(FAULTS), FAULTS.values())[0]
    place = {"scheduler": "job", "store": "store"}.get(fault) or chance.choices(list(PLACES), PLACES.values())[0]
    return place, fault, seed


@pytest.fixture(scope="module")
def proxy(store):
    with objects.Proxy(store, rig.HEAD_IP) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def sessions():
    """Holds the session of the place that is being tried."""
    held = {}
    yield held
    for session in held.values():
        session.close()


@pytest.mark.timeout(240)
@pytest.mark.parametrize(("place", "fault", "seed"), sorted(map(plan, range(RUNS))))
def test_a_random_fault_changes_no_row(cluster, shuffle_paths, proxy, sessions, monkeypatch, place, fault, seed):
    if place not in sessions:
        while sessions:
            sessions.popitem()[1].close()
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.environment["AWS_ENDPOINT_URL"])
        where = {"job_root": shuffle_paths["folder"]} if place == "job" else {"shuffle_path": shuffle_paths[place]}
        sessions[place] = mp.Session(
            address=cluster.address, memory_limit="1GiB", scratch=cluster.private / "scratch", partitions=4, **where
        )
    session, chance = sessions[place], random.Random(-seed)
    wait_until(lambda: len(session.memory()) == 2)
    query, node, pause = chance.choice(QUERIES), chance.choice(cluster.nodes), chance.random()
    other = mishaps.other_client(cluster) if fault == "client" else None

    def slow():
        thaw = mishaps.freeze(node)
        time.sleep(4 * pause)
        thaw()

    def throttle():
        proxy.throttles = lambda *_: chance.random() < 0.2
        proxy.is_down = True
        time.sleep(pause / 2)
        proxy.is_down = False

    actions = {
        "executor": lambda: mishaps.kill_executors(node),
        "worker": lambda: mishaps.kill_worker(node),
        "node": lambda: cluster.remove(node),
        "cut off": lambda: mishaps.cut_off(node, 2 * pause),
        "slow": slow,
        "scheduler": lambda: mishaps.kill_scheduler(cluster),
        "client": lambda: (other.kill(), other.communicate()),
        "store": throttle,
    }
    with mishaps.after(session, chance.randint(1, 6), actions[fault]):
        if writes := chance.random() < 0.5:
            session.sql(query).write_parquet("out/")
        else:
            got = session.sql(query).to_arrow()
    proxy.reset()
    with oracle.connect() as connection:
        if writes:
            connection.execute(f"COPY ({query}) TO 'want.parquet'")
            got, query = connection.sql("FROM 'out/*.parquet'").to_arrow_table(), "FROM 'want.parquet'"
            assert sorted(os.listdir()) == ["out", "want.parquet"]
        assert oracle.difference(got, connection.sql(query).to_arrow_table()) is None
