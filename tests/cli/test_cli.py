"""The command line."""

import contextlib
import json
import logging
import os
import pty
import subprocess
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from commands import MILLPOND, make, millpond, read, start

TWO_ROWS = "SELECT i AS n, ['a,b', NULL][i] AS s FROM range(1, 3) r(i)"


@pytest.mark.parametrize("split", [[], ["--partitions", "2"]])
@pytest.mark.parametrize(
    ("style", "printed"),
    [
        ("table", "n  s\n-  ----\n1  a,b\n2  NULL\n"),
        ("csv", 'n,s\n1,"a,b"\n2,\n'),
        ("json", '{"n":1,"s":"a,b"}\n{"n":2,"s":null}\n'),
    ],
)
def test_formats(style, printed, split):
    run = millpond("sql", TWO_ROWS, "--format", style, *split)
    assert (run.status, run.out, run.error) == (0, printed, "")


def test_the_table_spells_out_control_characters():
    assert millpond("sql", "SELECT chr(27) || '[2J' AS s").out.splitlines()[2] == r"\x1b[2J"


@pytest.mark.parametrize(
    "arguments",
    [
        [
            "sql",
            "COPY (SELECT $ AS a) TO '/dev/stdout'; SELECT $ AS \"\x1b]0;\"; SELECT error($)".replace(
                "$", "chr(27) || ']0;' || chr(155)"
            ),
            "--format",
            "csv",
        ],
        ["explain", "FROM '\x1b]0;.csv' ORDER BY 1"],
    ],
)
def test_no_control_character_reaches_a_terminal(arguments):
    Path("\x1b]0;.csv").write_text("a\n1\n")
    screen, terminal = pty.openpty()
    client, shown = start(*arguments, stdout=terminal, stderr=terminal), b""
    os.close(terminal)
    with contextlib.suppress(OSError):
        while part := os.read(screen, 1000):
            shown += part
    client.wait()
    assert (rb"\x1b]0;" in shown, b"\x1b]" in shown, "\x9b".encode() in shown) == (True, False, False)


def test_formulas_quoted_partition_names_and_arrow_files():
    assert millpond("sql", "SELECT '=1' AS a", "--format", "csv", "--escape-formulas").out == "a\n'=1\n"
    millpond("sql", 'SELECT 1 AS "a, b", 2 AS "c d", 3 AS e', "-o", "out/", "--partition-by", '"a, b", c d')
    assert Path("out/a, b=1/c d=2/part-000000.parquet").exists()
    millpond("sql", TWO_ROWS, "-o", "x.arrow")
    assert (pl.read_ipc("x.arrow").rows(), len(pa.ipc.open_file("x.arrow").read_all())) == (read(TWO_ROWS), 2)


def test_a_full_or_narrow_standard_output():
    with open("/dev/full", "w") as full:
        client = start("sql", "SELECT 1", stdout=full)
        assert (client.stderr.read(), client.wait()) == (
            "millpond: out of disk: cannot write the result: No space left on device\n",
            4,
        )
    client = start("sql", "SELECT chr(233) AS a", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert client.communicate() == ("a\n-\n\\xe9\n", "")


def test_bash_completes_commands_options_and_paths():
    Path("nightly.sql").touch()
    Path("completion").write_bytes(subprocess.check_output([*MILLPOND, "completion", "bash"]))
    script = """. ./completion; call=$(complete -p millpond | sed 's/.*-F \\([^ ]*\\).*/\\1/')
                for line in "dem" "sql --mem" "sql --format j" "sql -f ni"; do
                    COMP_WORDS=(millpond $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); $call; echo "${COMPREPLY[@]}"
                done"""
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [
        "demo",
        "--memory",
        "json",
        "nightly.sql",
    ]


def test_a_script_from_a_file_or_standard_input_with_parameters():
    script = "CREATE TABLE t AS FROM range(9) r(i); SELECT count(*) AS n, $who AS who FROM t WHERE i < $n + 1"
    Path("q.sql").write_text(script, encoding="utf-8-sig")
    options = ["--param", "n=4", "--param", "who=x' OR '=1", "--format", "csv"]
    assert millpond("sql", "-f", "q.sql", *options).out == "n,who\n5,x' OR '=1\n"
    assert millpond("sql", *options, stdin=script).out == "n,who\n5,x' OR '=1\n"


def test_data_on_standard_input():
    assert (
        millpond("sql", "SELECT sum(x) AS n FROM read_csv('/dev/stdin')", "--format", "csv", stdin="x\n1\n2\n").out
        == "n\n3\n"
    )


def test_named_tables():
    os.makedirs("data [1]")
    make("""COPY (SELECT 1 AS a) TO 'data [1]/one.parquet'; COPY (SELECT 2 AS a) TO 'data [1]/two.csv.gz';
            COPY (SELECT 3 AS a, 0 AS k) TO 'data [1]/three' (FORMAT parquet, PARTITION_BY k);
            COPY (SELECT 4 AS a) TO 'x4.jsonl'""")
    for name in ("three/_SUCCESS", "three/.hidden.parquet", "README.md", "unused.parquet"):
        Path("data [1]", name).write_text("not data")
    with pa.ipc.new_file("data [1]/five.arrow", pa.schema([("a", pa.int64())])) as writer:
        writer.write_table(pa.table({"a": [5]}))
    query = 'SELECT one.a + two.a + three.a + k + "my 4".a + five.a AS total FROM one, two, three, "my 4", five'
    run = millpond("sql", query, "--tables", "data [1]", "--table", "my 4=x*.jsonl", "--format", "csv")
    assert (run.out, run.error) == ("total\n15\n", "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["SELECT nope"], 1, "LINE 1: SELECT nope"),
        (["SELECT i::VARCHAR::DATE FROM range(3) r(i)", "-o", "out/"], 1, "LINE 1: SELECT i::VARCHAR::DATE"),
        (["FROM t", "--table", "t=missing.parquet"], 1, "missing.parquet"),
        (["FROM t", "--tables", "missing"], 1, "missing is not a folder"),
        (["-f", "missing.sql"], 1, "cannot read missing.sql"),
        (["SELECT 1", "-o", "/proc/x/out.csv"], 1, "cannot write to /proc/x/out.csv"),
        (["SELECT 1 AS a", "-o", "out/", "--partition-by", "b"], 1, "cannot partition by 'b'"),
        (["SELECT 1", "--memory", "10MiB"], 2, "the smallest that works with 1 worker is"),
        (["SELECT 1", "--memory", "much"], 2, "not a positive size"),
        (["SELECT 1", "--append"], 2, "needs an output"),
        (["SELECT 1", "--escape-formulas"], 2, "needs CSV"),
        (["SELECT 1", "--param", "x"], 2, "NAME=VALUE"),
        (["SELECT repeat('x', 2000000000)", "--memory", "256MiB", "-o", "out/"], 3, "out of memory"),
        (["FROM range(90000000) ORDER BY -range", "--memory", "256MiB", "--disk-budget", "1MB"], 4, "out of disk"),
    ],
)
def test_failures(arguments, status, message):
    run = millpond("sql", *arguments)
    assert (run.status, run.out) == (status, "")
    assert message in run.error
    assert "Traceback" not in run.error
    assert [path for path in Path().rglob("*") if path.name != "scratch"] == []


def test_output_and_statistics():
    query = "SELECT i % 10 AS k, median(i) FROM range(1000) r(i) GROUP BY k"
    assert millpond("sql", query, "-o", "out/", "--workers", "2", "--partitions", "3", "--stats", "s.json").status == 0
    assert sorted(read("FROM 'out/*.parquet'")) == sorted(read(query))
    stats = json.loads(Path("s.json").read_text())
    assert list(stats) == [
        *("tasks", "retries", "peak_bytes", "spilled_bytes", "shuffled_bytes", "stages", "unsplit"),
        *("task_seconds", "out_of_memory_seconds"),
    ]
    assert (stats["tasks"], [stage["rows"] for stage in stats["stages"]]) == (6, [1000, 10])
    assert millpond("sql", query, "-o", "out/").status == 1
    assert millpond("sql", query, "-o", "out/", "--overwrite").status == 0


def test_a_closed_pipe_ends_the_query_quietly():
    client = start("sql", "FROM range(1000000000000)", "--format", "csv")
    assert client.stdout.readline() == "range\n"
    client.stdout.close()
    assert (client.stderr.read(), client.wait()) == ("", 0)


def test_explain_runs_and_writes_nothing():
    script = """CREATE TABLE t AS FROM range(1000000000000) r(i);
                COPY (SELECT i // 2, median(i) FROM range(1000000000) r(i) GROUP BY 1) TO 'x.csv'; FROM t"""
    run = millpond("explain", script, "--memory", "512MiB")
    assert (run.status, os.listdir()) == (0, ["scratch"])
    assert "Aggregate (median)" in run.out
    assert "pieces, predicted memory" in run.out


def test_doctor_gives_each_value_its_source():
    lines = [" ".join(line.split()) for line in millpond("doctor", "--memory", "1GiB").out.splitlines()]
    assert {"memory_limit 1 GiB given", "workers 1 default", "disk_budget 59.6 GiB default"} <= set(lines)


def test_demo():
    run = millpond("demo", "--rows", "100000")
    assert (run.status, os.listdir("scratch")) == (0, [])
    assert "Peak memory" in run.out


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    client = start("sql", "SELECT sum(hash(i)) FROM range(1000000000000) r(i)", "--memory", "1GiB", stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"spilled" not in shown:
        shown += os.read(screen, 1000)
    client.terminate()
    with contextlib.suppress(OSError):
        while part := os.read(screen, 1000):
            shown += part
    client.communicate()
    assert all(part in shown for part in (b"| stage 1 ", b"of 1 GiB", b"spilled"))
    assert shown.endswith(b"\r\x1b[K")


def test_without_a_terminal_progress_is_logged(new_session, caplog):
    with caplog.at_level(logging.INFO, "millpond"):
        new_session().sql("SELECT 1").to_arrow()
    assert "stage 1 1/1 | memory" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        ("FROM '*.json'", "--stats", "./rows.json"),
        ("-f", "q.sql", "--report", "q.sql"),
        ("SELECT 1", "--stats", "rows.csv"),
        ("SELECT 1", "-o", "new.json", "--overwrite", "--stats", "new.json"),
    ],
    ids=range(4),
)
def test_statistics_and_reports_never_replace_data(arguments):
    given = {"rows.json": '{"a": 1}', "rows.csv": "a\n1\n", "q.sql": "SELECT 1"}
    for name, text in given.items():
        Path(name).write_text(text)
    run = millpond("sql", *arguments)
    assert (run.status, "would replace" in run.error) == (2, True)
    assert {path.name: path.read_text() for path in Path().glob("*.*")} == given
