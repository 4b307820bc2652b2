import contextlib
import glob
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile

import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi
import duckdb
import psycopg
import pytest
import sqlalchemy

import millpond as mp
from lakes import assert_same

ROWS = """
SELECT range AS id, range % 2 = 0 AS flag, range::INTEGER AS "odd ""name %", range / 7 AS d, (range / 4)::DECIMAL(38, 2) AS price,
       if(range = 3, NULL, 'é' || chr(39) || range) AS text, ('\\xFF' || range)::BLOB AS bytes, DATE '2020-01-01' + range::INTEGER AS day,
       TIMESTAMPTZ '2020-01-01 00:00:00.000001+00' + to_hours(range) AS moment, [range, NULL] AS list, md5(range::VARCHAR)::UUID AS u
FROM range(3000)
"""


@pytest.fixture(scope="module")
def server():
    """PostgreSQL on loopback. It refuses to run as root."""
    programs = os.path.dirname(
        max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
    )
    folder, user = tempfile.mkdtemp(), {"user": "nobody"} if os.geteuid() == 0 else {}
    if user:
        shutil.chown(folder, "nobody")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def call(program, *arguments):
        subprocess.run(
            [f"{programs}/{program}", "-D", f"{folder}/data", *arguments],
            check=True,
            cwd=folder,
            stdout=subprocess.DEVNULL,
            **user,
        )

    call("initdb", "-U", "pond", "-A", "trust", "-E", "UTF8", "--no-sync")
    call("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F")
    yield f"postgresql://pond@127.0.0.1:{port}/postgres"
    call("pg_ctl", "stop", "-m", "immediate")
    shutil.rmtree(folder)


@pytest.fixture
def admin(server):
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection


@pytest.fixture(params=["uri", "adbc", "adbc autocommit", "psycopg", "psycopg autocommit", "sqlalchemy"])
def postgres(request, server, admin):
    driver, _, autocommit = request.param.partition(" ")
    if driver in ("uri", "sqlalchemy"):
        yield (
            server
            if driver == "uri"
            else sqlalchemy.create_engine(server.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
        )
        return
    connect = psycopg.connect if driver == "psycopg" else adbc_driver_postgresql.dbapi.connect
    with contextlib.closing(connect(server, autocommit=bool(autocommit))) as connection:
        yield connection


def test_rows_come_back_as_they_went(whole, postgres):
    assert whole.sql(ROWS).write_database("public.Events", postgres) == 3000
    back = whole.read_database('SELECT * FROM "Events"', postgres).cast({"price": "DECIMAL(38, 2)"})
    assert_same(back.to_arrow(), whole.sql(ROWS).to_arrow())
    assert whole.read_database('SELECT id, day FROM "Events" WHERE false', postgres).schema == {
        "id": "BIGINT",
        "day": "DATE",
    }


def test_a_write_is_one_transaction(whole, postgres, admin):
    admin.execute("CREATE TABLE t (note varchar(3) DEFAULT 'n', id integer PRIMARY KEY, d bigint)")
    whole.sql("SELECT range AS id, 2::SMALLINT AS d FROM range(5)").write_database("t", postgres, append=True)
    for query, options, message in [
        ("SELECT 9 AS id", {}, "exists"),
        ("SELECT range % 200000 AS id FROM range(200001)", {"overwrite": True}, "duplicate key"),
        ("SELECT if(range = 150000, error('late'), range) AS id FROM range(200000)", {"overwrite": True}, "late"),
        ("SELECT 9 AS id, 'too long' AS note", {"append": True}, "too long"),
        ("SELECT 9 AS nosuch", {"append": True}, "nosuch"),
    ]:
        with pytest.raises(mp.QueryError, match=message):
            whole.sql(query).write_database("t", postgres, **options)
    assert admin.execute("SELECT count(*), min(note), sum(d) FROM t").fetchall() == [(5, "n", 10)]
    whole.sql("SELECT 7 AS id").write_database("t", postgres, overwrite=True)
    assert admin.execute("SELECT id FROM t").fetchall() == [(7,)]


@pytest.mark.parametrize("column", ["id", "price", "day", "moment"])
def test_ranges_have_each_row_once(whole, server, admin, column):
    whole.sql(f"{ROWS} UNION ALL BY NAME SELECT true AS flag").write_database("t", server)
    frame = whole.read_database("SELECT * FROM t;", server, partition_on=column, partitions=4)
    assert (frame.num_partitions, frame.count(), frame.unique("id").count()) == (4, 3001, 3001)


@pytest.mark.parametrize("connect", [psycopg.connect, adbc_driver_postgresql.dbapi.connect])
def test_ranges_are_read_from_one_snapshot(whole, server, admin, connect):
    admin.execute("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id, 0 AS turn")

    def after_a_change():
        admin.execute("UPDATE t SET turn = turn + 1")
        return connect(server)

    frame = whole.read_database("SELECT * FROM t", after_a_change, partition_on="id", partitions=3)
    assert (frame.count(), frame.select("turn").unique().take_all()) == (1000, [{"turn": 1}])


def test_errors_name_their_cause_and_no_password(whole, server, admin):
    with pytest.raises(mp.QueryError, match="nosuch"):
        whole.read_database("SELECT * FROM nosuch", server)
    with pytest.raises(mp.QueryError, match="a URI or a function"):
        whole.read_database("SELECT 1 AS id", admin, partition_on="id")
    with pytest.raises(mp.QueryError, match="function") as raised:
        whole.read_database("SELECT 1", "oracle://me:hunter2@127.0.0.1/x")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("connect", [sqlite3.connect, adbc_driver_sqlite.dbapi.connect, duckdb.connect])
def test_other_databases(whole, connect):
    with contextlib.closing(connect("other.db")) as connection:
        (frame := whole.sql(ROWS).select("id", "d", "text", "bytes")).write_database("t", connection)
        with pytest.raises(mp.QueryError, match="late"):
            whole.sql("SELECT if(range = 150000, error('late'), range) AS id FROM range(200000)").write_database(
                "t", connection, overwrite=True
            )
        assert_same(whole.read_database("SELECT * FROM t", connection).to_arrow(), frame.to_arrow())


def test_types_that_show_only_in_late_rows(whole):
    with contextlib.closing(sqlite3.connect("late.db")) as connection, connection:
        connection.execute("CREATE TABLE t (a, b)")
        connection.executemany("INSERT INTO t VALUES (?, ?)", [(None, 1)] * 50_000 + [("x", 1.5)])
    frame = whole.read_database("SELECT * FROM t", "sqlite:///late.db")
    assert (frame.schema, frame.select(mp.sum("b")).take_all()) == ({"a": "VARCHAR", "b": "DOUBLE"}, [{"b": 50_001.5}])
