"""What keeps a split answer right, and that jobs larger than the limit finish inside it."""

import json
from pathlib import Path

import pytest

from commands import make, millpond, read, wait_until
from millpond.sizes import MiB
from oracle import assert_same

NUMBERS = "range(3000) r(i)"


def only_row(session, query):
    (row,) = session.sql(query).to_arrow().to_pylist()
    return tuple(row.values())


@pytest.mark.parametrize(
    "drawn",
    [
        f"SELECT i, random() < 0.5 AS heads FROM {NUMBERS}",
        f"SELECT i, row_number() OVER (ORDER BY i % 2) % 2 = 0 AS heads FROM {NUMBERS}",
        f"SELECT i, i IN (FROM {NUMBERS} USING SAMPLE 1000 ROWS) AS heads FROM {NUMBERS}",
        f"SELECT i, i IN (SELECT i FROM {NUMBERS} GROUP BY i LIMIT 1000) AS heads FROM {NUMBERS}",
    ],
)
def test_what_is_not_repeatable_is_seen_the_same_by_all_readers(split, drawn):
    both = "SELECT i FROM drawn WHERE heads UNION ALL SELECT i FROM drawn WHERE NOT heads"
    query = f"WITH drawn AS MATERIALIZED ({drawn}) SELECT count(*) AS n, count(DISTINCT i) AS d FROM ({both})"
    assert only_row(split, query) == (3000, 3000)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT i FROM {NUMBERS} ORDER BY random()",
        f"SELECT unnest(list(i)) AS i FROM {NUMBERS} GROUP BY floor(random() * 50)",
        f"SELECT i, count(*) OVER (PARTITION BY k) FROM (SELECT i, floor(random() * 50) AS k FROM {NUMBERS})",
    ],
)
def test_a_volatile_key_loses_and_doubles_no_row(split, query):
    assert sorted(split.sql(query).to_arrow()["i"].to_pylist()) == list(range(3000))


def test_now_is_one_instant_and_moves_between_runs(split):
    frame = split.sql(f"SELECT DISTINCT epoch_us(now()) + i - i AS t FROM {NUMBERS}")
    (first,), (second,) = (frame.to_arrow()["t"].to_pylist() for _ in range(2))
    assert first < second


def test_functions_of_one_window_break_ties_alike(split):
    numbered = (
        f"SELECT i, row_number() OVER w AS n, lag(i) OVER w AS previous FROM {NUMBERS} WINDOW w AS (ORDER BY i % 2)"
    )
    rows = sorted(split.sql(numbered).to_arrow().to_pylist(), key=lambda row: row["n"])
    assert [row["previous"] for row in rows] == [None] + [row["i"] for row in rows[:-1]]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT median(i), mad(i), quantile_disc(i::VARCHAR, [0.1, 0.9]), count(DISTINCT i % 7), mode(i // 2000) FROM {NUMBERS}",
        f"SELECT i % 9, list(i ORDER BY i), GROUPING(i % 9) FROM {NUMBERS} GROUP BY ROLLUP (i % 9, i % 2) HAVING false",
        f"SELECT sum(i) OVER (ORDER BY i), lag(i) OVER (ORDER BY i), rank() OVER (ORDER BY i % 2) FROM {NUMBERS}",
        f"SELECT avg(i) OVER (ORDER BY i RANGE 5 PRECEDING), last_value(nullif(i, 9) IGNORE NULLS) OVER (ORDER BY i) FROM {NUMBERS}",
        f"FROM {NUMBERS} FULL JOIN range(50) s(j) ON i BETWEEN j * 9 AND j * 9 + 2",
        f"FROM {NUMBERS} ASOF LEFT JOIN (SELECT i * 7 + 3 AS j FROM {NUMBERS}) ON i >= j",
        f"SELECT i NOT IN (SELECT nullif(i * 2, 8) FROM {NUMBERS}) FROM {NUMBERS}",
        f"SELECT i % 9 FROM {NUMBERS} EXCEPT ALL FROM range(4)",
        f"FROM {NUMBERS} ORDER BY -i LIMIT 2000 OFFSET 500",
    ],
)  # fmt: skip
def test_nothing_runs_unsplit(new_session, query):
    session = new_session(partitions=3)
    assert_same(session, query)
    assert session.stats()["unsplit"] == []


def test_what_ran_whole_is_reported(new_session):
    session = new_session(partitions=3)
    query = f"SELECT count(*) FROM (FROM {NUMBERS} POSITIONAL JOIN range(5))"
    assert "unsplit: the planner does not split a positional" in session.sql(query).explain()
    assert session.stats()["tasks"] == 0
    assert_same(session, query)
    assert [entry["operator"] for entry in session.stats()["unsplit"]] == ["Opaque"]


def test_a_query_that_fits_is_one_task(new_session):
    session = new_session()
    assert_same(session, f"SELECT i % 9, median(j) FROM {NUMBERS} JOIN range(99) s(j) ON i = j GROUP BY 1")
    assert (session.stats()["tasks"], session.stats()["shuffled_bytes"]) == (1, 0)


def test_small_shuffles_stay_in_memory_and_none_outlives_its_query(new_session):
    session = new_session(partitions=4, disk_budget=1000)
    assert_same(session, f"SELECT i % 100, list(i ORDER BY i) FROM {NUMBERS} GROUP BY 1")
    assert session.stats()["shuffled_bytes"] > 1000
    assert session.stats()["spilled_bytes"] == 0
    wait_until(lambda: not [path for path in Path("scratch").rglob("*") if path.is_symlink()])


WIDE = "rpad(lpad(({})::VARCHAR, 8, '0'), 100, 'xyz')"
LARGE = {
    "clustered": f"SELECT i // 4 AS k, string_agg({WIDE.format('h')}, '' ORDER BY i) AS s FROM t GROUP BY k",
    "scattered": "SELECT h % 400000 AS k, list(i ORDER BY i) AS l, median(h) AS m FROM t GROUP BY k",
    "hot group": f"SELECT hot % 50, quantile_disc({WIDE.format('h')}, 0.3), count(DISTINCT h) FROM t GROUP BY 1",
    "hot partition": f"SELECT i, lag({WIDE.format('h')}) OVER (PARTITION BY hot ORDER BY h, i) FROM t",
    "hot join key": f"FROM (SELECT hot, {WIDE.format('h')} FROM t) JOIN (SELECT i AS hot, {WIDE.format('i')} AS w FROM t) USING (hot)",
    "hot on both sides": f"SELECT i FROM t WHERE EXISTS (FROM t u WHERE u.hot = t.hot AND {WIDE.format('u.h % 9')} > t.i::VARCHAR) AND i < 999",
    "tied sort": f"SELECT hot, i, {WIDE.format('h')} FROM t ORDER BY hot",
    "rows that explode": "SELECT i, list_sum(list_transform(range(length(repeat('x', i % 2 + 30000))), lambda x: x * i))::BIGINT FROM t WHERE i < 2500",
    "a thousand columns": "SELECT " + ", ".join(f"i + {n} AS c{n}" for n in range(1000)) + " FROM t WHERE i < 12000 ORDER BY h",
}  # fmt: skip


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "t.parquet"
    make(
        f"COPY (SELECT i, (i * 48271) % 2000003 AS h, if(i % 10 = 9, i, 0) AS hot FROM range(2000000) r(i)) TO '{path}'"
    )
    return path


@pytest.mark.parametrize("name", LARGE)
def test_a_job_larger_than_the_limit(large, name):
    run = millpond("sql", LARGE[name], "--table", f"t={large}", "--memory", "256MiB", "-o", "out/", "--stats", "s.json")
    assert run.status == 0, run.error
    digest = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM ({})"
    assert read(digest.format("FROM 'out/*.parquet'")) == read(
        f"WITH t AS (FROM '{large}') {digest.format(LARGE[name])}"
    )
    assert max(run.peak_bytes, json.loads(Path("s.json").read_text())["peak_bytes"]) < 256 * MiB


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("SELECT i, i || repeat('x', 100000) AS s FROM range(3000) r(i)", "COMPRESSION zstd, ROW_GROUP_SIZE 2048"),
        ("SELECT hash(i) AS i, md5(i::VARCHAR) AS s FROM range(2000000) r(i)", "ROW_GROUP_SIZE 9000000"),
    ],
)
def test_row_groups_that_duckdb_cannot_read_in_the_limit(rows, options):
    make(f"COPY ({rows}) TO 't.parquet' ({options})")
    query = "SELECT i % 7, max(md5(s)) FROM 't.parquet' GROUP BY 1 ORDER BY 1"
    run = millpond("sql", query, "--memory", "450MiB" if "repeat" in rows else "300MiB", "-o", "out.parquet")
    assert run.status == 0, run.error
    assert read("FROM 'out.parquet'") == read(query)
