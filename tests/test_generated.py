"""A quick run of the query generator."""

import pytest

from generator.harness import Harness


@pytest.mark.parametrize(("block", "workers"), [(0, 1), (1, 2), (2, 1), (3, 2)])
def test_generated_queries_agree_with_duckdb(tmp_path, block, workers):
    with Harness(tmp_path, block, workers) as harness:
        outcomes = [harness.check(seed) for seed in range(block * 500 + 40, block * 500 + 100)]
    assert outcomes.count("skipped") < 15
    assert [outcome for outcome in outcomes if outcome not in (None, "skipped")] == []
