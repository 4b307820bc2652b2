"""Each statement is told by its kind and the position of its words, whatever its names, strings and comments say."""

import os
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import millpond as mp
import oracle
from commands import make, read
from millpond.plan.duck import pivots
from millpond.plan.duck.kinds import (
    Change,
    Copy,
    Definition,
    Fill,
    Secret,
    Select,
    Setting,
    WholeWrite,
    changes_database,
    for_binding,
)
from millpond.plan.duck.mentions import Mentions
from millpond.plan.duck.reads import reads
from millpond.plan.duck.statements import read_script
from millpond.plan.duck.tokens import tokens
from millpond.storage.stores.secrets import without_secrets
from oracle import assert_same

KINDS = [
    ("CREATE TABLE {} (a INTEGER)", Definition),
    ("CREATE TABLE t ({} TEXT)", Definition),
    ("CREATE VIEW {} AS SELECT 1", Definition),
    ("CREATE MACRO f({}) AS 1", Definition),
    ("DROP TABLE {}", Definition),
    ("ALTER TABLE {} RENAME TO u", Definition),
    ("CREATE TABLE {} AS SELECT 1", Fill),
    ("CREATE TABLE t AS FROM {}", Fill),
    ("CREATE TABLE t AS SELECT 1 AS {}", Fill),
    ("INSERT INTO {} SELECT 1", Fill),
    ("INSERT INTO t ({}) FROM u", Fill),
    ("INSERT INTO t SELECT u.{} FROM u", Fill),
    ("INSERT INTO t FROM u JOIN v ON {} = 1", Fill),
    ("SELECT ({}) FROM t", Select),
    ("SELECT t.{}, 1 FROM t", Select),
    ("COPY t TO 'x.csv' (FORCE_QUOTE (a, {}))", Copy),
    ("DELETE FROM t WHERE t.{} = 1", Change),
    ("UPDATE t SET {} = 1", Change),
    ("MERGE INTO t USING u ON u.{} WHEN MATCHED THEN DELETE", Change),
]


@pytest.mark.parametrize(("template", "kind"), KINDS)
def test_no_name_changes_the_kind_of_a_statement(template, kind):
    names = [name for (name,) in read("SELECT keyword_name FROM duckdb_keywords()")] + ["nextval", "setval"]
    ((plain, _),) = read_script(template.format("plain"))
    tried = 0
    for name in names:
        try:
            ((statement, _),) = read_script(template.format(name))
        except mp.QueryError:  # it is reserved here
            continue
        tried += 1
        assert type(statement) is kind, name
        for fact in ("returns_rows", "temporary", "collates", "option_words"):
            assert getattr(statement, fact, None) == getattr(plain, fact, None), name
    assert tried > 300


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("/* create secret */ SELECT 'nextval(' -- returning", Select),
        ("CREATE /* a */ OR REPLACE TEMPORARY SECRET s (TYPE http)", Secret),
        ("CALL enable_logging()", Setting),
        ("CALL enable_my_macro()", WholeWrite),
        ("DROP SECRET IF EXISTS s", Secret),
        ("PRAGMA add_parquet_key('k', '0123456789112345')", Setting),
        ("WITH gone AS (DELETE FROM t RETURNING *) FROM gone", WholeWrite),
        ("WITH a AS (SELECT 1) INSERT INTO t FROM a", Fill),
        ("WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO u FROM gone", WholeWrite),
        ("INSERT INTO t FROM u ON CONFLICT DO NOTHING", Change),
        ("INSERT INTO t (VALUES (DEFAULT))", WholeWrite),
        ("COPY t TO 'out' (PARTITION_BY a, OVERWRITE 1 = 0)", Copy),
    ],
)
def test_kinds(text, kind):
    assert [type(statement) for statement, _ in read_script(text)] == [kind]


@pytest.mark.parametrize(
    ("text", "changes", "is_needed_to_bind"),
    [
        ("SELECT 1", False, False),
        ("SELECT nextval('s')", True, False),
        ("SET TimeZone = 'UTC'", False, True),
        ("CREATE PERSISTENT SECRET s (TYPE http)", False, False),
        ("CREATE TABLE t AS SELECT 1", True, True),
        ("CREATE TEMP VIEW v AS SELECT 1", False, True),
        ("ALTER TABLE t RENAME TO u", True, False),
        ("INSERT INTO t SELECT 1", True, False),
        ("MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE", True, False),
        ("COPY t TO 'x.csv'", False, False),
        ("BEGIN", False, False),
    ],
)
def test_what_follows_from_a_statements_type(text, changes, is_needed_to_bind):
    ((statement, _),) = read_script(text)
    assert changes_database(statement) is changes
    assert (for_binding(statement) is not None) is is_needed_to_bind


@pytest.mark.parametrize(
    ("value", "depends"),
    [
        *((value, True) for value in ("now()", '"NOW" /* */ ()', "current_date", "localtime", "get_current_time()")),
        *((value, True) for value in ("age(t)", "current_setting('x')", "(FROM query('SELECT 1'))")),
        *((value, False) for value in ("current_balance", "age", "'now()'", "1 -- today()")),
    ],
)
def test_whether_a_query_depends_on_the_moment(value, depends):
    assert Mentions.of(f"SELECT {value}").depends_on_moment is depends


SCRIPTS = [
    "CREATE TABLE t (secret TEXT); INSERT INTO t VALUES ('x'); CREATE TABLE secret AS FROM t; DROP TABLE t | FROM secret",
    "CREATE TABLE temp (local INTEGER); CREATE TEMP TABLE IF NOT EXISTS temp.main.temporary AS SELECT 1 AS temp | FROM temp FULL JOIN temporary ON true",
    "SET default_order = 'DESC'; CREATE TABLE t AS SELECT i % 3 AS k, i FROM range(9) r(i) | PIVOT t ON k USING sum(i)",
    "ATTACH 'quick.db' (RECOVERY_MODE no_wal_writes); CREATE TABLE quick.t AS SELECT 1 AS a | FROM quick.t",
    "COPY (SELECT 1 AS a) TO 'one.parquet'; ATTACH 'one.parquet' AS d; USE d | FROM file, d",
    "COPY (SELECT 1 AS a, 2 AS b) TO 'all' (FORMAT csv, PARTITION_BY '*', WRITE_PARTITION_COLUMNS) | FROM glob('all/*/*/*')",
    "SET VARIABLE threads = 7; SET VARIABLE schema = 's'; SET VARIABLE gone = 1; RESET VARIABLE gone | SELECT getvariable('threads'), getvariable('schema'), getvariable('gone')",
    "CREATE SEQUENCE s; CREATE MACRO id() AS nextval('s'); CREATE VIEW v AS SELECT id() AS n; CREATE TABLE t AS FROM v; INSERT INTO t SELECT id() | SELECT max(n), id() FROM t",
    "CREATE TABLE t AS FROM range(5) r(i); WITH gone AS (DELETE FROM t WHERE i < 2 RETURNING i) FROM gone; WITH a AS (SELECT 9) INSERT INTO t FROM a | FROM t",
    "ATTACH 'a.db' AS d; CREATE TABLE d.t AS SELECT 1 AS a; ATTACH OR REPLACE ':memory:' AS d (COMPRESS); CREATE TABLE d.t AS SELECT 2 AS a; ALTER DATABASE d SET ALIAS TO e | FROM e.t",
    "ATTACH ':memory:' AS d; CREATE TABLE d.t (a INTEGER); BEGIN; INSERT INTO d.t VALUES (1); ROLLBACK | FROM d.t",
    "CREATE TABLE t AS SELECT unnest(['a', 'A']) COLLATE NOCASE AS w; EXPORT DATABASE 'dump'; DROP TABLE t; IMPORT DATABASE 'dump' | SELECT count(*) FROM t GROUP BY w",
]  # fmt: skip


@pytest.mark.parametrize("script", SCRIPTS)
def test_script(new_session, script):
    setup, query = script.split(" | ")
    with oracle.connect() as connection:
        want = connection.execute(setup).sql(query).to_arrow_table()
    os.mkdir("own")
    os.chdir("own")
    assert oracle.difference(new_session(partitions=3).sql(f"{setup};{query}").to_arrow(), want) is None


def test_an_imported_collation_holds_when_split(new_session):
    words = "SELECT unnest(['a', 'A', 'b', 'B', 'c', 'C', 'd', 'D']) COLLATE NOCASE AS w"
    make(f"CREATE TABLE t AS {words}; EXPORT DATABASE 'dump'")
    query = "SELECT count(*) OVER (PARTITION BY w) FROM (FROM t ORDER BY w LIMIT 7) ORDER BY ALL"
    assert_same(new_session(partitions=3), query, setup="IMPORT DATABASE 'dump'")


def test_a_frame_is_known_by_its_place(new_session):
    session, rows = new_session(), pa.table({"a": [1, 2]})
    script = "CREATE TABLE t AS SELECT a AS data FROM data; UPDATE t SET data = data + 1; FROM t"
    assert session.sql(script, data=rows).take_all() == [{"data": 2}, {"data": 3}]
    with pytest.raises(mp.QueryError, match="the frame data can be read only"):
        session.sql("CREATE MACRO m() AS TABLE FROM data", data=rows)


def test_a_column_called_overwrite_deletes_nothing(whole):
    copy = "COPY (SELECT 1 AS overwrite, 2 AS a) TO 'out' (FORMAT parquet, PARTITION_BY (overwrite))"
    whole.sql(copy)
    with pytest.raises(mp.QueryError, match="out"):
        whole.sql(copy.replace("1 AS", "5 AS"))
    assert os.listdir("out") == ["overwrite=1"]


@pytest.mark.parametrize("path", ["out", "('o' || 'ut')", "$path", "e'out'", "'o'\n'ut'"])
def test_a_copy_spares_other_files_however_its_path_is_spelled(whole, path):
    os.mkdir("out")
    Path("out/notes.docx").touch()
    copy = f"COPY (SELECT $k AS k, 2 AS a) TO {path} (FORMAT parquet, PARTITION_BY k, OVERWRITE)"
    whole.sql(copy, {"k": 1, "path": "out"})
    assert sorted(os.listdir("out")) == ["k=1", "notes.docx"]


@pytest.mark.parametrize("value", ["false", "'false'", "(false)", "0"])
def test_a_flag_that_is_switched_off(value):
    ((statement, _),) = read_script(f"COPY t TO 'out' (PARTITION_BY (append), OVERWRITE {value})")
    assert (statement.option_words, statement.partition_by) == ({"partition_by"}, ("append",))


def test_copy_returns_its_files(whole):
    got = whole.sql("COPY (SELECT 1 AS a) TO 'x.csv' (RETURN_FILES)").take_all()
    assert got == [{"Count": 1, "Files": ["x.csv"]}]


@pytest.mark.parametrize(
    ("text", "is_open"),
    [
        ("FROM t PIVOT (sum(a) FOR b IN (0, 1)) JOIN u ON c = d", False),
        ("SELECT t.pivot, 1 AS pivot FROM t JOIN u ON c = d", False),
        ("PIVOT (FROM t) ON t.order, t.in USING sum(a)", True),
    ],
)
def test_which_pivots_take_their_columns_from_the_data(text, is_open):
    assert pivots.is_open(text) == is_open


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("SELECT t.from, 'a.csv', 1 AS from, 'b.csv' FROM 'c.csv' t", ["c.csv"]),
        ("FROM t JOIN u ON t.order = CASE WHEN u.set THEN 1 END JOIN 'a.csv' ON true, 'b.csv'", ["a.csv", "b.csv"]),
        ("FROM ('a.csv' JOIN ('b.csv' CROSS JOIN u) USING (\"c.csv\"))", ["a.csv", "b.csv"]),
        ("WITH unused AS (FROM 'a.csv'), used AS (FROM 'b.csv') FROM used", ["b.csv"]),
        ("DELETE FROM t USING 'a.csv', 'b.csv'", ["a.csv", "b.csv"]),
        ("MERGE INTO t USING 'a.csv' ON x WHEN MATCHED THEN UPDATE SET a = 1, \"b.csv\" = 2", ["a.csv"]),
    ],
)
def test_where_files_are_read(text, paths):
    assert [path for found in reads(text, tokens(text)) for path in found.paths] == paths


@pytest.mark.parametrize(
    ("sql", "is_hidden"),
    [
        ("CREATE TABLE secret (a TEXT DEFAULT 'visible')", False),
        ("SELECT encryption_key FROM t WHERE a = 'visible'", False),
        ("SELECT 'visible' -- create secret 'visible'", False),
        ("CREATE /* it's mine */ SECRET (TYPE s3, SECRET 'visible')", True),
        ("CREATE PERSISTANT SECRET (TYPE s3, SECRET 'visible')", True),
        ("ATTACH 'a.db' (ENCRYPTION_KEY 'visible')", True),
    ],
)
def test_only_secrets_are_hidden(sql, is_hidden):
    assert ("visible" not in without_secrets("no visible here", sql)) == is_hidden


def test_a_persistent_secret_reaches_every_executor(new_session, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    session, count = new_session(workers=2, partitions=4), "SELECT count(*) AS n FROM duckdb_secrets()"
    for statement, secrets in [("CREATE PERSISTENT SECRET s (TYPE http)", 1), ("DROP SECRET s", 0)]:
        session.sql(statement)
        assert session.sql("SELECT count(DISTINCT range) AS n FROM range(9)").take_all() == [{"n": 9}]
        assert session.sql(count).take_all() == [{"n": secrets}]


def test_a_temporary_table_never_touches_an_attached_file(new_session):
    make("ATTACH 'own.db'; CREATE TABLE own.kept AS SELECT 1 AS a")
    session = new_session()
    script = "CREATE TEMP TABLE early AS SELECT 2 AS a; ATTACH 'own.db'; USE own; CREATE TEMP TABLE late AS FROM kept"
    assert session.sql(f"{script}; SELECT early.a + late.a AS a FROM early, late").take_all() == [{"a": 3}]
    with pytest.raises(mp.QueryError, match=r"cannot hide own\.main\.kept"):
        session.sql("CREATE OR REPLACE TEMP TABLE kept AS SELECT 9 AS a")
    session.close()
    with duckdb.connect("own.db") as connection:
        assert connection.sql("FROM (SHOW TABLES), kept").fetchall() == [("kept", 1)]


def test_transactions_fail_as_in_duckdb(new_session):
    session = new_session()
    session.sql("CREATE TABLE t (a INTEGER PRIMARY KEY)")
    for failing in ("INSERT INTO t VALUES (1)", "SELECT nope", "SELECT error(a::TEXT) FROM t", "SELEC"):
        session.sql("BEGIN; INSERT INTO t VALUES (1)")
        with pytest.raises(mp.QueryError):
            session.sql(failing).to_arrow()
        with pytest.raises(mp.QueryError, match="end it with ROLLBACK"):
            session.sql("INSERT INTO t VALUES (2)")
        assert session.sql("COMMIT; FROM t").count() == 0
    session.sql("SET default_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
    with pytest.raises(mp.QueryError, match="nope"):
        session.sql("BEGIN; INSERT INTO t VALUES (1); SELECT nope")
    assert session.sql("COMMIT; FROM t").count() == 1
    with pytest.raises(mp.QueryError, match="READ ONLY"):
        session.sql("BEGIN READ ONLY; INSERT INTO t VALUES (1)")


def test_a_deallocated_statement_is_gone(whole):
    with pytest.raises(mp.QueryError, match="does not exist"):
        whole.sql("PREPARE gone AS SELECT 1; EXPLAIN EXECUTE gone; EXECUTE gone; DEALLOCATE gone; EXECUTE gone")


def test_a_kind_that_python_has_no_name_for_is_refused(whole):
    with pytest.raises(mp.QueryError, match="cannot run DISCONNECT"):
        whole.sql("DISCONNECT")
