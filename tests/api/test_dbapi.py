"""`mp.connect`, and the public suite for PEP 249."""

import datetime as dt
from decimal import Decimal

import dbapi20
import pandas as pd
import polars as pl
import pytest

import millpond as mp
from millpond import dbapi


@pytest.mark.large
class TestCompliance(dbapi20.DatabaseAPI20Test):
    driver = dbapi
    connect_kw_args = {"memory_limit": "512MiB"}  # noqa: RUF012

    def tearDown(self):
        """Each connection has tables of its own, so there is nothing to drop."""

    def test_nextset(self):
        with self._connect() as connection:
            assert not hasattr(connection.cursor(), "nextset")

    def test_setoutputsize(self):
        with self._connect() as connection, connection.cursor() as cursor:
            cursor.setoutputsize(1)
            assert cursor.execute("SELECT 'longer'").fetchall() == [("longer",)]


@pytest.fixture
def connection():
    with mp.connect(memory_limit="512MiB", scratch="scratch") as made:
        yield made


def test_values_errors_and_transactions(connection):
    connection.execute("CREATE TABLE t (k INT PRIMARY KEY, price DECIMAL(5, 2), day DATE, k2 TEXT)")
    rows = [(1, Decimal("1.50"), dt.date(2026, 1, 1), "it's ?"), (2, None, None, None)]
    assert connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows).rowcount == 2
    connection.execute("BEGIN")
    assert connection.execute("DELETE FROM t").rowcount == 2
    connection.rollback()
    cursor = connection.execute("FROM t ORDER BY k")
    assert list(cursor) == rows
    assert [each[1] for each in cursor.description] == [dbapi.NUMBER, dbapi.NUMBER, dbapi.DATETIME, dbapi.STRING]
    wrong = {"INSERT INTO t (k) VALUES (1)": dbapi.IntegrityError, "SELECT k2::INT FROM t": dbapi.DataError}
    for statement, kind in (wrong | {"SELEC": dbapi.ProgrammingError}).items():
        with pytest.raises(kind):
            connection.execute(statement)


def test_a_cursor_streams(connection):
    with connection.execute("SELECT range, range AS range FROM range(10_000_000_000)") as cursor:
        assert cursor.fetchmany(2) == [(0, 0), (1, 1)]


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_and_polars_read_from_it(connection):
    query = "SELECT range AS n, 'x' || range AS s FROM range(?)"
    want = {"n": [0, 1], "s": ["x0", "x1"]}
    assert pd.read_sql(query, connection, params=[2]).to_dict("list") == want
    assert pl.read_database(query, connection, execute_options={"parameters": [2]}).to_dict(as_series=False) == want
