"""Each shortcut gives DuckDB's answer, and is left alone where it would not."""

import math
from unittest import mock

import pytest

from commands import make
from generator.rules import every_shortcut
from millpond.plan.shortcuts import rules
from millpond.plan.sources.stored import Stored
from oracle import assert_same

# `id` is unique. `k` has NULLs and one group longer than a batch of the runs that are read from a sort.
ROWS = """
SELECT i AS id, CASE WHEN i % 50 = 0 THEN NULL WHEN i % 3 = 0 THEN 0 ELSE hash(i) % 900 END::INTEGER AS k,
       nullif(hash(i, 1) % 12, 3)::INTEGER AS few, ['a', 'A', '', 'it''s', NULL][i % 5 + 1] AS s,
       ['nan', '-0.0', '0.0', 'inf', '1.5', NULL][i % 6 + 1]::DOUBLE AS f, (i % 977 / 4)::DECIMAL(9, 2) AS m,
       ['infinity', '-infinity', '1969-12-31', '2020-02-29', NULL][(hash(i, 2) % 5)::INTEGER + 1] AS day,
       TIMESTAMPTZ '2020-01-01 00:00:00+00' + to_hours(i % 700) AS moment, repeat(md5(i::VARCHAR), 8) AS wide
FROM range({}, {}) r(i)
"""
PLACED = "SELECT *, {}() OVER (PARTITION BY {} ORDER BY {}) AS place FROM t QUALIFY place {}"
TOP = "SELECT {} FROM (SELECT *, row_number() OVER (PARTITION BY {} ORDER BY {}) AS place FROM t) WHERE place {}"
FEW = "(SELECT id, k FROM t WHERE id IN (50, 51, 52, 53, 53 * 53))"
CASES = [
    ("late_fetch", PLACED.format("row_number", "k", "f DESC, few NULLS FIRST, id", "= 1")),
    ("late_fetch", PLACED.format("row_number", "f, s COLLATE NOCASE", "s COLLATE NOCASE, id DESC", "BETWEEN 2 AND 3")),
    ("late_fetch", "SELECT DISTINCT ON (k) * FROM t WHERE few > 1 ORDER BY k, s DESC, id"),
    ("best_values", f"SELECT place, sum(id) FROM ({PLACED.format('row_number', 'few', 'm, id', '< 4')}) GROUP BY 1"),
    ("rank_threshold", f"SELECT q.id, t.* FROM {FEW} q, t QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY abs(q.k - t.k), t.id) <= 3"),
    ("rank_threshold", "SELECT q.k, t.id FROM (FROM t ORDER BY id LIMIT 7) q, t WHERE t.id <> q.id QUALIFY rank() OVER (PARTITION BY q.k ORDER BY q.m * t.m DESC) < 3"),
    ("rank_threshold", PLACED.format("rank", "few, f", "s DESC NULLS FIRST", "<= 3")),
    ("rank_threshold", PLACED.format("dense_rank", "few", "f", "= 1")),
    ("late_fetch", PLACED.format("dense_rank", "few", "m", "<= 3")),
    ("late_fetch", "SELECT *, sum(m) OVER (PARTITION BY few ORDER BY id) FROM t WHERE s <> 'a'"),
    ("sorted_groups", "SELECT k, string_agg(s, '|' ORDER BY f DESC, id), count(*), count(s) FROM t GROUP BY k"),
    ("sorted_groups", "SELECT k, s, list({'a b': f, 'l': [m, NULL], 't': moment} ORDER BY id) FROM t GROUP BY ALL"),
    ("sorted_groups", "SELECT k, list(wide), first(id) FROM t WHERE id < 1500 GROUP BY k"),
    ("sorted_groups", "SELECT m, median(f), quantile_disc(s, [0.1, 0.9]), quantile_cont(id, 0.3) FROM t GROUP BY m"),
    ("sorted_groups", "SELECT k, list(s ORDER BY id) FROM t WHERE md5(wide) < '0' GROUP BY k"),
    ("sorted_groups", "SELECT k, list(id ORDER BY id), min(wide) FROM t GROUP BY k"),
    ("sorted_groups", "SELECT k, median(m) FILTER (few > 4), string_agg(s ORDER BY id) FILTER (f > 0), count(*) FILTER (few = 1), sum(id) FILTER (false) FROM t GROUP BY k"),
    ("group_totals", "SELECT id, m / sum(m) OVER (PARTITION BY k), count(*) FILTER (few > 2) OVER (PARTITION BY k) FROM t"),
    ("group_totals", "SELECT id, min(wide) OVER w, count(DISTINCT k) OVER w FROM t WINDOW w AS (PARTITION BY f, s)"),
    ("group_totals", "SELECT id, max(id) OVER (PARTITION BY [few, NULL]), avg(m) OVER (PARTITION BY few) FROM t WHERE k > 5"),
    ("few_values", "SELECT k, list(DISTINCT s ORDER BY s), count(DISTINCT s), count(DISTINCT few) FROM t GROUP BY k"),
    ("few_values", "SELECT k, list(DISTINCT few ORDER BY few DESC) FILTER (id % 7 = 0) FROM t GROUP BY k"),
    ("few_values", "SELECT k, list(DISTINCT s ORDER BY s) FILTER (m < 9), count(DISTINCT s) FILTER (m < 9) FROM t GROUP BY k"),
    ("few_groups", "SELECT s, count(DISTINCT k) FROM t GROUP BY s"),
    ("few_groups", "SELECT few, count(DISTINCT CASE WHEN few > 4 THEN f * k END) FROM t WHERE few <> 7 GROUP BY few"),
    ("late_fetch", PLACED.format("row_number", "s", "day::DATE DESC NULLS FIRST, few, id", "<= 2")),
    ("numbered_strings", "SELECT s, day, few, grouping(s), count(*), min(wide) FROM t GROUP BY ROLLUP (s, day, few)"),
    ("numbered_strings", "SELECT id, s, lag(m) OVER (PARTITION BY day ORDER BY s DESC NULLS FIRST, id) FROM t"),
    ("numbered_strings", "SELECT b.s, a.day, max(b.s), sum(a.m) FROM t a LEFT JOIN t b ON a.id = b.id * 2 GROUP BY 1, 2"),
    ("pivot_cells", "PIVOT t ON s || few USING sum(m), count(*) GROUP BY k"),
    ("pivot_cells", "PIVOT t ON few IN (1, 2, NULL, 99), s IN ('a', '', 'it''s', NULL) USING count(DISTINCT m) AS n, max(wide) AS w GROUP BY k"),
    ("pivot_cells", "PIVOT (SELECT id, few, f FROM t WHERE id < 900) ON few USING first(f) GROUP BY id"),
    ("pivot_cells", "PIVOT (SELECT few, id, m FROM t WHERE md5(s) < '0') ON few IN (1, 2, 4, 5, 6) USING count(m) AS n, list(m ORDER BY id) AS l GROUP BY id"),
    ("pivot_cells", f"SELECT k, {', '.join(f'avg(CASE WHEN few = {n} THEN m END), count(*) FILTER (few = {n})' for n in range(6))} FROM t GROUP BY k"),
    ("pivot_cells", f"SELECT {', '.join(f'min(id) FILTER (m = {n / 4})' for n in range(9))} FROM t"),
    (None, f"SELECT k, {', '.join(f'sum(CASE WHEN few = {n} THEN m ELSE 1 END)' for n in range(9))} FROM t GROUP BY k"),
    (None, f"SELECT k, {', '.join(f'sum(m) FILTER (f = {n})' for n in range(9))} FROM t GROUP BY k"),
    ("quantile_bands", "SELECT s, median(id), quantile_disc(wide, [0, 0.3, 1]), quantile_cont(m, 0.77), mad(m), sum(k) FROM t GROUP BY s"),
    ("quantile_bands", "SELECT few, median(f), median(moment) FILTER (few > 5), quantile_cont(k, [0.5, 0.51]) FROM t GROUP BY few"),
    ("quantile_bands", "SELECT percentile_disc(0.3) WITHIN GROUP (ORDER BY id DESC), percentile_cont(0) WITHIN GROUP (ORDER BY m DESC) FROM t"),
    ("quantile_bands", "SELECT median(id), quantile_disc(s, [0.2, 0.4]) FROM t WHERE md5(wide) < '0'"),
    ("quantile_bands", "SELECT id = 26000, median(CASE WHEN id % 9000 > 4100 THEN id ELSE -id END) FROM t GROUP BY 1"),
    ("join_filters", f"FROM (SELECT id, median(m) FROM t GROUP BY id) a JOIN {FEW} b ON a.id = b.k"),
    ("join_filters", f"FROM {FEW} b LEFT JOIN (SELECT k, s, list(id ORDER BY id) FROM t GROUP BY ALL) a ON a.k IS NOT DISTINCT FROM b.k"),
    ("join_filters", f"FROM {FEW} b ANTI JOIN (SELECT k, lag(f) OVER (PARTITION BY k ORDER BY id) AS l FROM t) a ON a.k = b.k AND a.l > b.id"),
    ("join_filters", f"FROM (SELECT a.k, count(c.id) FROM t a LEFT JOIN t c ON a.id = c.k GROUP BY a.id, a.k) a SEMI JOIN {FEW} b USING (k)"),
    (None, f"FROM (SELECT k, rank() OVER (PARTITION BY few ORDER BY m) FROM t) a JOIN {FEW} b USING (k)"),
    (None, f"FROM (SELECT k, count(*) FROM t GROUP BY k) a FULL JOIN {FEW} b USING (k)"),
    (None, f"FROM (SELECT k, count(*) FROM t GROUP BY ROLLUP (k)) a JOIN {FEW} b ON a.k IS NOT DISTINCT FROM b.k"),
    ("join_bounds", "SELECT a.id, b.id FROM t a JOIN t b ON a.id = b.k"),
    ("join_bounds", "SELECT a.id, b.id FROM t a RIGHT JOIN (FROM t WHERE m < 0.6 AND md5(s) > '1') b ON a.m = b.m"),
    ("join_bounds", "SELECT a.id FROM t a SEMI JOIN (FROM t WHERE md5(s) < '0') b USING (id)"),
    (None, "SELECT a.id, b.id FROM t a LEFT JOIN (SELECT id, nullif(k, 7) AS k FROM t) b ON a.id IS NOT DISTINCT FROM b.k"),
    ("few_groups", "SELECT k, count(DISTINCT s COLLATE NOCASE), count(DISTINCT f) FROM t GROUP BY k"),
    (None, "SELECT f + 0, id % 30, list(id ORDER BY id) FROM t GROUP BY ALL"),
    ("sorted_groups", "SELECT k, list(s ORDER BY id), list(m ORDER BY id DESC), string_agg(s ORDER BY f DESC, day, id) FILTER (few > 3) FROM t GROUP BY k"),
    ("sorted_groups", "SELECT k, list(s ORDER BY id) FILTER (few = 1 AND m < 60), count(*) FILTER (few < 2), list(m ORDER BY few, id) FILTER (f > 0) FROM t GROUP BY k"),
    ("best_values", TOP.format("k, f, place", "k", "f DESC", "<= 9")),
    ("best_values", TOP.format("k, few", "k", "few", "= 1")),
    ("best_values", TOP.format("id % 9000, few, place", "id % 9000", "few", "BETWEEN 2 AND 3")),
    ("best_values", TOP.format("k, few, place", "k", "few DESC NULLS FIRST", "< 4")),
    ("best_values", TOP.format("s, k, few, place", "s, k", "id DESC", "= 1")),
    ("best_values", TOP.format("s, id", "s", "few DESC NULLS FIRST, day::DATE, k DESC, id", "<= 40")),
    ("best_values", TOP.format("few, id", "few", "m DESC, id", "<= 3")),
    ("best_values", TOP.format("k, id", "k", "few, (hash(id) >> 1)::BIGINT", "= 1")),
    ("best_values", TOP.format("k, f", "k", "s DESC, id", "<= 2")),
    ("best_values", TOP.format("id % 9000, nullif(id, 9001) + 1 AS n", "id % 9000", "nullif(nullif(id, 9000), 2)", "<= 3")),
    ("rank_threshold", TOP.format("*", "k", "nullif(id // 3, 700) DESC NULLS FIRST, id", "<= 2")),
    ("rank_threshold", PLACED.format("rank", "id % 9000", "f", "<= 2")),
    ("rank_threshold", PLACED.format("rank", "k", "f DESC NULLS FIRST", "<= 200")),
    ("rank_threshold", "SELECT k, few, n FROM (SELECT k, few, count(*) AS n FROM t GROUP BY ALL) QUALIFY rank() OVER (PARTITION BY k ORDER BY n DESC) = 1"),
    ("few_values", "SELECT few, count(DISTINCT k), list(DISTINCT k ORDER BY k) FILTER (m < 9), count(DISTINCT m) FROM t GROUP BY few"),
    ("few_values", "SELECT k, list(DISTINCT moment::DATE ORDER BY moment::DATE), count(DISTINCT (id % 256 - 128)::TINYINT), count(DISTINCT id % 64) FROM t GROUP BY k"),
    ("few_values", "SELECT a.k, list(DISTINCT b.part ORDER BY b.part) FROM t a LEFT JOIN (SELECT id, id % 16 AS part FROM t) b ON a.id = b.id * 9 GROUP BY a.k"),
    ("few_groups", "SELECT s, few, count(DISTINCT id % 5000) FILTER (few > 6), count(DISTINCT wide), sum(m) FROM t GROUP BY ALL"),
    ("few_groups", "SELECT k, count(DISTINCT wide) FROM t WHERE k <> 7 GROUP BY k"),
    ("few_groups", "SELECT b.s, count(DISTINCT a.wide) FROM t a LEFT JOIN (FROM t WHERE s <> '') b ON a.id = b.id * 2 GROUP BY 1"),
    ("quantile_bands", "SELECT hash(id) % 90, median(m) FROM t GROUP BY 1"),
    (None, "SELECT k, list(to_days(few) ORDER BY id) FROM t GROUP BY k"),
]  # fmt: skip


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("shortcuts")
    for part in range(3):
        (path / f"part={part}").mkdir()
        make(f"COPY ({ROWS.format(part * 9000, part * 9000 + 9000)}) TO '{path}/part={part}/t.parquet'")
    return path


def over(folder, query, hive=False):
    table = f"read_parquet('{folder}/*/t.parquet', hive_partitioning = {hive})"
    return f"WITH t AS NOT MATERIALIZED (FROM {table}) FROM ({query})"


@pytest.mark.parametrize(("name", "query"), CASES)
def test_a_shortcut_gives_the_same_rows(whole, folder, name, query):
    with every_shortcut(name) as taken:
        assert_same(whole, over(folder, query))
    assert name in taken if name else not taken


@pytest.mark.parametrize(
    "query",
    [
        "FROM t ORDER BY f DESC, s NULLS FIRST, id LIMIT 7 OFFSET 20000",
        "SELECT few FROM t ORDER BY few LIMIT 3000 OFFSET 22000",
        "SELECT id FROM t WHERE md5(wide) < '2' ORDER BY id DESC LIMIT 50 OFFSET 3000",
        "SELECT k, count(*) FROM t GROUP BY k ORDER BY 2, 1 LIMIT 5 OFFSET 2000",
        "SELECT id, moment FROM t ORDER BY moment, id LIMIT 99 OFFSET 26990",
        "SELECT id FROM t ORDER BY s COLLATE NOCASE, id LIMIT 5 OFFSET 2000",
    ],
)
def test_a_deep_offset_finds_the_same_page(whole, folder, query):
    with every_shortcut() as taken:
        assert_same(whole, query.replace("FROM t", f"FROM '{folder}/*/t.parquet'"), ordered=True)
    assert ("deep_offset" in taken) == ("COLLATE" not in query)


def test_rows_are_not_numbered_where_a_condition_can_drop_files(whole, folder):
    with every_shortcut() as taken:
        assert_same(whole, over(folder, PLACED.format("row_number", "part, few", "id", "= 1 AND part > 0"), hive=True))
    assert taken == ["rank_threshold", "numbered_strings"]


def test_a_sort_for_groups_has_the_settings_of_the_session(new_session, folder):
    query = over(folder, "SELECT k, list(moment::DATE ORDER BY id) FROM t GROUP BY k")
    with every_shortcut() as taken:
        assert_same(new_session(), query, setup="SET TimeZone = 'Asia/Tokyo'; SET produce_arrow_string_view = true")
    assert taken == ["sorted_groups"]


@pytest.mark.parametrize("name", ["ranking", "window", "groups"])
def test_a_shortcut_on_rows_larger_than_the_limit(new_session, name):
    rows = "SELECT i, hash(i) % 30000 AS k, repeat(md5(i::VARCHAR), 5) AS wide FROM range(600000) r(i)"
    make(f"COPY ({rows}) TO 't.parquet' (ROW_GROUP_SIZE 20000)")
    inner = {
        "ranking": "FROM 't.parquet' QUALIFY row_number() OVER (PARTITION BY k ORDER BY i DESC) <= 4",
        "window": "SELECT *, lag(i) OVER (PARTITION BY k ORDER BY i) FROM 't.parquet'",
        "groups": "SELECT k, string_agg(wide, '' ORDER BY i) FROM 't.parquet' GROUP BY k",
    }[name]
    session, query = new_session(memory_limit="220MiB"), f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM ({inner})"
    assert "shortcut: " in session.sql(query).explain()
    assert_same(session, query)
    assert session.stats()["retries"] == 0


@pytest.mark.parametrize("direction", ["DESC", "NULLS FIRST"])
@pytest.mark.large
def test_input_that_is_in_order_is_not_shuffled(new_session, direction):
    rows = "SELECT CASE WHEN i % 40 > 0 THEN i // 3 END AS k, i, md5(i::VARCHAR) AS s FROM range(1500000) r(i)"
    make(f"COPY ({rows}) TO 't.parquet' (ROW_GROUP_SIZE 20000)")
    session, order = new_session(memory_limit="220MiB"), f"ORDER BY k {direction}, i DESC"
    assert_same(session, f"FROM 't.parquet' {order}", ordered=True)
    for call in ("lag(s, 2)", "row_number()", "sum(i)"):
        window = f"SELECT *, {call} OVER ({order} ROWS UNBOUNDED PRECEDING) AS w FROM 't.parquet'"
        assert_same(session, f"SELECT count(*), sum(hash(k, i, s, w)) FROM ({window})")
    assert session.stats()["tasks"] > 12
    assert session.stats()["shuffled_bytes"] < 100_000


def test_dates_whose_texts_are_out_of_order_give_no_ranges(new_session):
    rows = "SELECT DATE '9000-01-01' + i::INTEGER AS day, md5(i::VARCHAR) AS s FROM range(1000000) r(i)"
    make(f"COPY ({rows}) TO 't.parquet' (ROW_GROUP_SIZE 20000)")
    groups = "SELECT day, list(s) AS l FROM 't.parquet' GROUP BY day"
    assert_same(new_session(memory_limit="220MiB"), f"SELECT count(*), sum(hash(day, l)) FROM ({groups})")


@pytest.mark.parametrize(
    ("value", "passes"),
    [("hash(i) % 1000000", 1), ("i", 2), ("CASE WHEN i % 20000 < 5000 THEN i ELSE -i END", 2)],
    ids=["at random", "in order", "unlike the sample"],
)
@pytest.mark.large
def test_quantiles_of_groups_larger_than_the_limit(new_session, value, passes):
    make(f"COPY (SELECT i % 2 AS k, {value} AS v FROM range(6000000) r(i)) TO 't.parquet' (ROW_GROUP_SIZE 20000)")
    session = new_session(memory_limit="220MiB")
    with mock.patch.object(rules, "_MOST_SHARE", math.inf):  # with so few rows it saves little
        assert_same(session, "SELECT k, quantile_cont(v::DOUBLE, [0.31, 0.5]) FROM 't.parquet' GROUP BY k")
    assert 1 <= sum(stage["label"] == "Aggregate (count_if)" for stage in session.stats()["stages"]) <= passes
    assert session.stats()["retries"] == 0


def test_zero_from_the_top_is_the_greatest(split, folder):
    calls = "percentile_cont(0) WITHIN GROUP (ORDER BY id DESC), quantile_disc(id, [0, -0.3])"
    assert_same(split, over(folder, f"SELECT {calls} FROM t"))


@pytest.mark.parametrize(
    ("rest", "is_taken"),
    [("ORDER BY m DESC, k, id", True), ("WHERE md5(s) < '0' ORDER BY m", True), ("ORDER BY m, id LIMIT 9", False)],
)
def test_a_sort_restores_what_it_sent_in_smaller_types(whole, folder, rest, is_taken):
    columns = "id, k, few, s, s AS again, m, -k::BIGINT * 36 AS edge, m::DECIMAL(30, 2) AS long, day"
    with every_shortcut() as taken:
        assert_same(whole, f"{over(folder, f'SELECT {columns} FROM t')} {rest}", ordered=True)
    assert taken == ["numbered_strings"] * is_taken


def test_ranges_of_a_key_allow_for_a_filter_on_it(new_session):
    rows = "SELECT i AS k, repeat(md5(i::VARCHAR), 3) AS s FROM range(2000000) r(i)"
    make(f"COPY ({rows}) TO 't.parquet' (ROW_GROUP_SIZE 20000)")
    session = new_session(memory_limit="220MiB")
    groups = "SELECT k, max(s) AS s FROM 't.parquet' WHERE k < 700000 GROUP BY k"
    assert_same(session, f"SELECT count(*), sum(hash(k, s)) FROM ({groups})")
    assert session.stats()["spilled_bytes"] < 100_000
    joined = "'t.parquet' a LEFT JOIN (FROM 't.parquet' WHERE k > 1300000) b USING (k)"
    assert_same(session, f"SELECT count(*), sum(hash(a.s, b.s)) FROM {joined}")
    assert session.stats()["retries"] == 0


@pytest.mark.parametrize("key", ["i // 4", "-i * i / 7", "DATE '1990-01-01' + (i // 50)::INT"])
def test_rows_that_are_nearly_in_order_get_even_ranges(new_session, monkeypatch, key):
    """A sample of blocks sees only 24 spots of them, and there are more pieces than that."""
    sizes, bucket_rows = [], Stored.bucket_rows
    monkeypatch.setattr(Stored, "bucket_rows", lambda self: sizes.append(found := bucket_rows(self)) or found)
    make(f"COPY (SELECT {key} AS k, i FROM range(1_200_000) r(i)) TO 't.parquet'")
    assert_same(new_session(partitions=72), "FROM 't.parquet' ORDER BY k, i DESC", ordered=True)
    assert max(sizes[0]) < 1_200_000 / 36
