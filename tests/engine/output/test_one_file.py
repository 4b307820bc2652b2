"""One Parquet file from the pieces of a split query."""

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

ROWS = "SELECT i, i % 7 AS k, md5(i::TEXT) AS s, [{'a': i}, NULL] AS l FROM range(300000) AS t(i) ORDER BY s"


@pytest.mark.parametrize("by_copy", [False, True])
def test_it_is_put_together_without_another_pass(split, by_copy):
    before = len(split.stats()["stages"])
    split.sql(ROWS).write_parquet("parts/")
    stages = len(split.stats()["stages"]) - before
    if by_copy:
        assert split.sql(f"COPY ({ROWS}) TO 'one.parquet' (COMPRESSION zstd)").take_all() == [{"Count": 300000}]
    else:
        split.sql(ROWS).write_parquet("one.parquet")
    labels = [stage["label"] for stage in split.stats()["stages"][before:]]
    assert labels[stages : 2 * stages] == labels[:stages] and "Scan stored rows" not in labels[2 * stages :]
    expected = duckdb.sql(ROWS).pl()
    for read in (duckdb.sql("FROM 'one.parquet'").pl(), pl.read_parquet("one.parquet"), pq.read_table("one.parquet")):
        assert pl.DataFrame(read).equals(expected)
    # These go by statistics and Bloom filters, whose places have moved.
    assert duckdb.sql("SELECT count(*) FROM 'one.parquet' WHERE k = 3 AND s >= 'f'").fetchall() == [
        (expected.filter(pl.col("s") >= "f", k=3).height,)
    ]


@pytest.mark.parametrize("kept", ["i < 0", "i > 2990"])
def test_pieces_without_rows(split, kept):
    split.sql(f"FROM range(3000) AS t(i) WHERE {kept} OR md5(i::TEXT) = ''").write_parquet("one.parquet")
    assert pl.read_parquet("one.parquet")["i"].to_list() == [i for i in range(2991, 3000) if kept != "i < 0"]


@pytest.mark.parametrize("value", ["if(i < 1000, i::VARIANT, 'x'::VARIANT)", "('POINT(' || i || ' 1)')::GEOMETRY"])
def test_types_whose_layout_follows_from_the_values(split, value):
    rows = f"SELECT i, {value} AS v FROM range(3000) AS t(i)"
    split.sql(rows).write_parquet("one.parquet")
    duckdb.sql(f"COPY ({rows}) TO 'own.parquet'")
    for read in (
        "SELECT i, v::TEXT, typeof(v) FROM '{}.parquet'",
        "SELECT value FROM parquet_kv_metadata('{}.parquet')",
    ):
        assert duckdb.sql(read.format("one")).fetchall() == duckdb.sql(read.format("own")).fetchall()
