"""What a report lists as a query, how it names it, and what it says of a failure."""

import json
import re
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import millpond as mp
from commands import millpond
from millpond.sizes import MiB


def saved(path="r.html"):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text())[1])


def listed():
    return [(query["text"], query["state"]) for query in sorted(saved()["queries"], key=lambda q: q["number"])]


def test_a_query_that_does_not_bind_is_in_the_commands_report():
    assert millpond("sql", "SELECT 1; SELECT nosuch FROM range(3)", "--report", "r.html").status
    assert listed() == [("SELECT 1", "done"), ("SELECT nosuch FROM range(3)", "failed")]
    (finding,) = saved()["findings"]
    assert re.match('Query 2 failed outside any task: Binder Error: .*"nosuch"', finding["headline"])


def test_each_action_is_one_query_whatever_it_runs(split):
    with split.performance_report("r.html"):
        split.sql("CREATE TABLE listed AS FROM range(9); UPDATE listed SET range = 0; DROP TABLE listed")
        split.sql("SELECT ? FROM range(4)", [7]).take_all()
        kept = split.range(50).persist()
        mp.wait(kept)
        for _ in kept.iter_batches(30):
            split.sql("SELECT 2").take_all()
        pl.LazyFrame({"a": [1]}).sort("a").collect(engine=mp.PolarsEngine(split))
        next(split.range(10**8).iter_batches())
    assert listed() == [
        ("CREATE TABLE listed AS FROM range(9)", "done"),
        ("UPDATE listed SET range = 0", "done"),
        ("SELECT ? FROM range(4)\n-- with [7]", "done"),
        ("range(50).persist()", "done"),
        ("persist()", "done"),
        ("SELECT 2", "done"),
        ("SELECT 2", "done"),
        ("collect()", "done"),
        ("range(100000000)", "stopped"),
    ]
    assert all(re.fullmatch(r"test_queries.py:\d+", query["place"]) for query in saved()["queries"])


@pytest.mark.parametrize(
    ("fail", "text", "said"),
    [
        (lambda s: s.sql("SELECT nosuch FROM t", t=pd.DataFrame({"a": [1]})), "SELECT nosuch FROM t", "LINE 1:"),
        (lambda s: s.sql("SELEC 1"), "SELEC 1", "Parser Error"),
        (lambda s: s.read_parquet("missing.parquet"), "read_parquet('missing.parquet')", "missing.parquet"),
        (lambda s: s.range(9).map(lambda row: 1 / 0).count(), "range(9).map(<lambda>).count()", "ZeroDivisionError"),
        (lambda s: s.sql("CREATE SECRET (TYPE nosuch, SECRET 'hunter22')"), "***", ""),
    ],
)
def test_a_failure_is_listed_once_in_the_users_words(split, fail, text, said):
    with pytest.raises(mp.MillpondError) as raised, split.performance_report("r.html"):
        fail(split)
    assert listed() == [(text, "failed")]
    assert said in saved()["queries"][0]["error"] == str(raised.value)
    assert "hunter22" not in Path("r.html").read_text()


@pytest.mark.parametrize("keeps", ["its own values", "its batches"])
def test_a_leak_is_put_down_to_the_function_that_keeps_the_memory(new_session, keeps):
    kept = []

    def innocent(table):
        return {"text": [b"x" * MiB] * table.num_rows}

    def keeper(table):
        kept.append(table if keeps == "its batches" else b"y" * MiB * table.num_rows)
        return {"rows": [table.num_rows]}

    session = new_session(memory_limit="512MiB", threads_per_worker=1)
    wide = session.range(500).map_batches(innocent, batch_size=5, schema={"text": "BLOB"})
    with session.performance_report("r.html"):
        counted = wide.map_batches(keeper, batch_size=5, schema={"rows": "BIGINT"}).take_all()
    assert sum(row["rows"] for row in counted) == 500
    assert [each["headline"] for each in saved()["findings"] if each["kind"] == "leak"] == [
        "The function keeper leaks memory"
    ]
    assert not any("innocent" in task["message"] for task in session.get_task_stream())
