"""Numbers travel in small types, and come back as they were."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from commands import make
from millpond.engine.execution.tasks import Execution
from millpond.plan import narrow_types
from millpond.plan.sources.parquet import footers
from millpond.plan.stages import backend
from oracle import assert_same

# Each column lies just inside a small type, so that arithmetic in that type would overflow.
ROWS = """
SELECT i AS id, nullif(i % 251 - 125, 7) AS tiny, (hash(i) % 64000)::BIGINT - 32000 AS small,
       (i * 353333 + 7)::UBIGINT AS large, (i % 989 * 10000 + 0.25)::DECIMAL(30, 2) AS price,
       (i % 7)::INTEGER AS few, hash(i) AS full, NULL::BIGINT AS nothing, md5(i::VARCHAR) AS s
FROM range({}, {}) r(i)
"""
T = "'t/*.parquet'"


@pytest.fixture(autouse=True)
def _table(_own_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(footers, "FEWEST_ROWS_FOR_BOUNDS", 0)
    monkeypatch.setattr(narrow_types, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(backend, "_FEWEST_ROWS_TO_NARROW", 0)
    (tmp_path / "t").mkdir()
    make(";".join(f"COPY ({ROWS.format(n * 2000, n * 2000 + 2000)}) TO 't/{n}.parquet'" for n in range(3)))


@pytest.fixture
def casts(monkeypatch):
    """The small types that tasks cast to."""
    found, submit = set(), Execution.submit

    def noting(self, job, *rest):
        found.update(re.findall(r" AS (TINYINT|SMALLINT|DECIMAL\(9,2\))\)", job.sql))
        return submit(self, job, *rest)

    monkeypatch.setattr(Execution, "submit", noting)
    return found


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT *, sum(tiny) OVER w, lag(tiny, 1, 99999) OVER w, max(price) OVER w FROM {T} WINDOW w AS (PARTITION BY few ORDER BY small, id)",
        f"SELECT id, count(*) OVER (PARTITION BY few ORDER BY tiny RANGE BETWEEN 100 PRECEDING AND 100 FOLLOWING), small FROM {T}",
        f"SELECT id, fill(nullif(price::DOUBLE % 3, 0.25)) OVER (PARTITION BY tiny ORDER BY id) FROM {T}",
        f"SELECT id, list(tiny) OVER (PARTITION BY small ORDER BY id ROWS few PRECEDING), tiny * 1000 FROM {T}",
        f"SELECT tiny, tiny * small AS n, sum(tiny), list(small ORDER BY price, id), median(price) FROM {T} GROUP BY tiny, small",
        f"SELECT tiny, few, grouping(tiny), sum(price) FROM {T} GROUP BY ROLLUP (tiny, few)",
        f"SELECT a.id, b.price * 1000, b.tiny FROM {T} a ASOF LEFT JOIN {T} b ON a.few = b.tiny AND a.small >= b.id",
        f"SELECT a.tiny * b.tiny, b.price, a.nothing FROM {T} a FULL JOIN {T} b ON a.small = b.id",
        f"SELECT *, rank() OVER (ORDER BY n) FROM (SELECT tiny AS n, few FROM {T} UNION ALL SELECT small, few FROM {T})",
        f"SELECT *, rank() OVER (PARTITION BY n % 3 ORDER BY n) FROM (SELECT few, sum(large) AS n FROM {T} GROUP BY few)",
    ],
)  # fmt: skip
def test_the_rows_and_their_types_are_the_same(split, casts, query):
    assert_same(split, query)
    assert casts


def test_a_sort_keeps_its_order(split, casts):
    assert_same(split, f"FROM {T} ORDER BY tiny DESC NULLS FIRST, price, id", ordered=True)
    assert casts == {"TINYINT", "SMALLINT", "DECIMAL(9,2)"}


def test_a_window_that_fits_is_narrowed_too(whole, casts):
    assert_same(whole, f"SELECT id, sum(price) OVER (PARTITION BY tiny ORDER BY small, id) FROM {T}")
    assert casts


@pytest.mark.parametrize("options", [{}, {"write_statistics": False}], ids=["stated", "not stated"])
def test_a_large_value_in_a_file_that_the_estimates_skipped(split, monkeypatch, options):
    monkeypatch.setattr(footers, "_MOST_FOOTERS", 2)
    rows = pq.read_table("t/1.parquet")
    rows = rows.set_column(1, "tiny", pa.array([-(1 << 40), *[1] * 1999]))
    pq.write_table(rows, "t/1.parquet", **options)
    assert_same(split, f"SELECT id, tiny, small FROM {T} ORDER BY tiny, id", ordered=True)


def test_a_recursion_joins_its_seed_to_larger_rows(split):
    step = f"SELECT r.id, r.tiny * 1000, n + 1 FROM r JOIN {T} t ON t.id = r.id WHERE n < 2"
    assert_same(split, f"WITH RECURSIVE r AS (SELECT id, tiny, 0 AS n FROM {T} UNION {step}) FROM r")
