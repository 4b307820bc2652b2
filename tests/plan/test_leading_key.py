"""Ranges of an order that go by its first key alone."""

import pytest

from commands import make
from millpond.plan.split.exchange import leading_key, ranges
from oracle import assert_same

ROWS = """
SELECT i AS id, (hash(i) % 100000)::BIGINT - 50000 AS r, i % 400 AS odd, i % 2 AS flag FROM range(8000) r(i) ORDER BY hash(i, 1)
"""
EXTREMES = "CASE odd WHEN 0 THEN NULL WHEN 1 THEN '{}' WHEN 2 THEN '{}' WHEN 3 THEN '{}' ELSE {} END"
KEYS = {
    "integer": ("_ByGrid", EXTREMES.format(-(1 << 63), (1 << 63) - 1, 0, "r")),
    "hash": ("_ByGrid", "hash(id)"),
    "decimal": ("_ByGrid", EXTREMES.format("1e30", "-1e30", 0, "(r / 100)::DECIMAL(38, 2)")),
    "double": ("_ByGrid", EXTREMES.format("nan", "-inf", "1e308", "r / 7")),
    "skewed": ("ByRange", EXTREMES.format("nan", "inf", "-0.0", "exp(r / 1000)")),
    "date": ("_ByGrid", EXTREMES.format("infinity", "-infinity", "5000000-01-01", "DATE '1970-01-01' + r::INTEGER")),
    "moment": ("_ByGrid", EXTREMES.format("infinity", "-infinity", "epoch", "to_timestamp(r * 9999)")),
    "text": ("ByRange", EXTREMES.format("", "é''", "\U0001f986", "chr(0) || repeat(md5(r::VARCHAR), 3)")),
    "long common start": (None, "repeat('a', 70) || r"),
    "mostly one value": (None, "CASE WHEN odd > 100 THEN 5 ELSE r END"),
    "mostly NULL": (None, "CASE WHEN odd < 100 THEN r END"),
    "beyond a double": (None, "r::DECIMAL(38, 0) * 1000000000000000000 + odd"),
    "list": (None, "[r]"),
}


@pytest.fixture
def chosen(monkeypatch):
    found = []

    async def noting(*arguments):
        result = await leading_key.by_leading_key(*arguments)
        found.append(result and type(result[0].rising).__name__)
        return result

    monkeypatch.setattr(leading_key, "FEWEST_ROWS", 0)
    monkeypatch.setattr(ranges, "by_leading_key", noting)
    return found


@pytest.mark.parametrize("name", KEYS)
def test_a_sort(_sessions, chosen, name):
    kind, key = KEYS[name]
    make(f"COPY (SELECT id, {key} AS k FROM ({ROWS})) TO 't.parquet'")
    for direction in ("ASC", "DESC NULLS FIRST", "DESC" if len(name) % 2 else "NULLS FIRST"):
        assert_same(_sessions(partitions=8), f"SELECT id FROM 't.parquet' ORDER BY k {direction}, id", ordered=True)
    assert chosen == [kind] * 3


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, rank() OVER w, dense_rank() OVER w, sum(id) OVER w FROM 't.parquet' WINDOW w AS (ORDER BY odd DESC, flag)",
        "SELECT id, lag(id, 3) OVER (ORDER BY r, id), count(*) OVER (ORDER BY r RANGE 900 PRECEDING) FROM 't.parquet'",
        "SELECT a.id, b.id FROM 't.parquet' a ASOF JOIN 't.parquet' b ON a.r < b.id",
    ],
)  # fmt: skip
def test_what_is_carried_from_range_to_range(split, chosen, query):
    make(f"COPY ({ROWS}) TO 't.parquet'")
    assert_same(split, query)
    assert any(chosen)
