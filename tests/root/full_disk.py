"""A disk that is really full. Needs root and a mount namespace: `make test-root`."""

import os
import subprocess
from pathlib import Path

import pytest

import millpond as mp
from oracle import assert_same


@pytest.fixture
def small():
    folder = Path("small").absolute()
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_output_disk_leaves_nothing(new_session, small):
    with pytest.raises(mp.DiskBudgetError, match="a disk is full"):
        new_session().sql("SELECT hash(i) FROM range(9000000) r(i)").write_parquet(small / "out")
    assert os.listdir(small) == []


@pytest.mark.parametrize(
    "script",
    [
        "SELECT md5(i::VARCHAR) AS s FROM range(3000000) r(i) ORDER BY s",
        "SELECT md5(i::VARCHAR) AS s FROM range(30000000) r(i) ORDER BY s",
        "CREATE TABLE t AS SELECT md5(i::VARCHAR) FROM range(3000000) r(i)",
    ],
)
def test_a_full_scratch_disk_is_not_mistaken_for_memory(new_session, small, script):
    session = new_session(memory_limit="256MiB", scratch=small)
    with pytest.raises(mp.DiskBudgetError, match="a disk is full"):
        session.sql(script).write_parquet("out")
    assert session.stats()["retries"] == 0
    assert_same(session, "SELECT 1")
