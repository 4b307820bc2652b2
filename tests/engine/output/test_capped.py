"""A limit on the rows of each file."""

from pathlib import Path

import duckdb
import polars as pl
import pytest

import millpond as mp
from commands import millpond

ROWS = "SELECT i, i % 3 AS k, md5(i::TEXT) AS s FROM range(50000) AS t(i) WHERE i % 7 > 0 ORDER BY s"


def parts(folder="out"):
    return [duckdb.sql(f"FROM '{path}'").fetchall() for path in sorted(Path(folder).rglob("part-*"))]


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_parts_keep_the_limit_and_the_order(either, kind):
    getattr(either.sql(ROWS), f"write_{kind}")("out", max_rows_per_file=7777)
    assert max(map(len, written := parts())) == 7777
    assert [row for part in written for row in part] == duckdb.sql(ROWS).fetchall()


@pytest.mark.parametrize("more", [{}, {"file_size": "100KB"}])
def test_in_hive_folders(either, more):
    either.sql(ROWS).write_parquet("out", partition_by="k", max_rows_per_file=5000, **more)
    assert sorted(path.name for path in Path("out").iterdir()) == ["k=0", "k=1", "k=2"]
    assert max(map(len, parts())) <= 5000
    assert duckdb.sql("SELECT i, k, s FROM 'out/*/*.parquet' ORDER BY s").fetchall() == duckdb.sql(ROWS).fetchall()


def test_an_empty_result_keeps_its_columns(either):
    either.sql(ROWS).filter("i < 0").write_parquet("out", max_rows_per_file=5)
    assert pl.read_parquet("out").columns == ["i", "k", "s"]


def test_in_a_table(whole):
    whole.sql(ROWS).write_delta("out", partition_by="k", max_rows_per_file=5000)
    assert max(map(len, parts())) == 5000
    assert pl.read_delta("out").sort("s").select("i", "k", "s").rows() == duckdb.sql(ROWS).fetchall()


def test_on_the_command_line():
    millpond("sql", "FROM range(25)", "-o", "out/", "--max-rows-per-file", "10")
    assert list(map(len, parts())) == [10, 10, 5]


@pytest.mark.parametrize(("path", "most", "said"), [("out", 0, "at least 1"), ("one.parquet", 5, "need a folder")])
def test_refusals(whole, path, most, said):
    with pytest.raises(mp.MillpondError, match=said):
        whole.range(9).write_parquet(path, max_rows_per_file=most)
    assert not Path(path).exists()
