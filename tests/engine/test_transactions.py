"""Transactions over a database that lasts: what they cost, and what a kill or another program leaves of them."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest

import millpond as mp


@pytest.fixture
def file():
    with duckdb.connect("w.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS i, md5(range::TEXT) AS s FROM range(200000)")
    return Path("w.duckdb")


def stored(query):
    with duckdb.connect("w.duckdb", read_only=True) as connection:
        return connection.execute(query).fetchall()


def beside():
    return [path for path in Path().glob(".millpond*/*") if path.is_file()]


def test_a_transaction_writes_only_what_it_changes(new_session, file):
    session, inode = new_session(database=file), file.stat().st_ino
    session.sql("BEGIN; UPDATE t SET s = 'new' WHERE i < 3; INSERT INTO t VALUES (-1, 'new')")
    assert 0 < sum(path.stat().st_size for path in beside() if not path.samefile(file)) < 10_000
    assert session.sql("FROM t WHERE s = 'new'").count() == 4
    assert stored("SELECT count(*) FROM t WHERE s = 'new'") == [(0,)]
    session.sql("COMMIT")
    assert stored("SELECT count(*) FROM t WHERE s = 'new'") == [(4,)]
    assert (file.stat().st_ino, sorted(os.listdir())) == (inode, ["scratch", "w.duckdb"])


STEPS = [
    "INSERT INTO t SELECT range, 'bulk' FROM range(300000)",
    "INSERT INTO t VALUES (7, 'one')",
    "DELETE FROM t WHERE i % 5 = 1",
    "UPDATE t SET i = i + 1 WHERE i % 1000 = 0",
    "CREATE OR REPLACE TABLE t AS FROM t WHERE i % 3 > 0",
    "CREATE OR REPLACE TABLE t AS SELECT i, s FROM t WHERE i < 150000",
]


@pytest.mark.parametrize("seed", range(2))
def test_random_transactions_agree_with_duckdb(new_session, file, seed):
    chance, digest = random.Random(seed), "SELECT count(*), sum(hash(i, s))::TEXT AS digest FROM t"
    Path("peer.duckdb").write_bytes(file.read_bytes())
    session = new_session(database=file, **{"partitions": 3, "workers": 2} if seed else {})
    with duckdb.connect("peer.duckdb") as peer:
        for ending in ("ROLLBACK", "COMMIT", "ROLLBACK"):
            for statement in ("BEGIN", *chance.sample(STEPS, 3), ending):
                session.sql(statement)
                assert [tuple(session.sql(digest).take_all()[0].values())] == peer.execute(
                    f"{statement}; {digest}"
                ).fetchall()
        session.close()
        assert stored(digest) == peer.execute(digest).fetchall()


@pytest.mark.parametrize("costly", ["CHECKPOINT", "UPDATE t SET s = repeat(s, 8)"])
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_checkpoint_inside_one_leaves_the_file_alone(new_session, file, costly, ending):
    with new_session(database=file) as session:
        session.sql(f"BEGIN; DELETE FROM t WHERE i < 10; {costly}; DELETE FROM t WHERE i < 20")
        assert stored("SELECT min(i) FROM t") == [(0,)]
        assert sum(path.stat().st_size for path in beside() if path.suffix == ".wal") < 10_000
        session.sql(ending)
    assert stored("SELECT min(i) FROM t") == [(20 if ending == "COMMIT" else 0,)]


def test_what_is_attached_inside_one_is_covered(new_session, file):
    session = new_session()
    session.sql("BEGIN; ATTACH 'w.duckdb'; DELETE FROM w.t; ROLLBACK")
    assert session.sql("BEGIN; ATTACH 'w.duckdb'; DELETE FROM w.t WHERE i > 4; COMMIT; FROM w.t").count() == 5


def test_closing_rolls_back_and_leaves_nothing(new_session, file):
    with new_session(database=file) as session:
        session.sql("BEGIN; DELETE FROM t")
    assert (stored("SELECT count(*) FROM t"), sorted(os.listdir())) == ([(200000,)], ["scratch", "w.duckdb"])


@pytest.mark.parametrize("then", ["COMMIT", "FROM t", "DELETE FROM t"])
def test_another_programs_change_is_a_conflict_and_is_kept(new_session, file, then):
    session = new_session(database=file)
    session.sql("BEGIN; DELETE FROM t WHERE i < 10")
    with duckdb.connect(file) as other:
        other.execute("INSERT INTO t VALUES (-1, 'other')")
    with pytest.raises(mp.QueryError, match="changed by another program"):
        session.sql(then)
    session.close()
    assert stored("SELECT count(*) FROM t") == [(200001,)]


MOVING = """
import millpond as mp
session = mp.Session(memory_limit="512MiB", database="w.duckdb", scratch="scratch")
while True:
    session.sql("BEGIN; INSERT INTO t SELECT -1, s FROM t LIMIT 150000; DELETE FROM t WHERE rowid IN (SELECT rowid FROM t LIMIT 150000); COMMIT")
    print(flush=True)
    session.sql("CREATE OR REPLACE TABLE t AS FROM t")
"""


@pytest.mark.parametrize("seed", range(3))
def test_a_kill_leaves_the_file_whole(file, seed):
    with subprocess.Popen([sys.executable, "-c", MOVING], stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        time.sleep(random.Random(seed).uniform(0, 1.2))
        program.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while os.listdir("scratch") and time.monotonic() < deadline:  # its worker ends, and tidies up
        time.sleep(0.05)
    assert (stored("SELECT count(*), count(s) FROM t"), beside()) == ([(200000, 200000)], [])
