"""Real processes that are killed, run out of memory, or fill the disk budget."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import millpond as mp
from commands import is_gone, millpond, processes, start, wait_until
from generator.in_process import in_process
from millpond.events import TaskEnded, TaskStarted
from millpond.sizes import MiB
from millpond.tasks import Cause, Failure
from oracle import assert_same

SHUFFLED = "SELECT i % 1000 AS k, list(i ORDER BY i)[-1] AS last FROM range(600000) r(i) GROUP BY k"
ENDLESS = "SELECT sum(hash(i)) FROM range(1000000000000) r(i)"


def on_event(session, kind, count, action):
    """Do something, once, at the given one of a kind of event."""
    seen = []

    def observe(event):
        if isinstance(event, kind):
            seen.append(event)
            if len(seen) == count:
                action()

    session._connection.runtime.observers.append(observe)


def kill(victims):
    for victim in victims:
        victim.kill()


def shards():
    return [path for path in Path("scratch").glob("*/worker-*/*.*") if path.name[0].isdigit()]


def test_a_killed_executor_costs_only_its_task(new_session):
    session = new_session(partitions=4)
    on_event(session, TaskStarted, 6, lambda: kill(processes(session, "executor")))
    assert_same(session, SHUFFLED)
    assert session.stats()["tasks"] == 8
    assert session.stats()["retries"] <= 1


@pytest.mark.parametrize(("forks", "number"), [(True, signal.SIGKILL), (False, signal.SIGRTMIN + 1)])
def test_an_executors_death_is_seen_despite_a_fork_or_a_nameless_signal(new_session, tmp_path, forks, number):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            if forks and not os.fork():
                time.sleep(60)
                (tmp_path / "outlived").touch()
                os._exit(0)
            os.kill(os.getpid(), number)
            time.sleep(60)
        return os.getppid()

    session = new_session()
    (worker,) = processes(session, "worker")
    assert list(session.run(die_once).values()) == [worker.pid]
    assert not (tmp_path / "outlived").exists()


def test_a_path_object_in_the_import_path_is_ignored_as_python_ignores_it(new_session, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, Path("lib")])
    assert_same(new_session(), "SELECT 1")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("query", [SHUFFLED, SHUFFLED.replace("i % 1000", "i % 1000 + floor(random())::INTEGER")])
def test_a_killed_workers_data_is_computed_again(new_session, query, workers):
    session = new_session(partitions=6, workers=workers)
    on_event(session, TaskEnded, 6, lambda: kill(processes(session, "worker")))
    assert_same(session, query)
    assert session.stats()["tasks"] > 12


@pytest.mark.parametrize("damage", ["delete", "empty", "truncate", "flip"])
def test_damaged_shuffle_data_is_never_read(new_session, damage):
    def harm():
        path = shards()[0]
        data = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            flipped = data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]
            path.write_bytes({"empty": b"", "truncate": data[:-9], "flip": flipped}[damage])

    session = new_session(partitions=4)
    on_event(session, TaskEnded, 4, harm)
    assert_same(session, SHUFFLED)
    assert session.stats()["retries"] == 1


def test_a_worker_over_the_kill_threshold_is_restarted(new_session, tmp_path, monkeypatch):
    """The first worker starts with 250 MB of ballast."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import os, sys\n"
        f"if 'millpond.worker' in sys.orig_argv and not os.path.exists({str(tmp_path / 'once')!r}):\n"
        f"    open({str(tmp_path / 'once')!r}, 'w').close()\n"
        "    ballast = b'x' * 250_000_000\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    session = new_session(memory_limit="256MiB")
    (first,) = processes(session, "worker")
    assert_same(session, SHUFFLED)
    assert is_gone(first)


def test_executors_are_the_kernels_first_choice(whole):
    assert_same(whole, "SELECT 1")
    assert Path(f"/proc/{processes(whole, 'executor')[0].pid}/oom_score_adj").read_text() == "1000\n"


@pytest.mark.parametrize(
    ("query", "operator"),
    [
        ("SELECT length(string_agg(md5(i::VARCHAR), '')) FROM range(30000000) r(i)", r"Aggregate \(string_agg\)"),
        ("SELECT i % 10 > 0 OR i % 1000 = 0, list(md5(i::VARCHAR)) FROM range(8000000) r(i) GROUP BY 1", r"Aggregate \(list\)"),
        ("SELECT md5(repeat('x', 1000000000 + i)) FROM range(100000) r(i)", "Project"),
        ("SELECT list_sum(range(1000000000))", "Project|Opaque"),
    ],
)  # fmt: skip
def test_what_cannot_fit_fails_clearly_and_the_session_goes_on(new_session, query, operator):
    session = new_session(memory_limit="256MiB")
    with pytest.raises(mp.OutOfMemoryError, match=rf"({operator}) needed .* limit of 256 MiB.* Raise the limit"):
        session.sql(query).to_arrow()
    assert session.stats()["retries"] <= 3
    assert session.stats()["peak_bytes"] < 256 * MiB
    assert_same(session, "SELECT 1")


@pytest.mark.large
def test_a_wrong_estimate_is_corrected_by_splitting_and_then_remembered(new_session):
    """Nothing tells the planner how long these strings are."""
    session = new_session(memory_limit="256MiB", threads_per_worker=1)  # with two, which pieces fail varies
    query = "SELECT i % 500, md5(string_agg(repeat('x', i % 3 + length(i::VARCHAR) * 2000))[:9]) FROM range({}) r(i) GROUP BY 1"  # fmt: skip
    assert_same(session, query.format(30000))
    first = session.stats()
    assert first["retries"] > 0
    assert 0 < first["out_of_memory_seconds"] < first["task_seconds"]
    assert_same(session, query.format(30000))
    assert (session.stats()["retries"], session.stats()["tasks"]) == (first["retries"], 2 * first["tasks"])
    assert_same(session, query.format(30))
    assert session.stats()["tasks"] == 2 * first["tasks"] + 1


@pytest.mark.parametrize(
    "script",
    [
        "SELECT md5(i::VARCHAR) AS s FROM range(6000000) r(i) ORDER BY s",
        "CREATE TABLE t AS SELECT md5(i::VARCHAR) AS s FROM range(60000000) r(i)",
    ],
)
def test_the_disk_budget_is_not_mistaken_for_memory(new_session, script):
    session = new_session(memory_limit="256MiB", disk_budget="1MB")
    with pytest.raises(mp.DiskBudgetError, match="disk budget of 977 KiB"):
        session.sql(script).write_parquet("out")
    assert session.stats()["retries"] == 0
    assert_same(session, "SELECT 1")


def test_a_table_that_passed_the_budget_gives_its_space_back(new_session):
    session = new_session(disk_budget="20MB")
    session.sql("CREATE TABLE kept AS FROM range(300000)")
    with pytest.raises(mp.DiskBudgetError):
        session.sql("CREATE TABLE t AS SELECT md5(range::VARCHAR) FROM range(900000000)")
    assert next(Path("scratch").glob("*/session.duckdb")).stat().st_size < 5 * MiB
    total = session.sql("CREATE TABLE again AS FROM kept; SELECT sum(range)::BIGINT AS n FROM again").to_arrow()
    assert total.to_pylist() == [{"n": sum(range(300_000))}]


def test_closing_a_session_cancels_its_queries(new_session):
    session = new_session()
    on_event(session, TaskStarted, 1, lambda: threading.Thread(target=session.close).start())
    with pytest.raises(mp.CancelledError):
        session.sql(ENDLESS).to_arrow()
    with pytest.raises(mp.CancelledError, match="closed"):
        session.sql("SELECT 1")
    assert os.listdir("scratch") == []


def running_job():
    client = start("sql", ENDLESS, "-o", "out/")
    wait_until(lambda: list(Path().glob(".millpond-staging-*/*")))
    return client, psutil.Process(client.pid).children(recursive=True)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_everything(number, status):
    client, children = running_job()
    client.send_signal(number)
    assert (client.communicate(timeout=60), client.returncode) == (("", ""), status)
    assert all(map(is_gone, children))
    assert (os.listdir(), os.listdir("scratch")) == (["scratch"], [])


def test_a_killed_client_takes_its_processes_and_files_with_it():
    client, children = running_job()
    client.kill()
    client.communicate()
    wait_until(lambda: all(map(is_gone, children)))
    assert (os.listdir(), os.listdir("scratch")) == (["scratch"], [])


def test_the_next_run_sweeps_up_after_a_dead_one_but_not_a_live_one(new_session):
    live = new_session()
    client, children = running_job()
    for process in (*children, psutil.Process(client.pid)):
        process.suspend()
    kill([*children, client])
    client.communicate()
    assert len(os.listdir("scratch")) == 2
    assert millpond("sql", "SELECT 1").status == 0
    assert (os.listdir(), len(os.listdir("scratch"))) == (["scratch"], 1)
    assert_same(live, "SELECT 1")


def test_a_script_needs_no_main_guard_and_survives_an_interrupt(tmp_path):
    Path("job.py").write_text(
        "import os, signal, threading\n"
        "import millpond as mp\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored\n"
        "print(mp.sql('SELECT 1 AS one').to_arrow().to_pylist())\n"
        "threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()\n"
        "try:\n"
        f"    mp.sql({ENDLESS!r}).to_arrow()\n"
        "except KeyboardInterrupt:\n"
        "    print(mp.sql('SELECT 2 AS two').to_arrow().to_pylist())\n"
    )
    done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, check=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[{'one': 1}]\n[{'two': 2}]\n", "")


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ("failed to allocate data of size 2.0 GiB", "a single row or value is too large. That takes about 8 GiB"),
        ("malloc of size 4096 failed", "batches did not help. A task has .* how much would do is not known"),
    ],
)
def test_a_value_is_blamed_only_for_a_large_allocation(said, told):
    with in_process(), mp.Session(scratch="scratch", memory_limit="1GiB") as session:
        failure, link = Failure(Cause.MEMORY, said), session._connection.runtime._link
        link.meddle = lambda task, outcome: failure if task.stage and not task.stores else outcome
        with pytest.raises(mp.OutOfMemoryError, match=told):
            session.sql("SELECT md5(i::VARCHAR) FROM range(9) r(i)").to_arrow()
