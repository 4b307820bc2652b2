"""TPC-H on two nodes, with each place for shuffle data. `TPCH` names the tables, and `SHARED` the queries' folder."""

import os
from pathlib import Path

import duckdb
import pytest

from oracle import difference

TABLES = Path(os.environ["TPCH"])
VIEWS = "".join(f"CREATE VIEW {path.stem} AS FROM '{path}';" for path in TABLES.glob("*.parquet"))
QUERIES = {path.stem: path.read_text() for path in sorted(Path(os.environ["SHARED"], "workloads/tpch").glob("*.sql"))}


@pytest.fixture(scope="module")
def answers():
    with duckdb.connect() as connection:
        connection.execute(VIEWS)
        return {name: connection.sql(text).to_arrow_table() for name, text in QUERIES.items()}


@pytest.mark.parametrize("place", ["workers", "folder", "store"])
def test_tpch_is_right(join, shuffle_paths, answers, place):
    session = join(shuffle_path=shuffle_paths[place])
    session.sql(VIEWS)
    differences = {name: difference(session.sql(text).to_arrow(), answers[name]) for name, text in QUERIES.items()}
    assert differences == dict.fromkeys(answers, None)
    assert len(differences) == 22
    assert session.stats()["shuffled_bytes"] > 1 << 20
    assert len({task["worker"] for task in session.get_task_stream() if task["transfer_bytes"]}) == 2
