import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from commands import MILLPOND, make, read

EXAMPLES = Path(__file__).parents[1] / "examples"


def printed(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    return (done.stdout + done.stderr).splitlines()


def test_persist():
    assert printed("persist.py") == [
        "pieces held: 10",
        "sum of v: 1666683333",
        "mean for k = 0: 49995.0",
        "pieces held after del: 0",
    ]


def test_url_counts():
    want = read(
        "SELECT 'host' || (range * range % 97) || '.example', count(*) FROM range(5000) GROUP BY 1 ORDER BY 2 DESC, 1"
    )
    assert printed("url_counts.py", ".", "5000") == [
        f"{len(want)} hosts, 5000 URLs",
        f"most: {dict(zip(('host', 'urls'), want[0], strict=True))}",
    ]
    assert read("FROM 'jobs/output/counts/*/*.parquet' ORDER BY 2 DESC, 1") == want


def test_custom_node():
    assert printed("custom_node.py") == [
        "largest share: {'shop': 0, 'amount': 18.0, 'share': 0.5}",
        "tasks: 3 shops: 6.0",
    ]


@pytest.mark.large
def test_gray_sort_and_its_validator():
    assert printed("gray_sort.py", "all", ".", "--gigabytes", "0.005") == ["valid: 50000 records in order"]
    assert read("FROM 'sorted/*.parquet'") == read("FROM 'records/*.parquet' ORDER BY key")
    first = min(Path("sorted").glob("*.parquet"))
    for damage, verdict in (("OFFSET 1", "came out"), ("ORDER BY key DESC", "out of order")):
        make(f"CREATE TABLE t AS FROM '{first}' {damage}; COPY t TO '{first}'")
        assert printed("gray_sort.py", "validate", ".")[0].endswith(verdict)


def test_daily_merge():
    Path("exports").mkdir()
    Path("exports/a.csv").write_text(
        'id,customer,amount,changed\n 1,Ann ,"1,200.50",2026-01-01\n2,Bo,n/a,2026-01-01\ntotal,,,\n'
    )
    assert printed("daily_merge.py", "exports", "orders")[0] == "2 orders merged, 2 in all"
    Path("exports/b.csv").write_text("changed;id;amount\n2026-01-03;2;7\n2026-01-02;2;6\n2026-01-02;3;1\n")
    assert printed("daily_merge.py", "exports", "orders")[0] == "2 orders merged, 3 in all"
    rows = pl.read_delta("orders").sort("id").select("id", "customer", pl.col("amount").cast(float)).rows()
    assert rows == [(1, "ann", 1200.5), (2, None, 7), (3, None, 1)]


@pytest.mark.large
def test_features_in_polars_and_training_on_them():
    rows = "SELECT i % 50 AS user, TIMESTAMP '2026-01-01' + to_minutes(i * 7) AS at, 1 + hash(i) % 99 / 1 AS amount"
    make(f"COPY ({rows} FROM range(9000) t(i)) TO 'purchases.parquet'")
    script = [EXAMPLES / "polars_features.py", "purchases.parquet"]
    subprocess.run([*MILLPOND, "run", "--partitions", "3", *script, "ours.parquet"], check=True)
    subprocess.run([sys.executable, *script, "theirs.parquet"], check=True)
    assert_frame_equal(*(pl.read_parquet(f"{name}.parquet").sort("at") for name in ("ours", "theirs")))
    assert re.fullmatch(r"epoch 2: 9\d% of 9000 right", printed("training_batches.py", "ours.parquet")[-1])
