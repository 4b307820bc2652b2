"""`millpond run`."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest


def run(script, *options, arguments=()):
    Path("script.py").write_text(script)
    command = [sys.executable, "-m", "millpond", "run", "-q", "--scratch", "scratch", *options, "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_script_has_its_arguments_its_status_and_the_engine():
    script = """
import sys, polars as pl, millpond as mp
print(sys.argv[1:], pl.LazyFrame({"a": [1, 2]}).sum().collect(engine="streaming").item())
print(mp.sql("SELECT 5 AS n").take_all())
sys.exit(7)
"""
    done = run(script, "--stats", "stats.json", arguments=["--memory", "x"])
    assert (done.returncode, done.stdout) == (7, "['--memory', 'x'] 3\n[{'n': 5}]\n"), done.stderr
    assert json.loads(Path("stats.json").read_text())["tasks"] >= 2


def test_a_failure_shows_the_scripts_own_lines():
    done = run("import polars as pl\npl.LazyFrame({'a': [1]}).select('b').collect()")
    assert done.returncode == 1
    assert done.stderr.splitlines()[1].endswith('script.py", line 2, in <module>')
    assert "ColumnNotFoundError" in done.stderr


def test_the_scripts_own_memory_counts():
    done = run("import time\nheld = b'x' * (600 << 20)\ntime.sleep(20)", "--memory", "512MiB")
    assert done.returncode and "Eager DataFrame calls" in done.stderr


@pytest.mark.large
def test_more_data_than_the_limit():
    rows = pl.LazyFrame().select(id=pl.int_range(8_000_000))
    rows.with_columns(key=pl.col("id") % 5000, text=pl.col("id").hash().cast(pl.String).str.zfill(70)).sink_parquet(
        "in.parquet"
    )
    script = """
import polars as pl
rows = pl.scan_parquet("in.parquet").with_columns(smooth=pl.col("id").ewm_mean(span=9).over("key"))
rows.sort("text").sink_parquet("out.parquet")
"""
    done = run(script, "--memory", "512MiB", "--stats", "stats.json")
    assert done.returncode == 0, done.stderr
    made = pl.read_parquet("out.parquet")
    assert made.height == 8_000_000 and made["text"].is_sorted()
    own = made.filter(key=7).sort("id")
    assert own["smooth"].equals(own["id"].ewm_mean(span=9))
