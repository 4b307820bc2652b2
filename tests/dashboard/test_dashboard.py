"""The dashboard without a browser: its server, reports, profiles, the command line, and what programs read."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import commands
import millpond as mp
from commands import millpond

GROUPS = "SELECT i % 7 AS k, median(i) FROM range(50000) AS t(i) GROUP BY k"


def fetch(link, path="/", *, token=True, method="GET", **headers):
    address = urlsplit(link)
    connection = http.client.HTTPConnection(address.netloc, timeout=30)
    query = ("&" if "?" in path else "?") + address.query if token else ""
    connection.request(method, path + query, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def saved(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text())[1])


def listening():
    return [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with mp.Session(memory_limit="1GiB", workers=2, partitions=3, scratch=tmp_path_factory.mktemp("served")) as session:
        assert session.dashboard_link
        session.sql(GROUPS).take_all()
        yield session


def test_the_server_lives_from_the_first_question_to_the_sessions_end(new_session):
    before, session = listening(), new_session()
    session.sql("SELECT 42").take_all()
    assert listening() == before
    link = session.dashboard_link
    assert session.dashboard_link == link
    assert [tuple(address) for address in listening() if address not in before] == [("127.0.0.1", urlsplit(link).port)]
    assert [query["text"] for query in json.loads(fetch(link, "/state")[1])["queries"]] == ["SELECT 42"]
    session.close()
    assert listening() == before
    with pytest.raises(mp.CancelledError):
        _ = session.dashboard_link


def test_a_taken_port_gives_another(new_session, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr("millpond.dashboard.server.USUAL_PORT", other.getsockname()[1])
        link = new_session().dashboard_link
        assert urlsplit(link).port != other.getsockname()[1]
        assert fetch(link)[0] == 200


@pytest.mark.parametrize("path", ["/", "/state", "/metrics", "/health"])
def test_every_path_needs_the_token_and_a_local_host(served, path):
    link = served.dashboard_link
    token = link.partition("token=")[2]
    assert fetch(link, path)[0] == fetch(link, path, token=False, Authorization=f"Bearer {token}")[0] == 200
    assert fetch(link, path, Host="localhost:9000")[0] == 200
    for wrong in ("", "?token=", f"?token={token[:-1]}", "?token=%C3%A9"):
        assert fetch(link, path + wrong, token=False)[0] == 403
    for host in ("example.com", "127.0.0.1.example.com", "localhost@example.com", ""):
        assert fetch(link, path, Host=host)[0] == 403


def test_the_server_only_reads(served):
    link = served.dashboard_link
    assert {fetch(link, method=method)[0] for method in ("POST", "PUT", "DELETE", "HEAD")} == {405}
    assert fetch(link, "/../page.py")[0] == 404
    assert fetch(link, "/state?revision=x")[0] == 400
    policy = fetch(link)[2]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_browsers_that_stall_or_leave_hold_nothing_up(new_session):
    session = new_session()
    address = urlsplit(session.dashboard_link)
    browsers = [socket.create_connection((address.hostname, address.port)) for _ in range(6)]
    for browser in browsers[:4]:
        browser.sendall(f"GET /state?wait=3&{address.query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    browsers[0].close()
    with session._connection.monitor.history.held():  # as a request does, for as long as it likes
        assert session.sql(GROUPS).count() == 7
    assert session.get_task_stream()[-1]["outcome"] == "done"
    assert fetch(session.dashboard_link, "/health")[0] == 200
    session.close()
    for browser in browsers:
        browser.close()


def test_metrics_agree_with_the_statistics(served):
    _, text, headers = fetch(served.dashboard_link, "/metrics")
    families = list(text_string_to_metric_families(text))
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert {family.type for family in families} == {"counter", "gauge"}
    assert values["millpond_tasks_total", "done"] == served.stats()["tasks"]
    assert values["millpond_stored_bytes_total",] == served.stats()["shuffled_bytes"] > 0
    assert values["millpond_memory_limit_bytes",] == 2**30
    assert {values["millpond_worker_limit_bytes", worker] for worker in served.memory()} == {2**29}


def test_health_fails_while_a_worker_does_not_answer(served):
    assert json.loads(fetch(served.dashboard_link, "/health")[1]) == {"status": "ok", "workers": 2}
    worker = commands.processes(served, "worker")[0]
    worker.suspend()
    try:
        assert fetch(served.dashboard_link, "/health")[0] == 503
    finally:
        worker.resume()
    assert fetch(served.dashboard_link, "/health")[0] == 200


def test_the_task_stream_agrees_with_the_statistics(served):
    tasks, stats = served.get_task_stream(), served.stats()
    assert json.loads(json.dumps(tasks)) == tasks
    assert len(tasks) == stats["tasks"] > 3
    for stage in stats["stages"]:
        own = [task for task in tasks if task["stage"] == stage["id"]]
        assert (len(own), sum(task["rows"] for task in own)) == (stage["tasks"], stage["rows"])
    assert {task["worker"] for task in tasks} == set(served.memory())
    assert all(time.time() - 1200 < task["start"] < task["stop"] < time.time() + 1 for task in tasks)
    assert any(task["operator"] == "Aggregate" and task["transfer_bytes"] for task in tasks)


def test_a_report_holds_its_own_block_even_if_that_raises(new_session):
    session = new_session()
    session.sql("SELECT 1").take_all()
    with pytest.raises(ZeroDivisionError), session.performance_report("outer.html"):
        session.sql("SELECT 2").take_all()
        with session.performance_report(Path("inner.html")):
            session.sql("SELECT 3").take_all()
        session.sql(GROUPS).take_all()
        raise ZeroDivisionError
    assert [query["text"] for query in saved("inner.html")["queries"]] == ["SELECT 3"]
    assert [query["text"] for query in saved("outer.html")["queries"]] == ["SELECT 2", "SELECT 3", GROUPS]
    assert saved("outer.html")["operators"]["RANGE"][1] == 50000
    assert not session._connection.runtime.is_profiling
    assert sorted(os.listdir()) == ["inner.html", "outer.html", "scratch"]


@pytest.mark.parametrize("path", ["missing/report.html", ".", "folder/"])
def test_a_report_that_cannot_be_written_is_refused_before_the_work(whole, path):
    with pytest.raises(mp.ConfigError, match="cannot write the report"), whole.performance_report(path):
        pytest.fail("the block ran")
    assert not os.listdir()


def test_a_reports_name_may_begin_with_a_tilde(whole):
    with whole.performance_report("~notes.html"):
        pass
    assert os.listdir() == ["~notes.html"]


def test_functions_are_sampled_on_any_thread_without_millponds_frames(new_session):
    def inner():
        time.sleep(0.2)

    def scalar(value: int) -> int:
        inner()
        return value

    def batches(frame):
        frame["range"].map(lambda _: inner())
        return frame

    session = new_session()
    session.create_function("scalar", scalar)
    with session.performance_report("report.html"):
        assert session.sql("SELECT scalar(i) FROM range(2) AS t(i)").count() == 2
        session.sql("SELECT scalar(i) FROM range(2) AS t(i)").take_all()
        session.sql("FROM range(2)").map_batches(batches, batch_format="pandas").take_all()
    stacks = {tuple(frame.split(" (")[0] for frame in stack): s for stack, s in saved("report.html")["stacks"]}
    assert stacks["scalar", "inner"] > 0.2 and stacks["batches", "Series.map", "<lambda>", "inner"] > 0.2
    assert {stack[0] for stack in stacks} == {"scalar", "batches"}
    assert "leak" not in [finding["kind"] for finding in saved("report.html")["findings"]]


def test_profiling_leaves_statements_and_duckdbs_own_profiler_alone(new_session):
    session = new_session()
    with session.performance_report("report.html"):
        session.sql("CREATE TABLE t AS FROM range(10) AS t(i); UPDATE t SET i = i + 1")
        with pytest.raises(mp.QueryError, match="Conversion"):
            session.sql("INSERT INTO t SELECT ('x' || i)::INT FROM t")
        assert session.sql("SELECT sum(i) AS s FROM t").take_all() == [{"s": 55}]
        assert "Total Time" in str(session.sql("EXPLAIN ANALYZE FROM t").take_all())


def test_the_command_line_serves_while_it_runs_and_reports_when_interrupted():
    endless = "SELECT sum(hash(i)) FROM range(1000000000000) AS t(i)"
    with commands.start("sql", endless, "--dashboard", "--report", "report.html", "--memory", "512MiB") as process:
        try:
            link = re.search(r"http://\S+", process.stderr.readline())[0]
            commands.wait_until(lambda: "millpond_tasks_running 1" in fetch(link, "/metrics")[1])
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stdout.read()) == (130, "")
    assert [stage["state"] for stage in saved("report.html")["stages"]] == ["stopped"]


def test_explain_analyze_runs_the_query_and_prints_no_rows():
    run = millpond("explain", "--analyze", f"{GROUPS} -- \x1b[2J", "--partitions", "3", "--report", "report.html")
    assert run.status == 0 and "\x1b" not in run.out and "24997" not in run.out
    assert re.search(r"Stage \d+: Aggregate .*, 3 pieces, [\d.]+ s, done\n  why: +3 pieces were forced", run.out)
    assert re.search(r"predicted [\d.]+ \w+, actual [\d.]+ MiB", run.out) and re.search(
        r"s  HASH_GROUP_BY +7 rows", run.out
    )
    assert "gives:    7 rows" in run.out
    assert saved("report.html")["totals"]["attempts"] == int(re.search(r"(\d+) tasks in", run.out)[1])


def test_the_command_line_refuses_a_bad_report_path():
    run = millpond("sql", "SELECT 1", "--report", "missing/report.html")
    assert (run.status, run.out) == (2, "") and "missing/report.html" in run.error


def test_a_plain_query_loads_no_server_and_no_page():
    program = "import millpond, sys; millpond.Session(scratch='scratch').sql('SELECT 1').count(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert "millpond.dashboard.history" in loaded
    assert not {"http.server", "millpond.dashboard.page", "millpond.dashboard.findings"} & set(loaded)
