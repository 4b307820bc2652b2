"""Scans that only Polars can read, split."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import millpond as mp
import s3_mock
from lakes import Delta, IcebergFolder

ROWS = "SELECT range AS id, range % 4 AS k FROM range(100)"


def totals(rows):
    return rows.filter(pl.col("id") > 9).group_by("k").agg(pl.col("id").sum()).sort("k")


@pytest.mark.filterwarnings("ignore:Iceberg scan planning")
@pytest.mark.parametrize("kind", [Delta, IcebergFolder])
def test_a_table(whole, split, kind, tmp_path):
    (lake := kind(str(tmp_path / "t"))).write(whole.sql(ROWS), partition_by="k")
    plan = totals(lake.in_polars())
    assert_frame_equal(plan.collect(engine=mp.PolarsEngine(split, strict=True)), plan.collect())


def test_files_on_s3(new_session, monkeypatch):
    with s3_mock.Mock() as store:
        store.use(monkeypatch)
        session = new_session(partitions=3)
        (rows := session.sql(ROWS)).write_parquet(url := f"{s3_mock.ROOT}/rows.parquet")
        plan = totals(pl.scan_parquet(url, storage_options={"aws_allow_http": "true", "aws_region": "us-east-1"}))
        assert_frame_equal(plan.collect(engine=mp.PolarsEngine(session, strict=True)), totals(rows.to_polars()))
