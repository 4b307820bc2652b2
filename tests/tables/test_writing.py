import os
import random
import signal
import threading

import lake_trials
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from lake_trials import ROWS, UPSERT

import millpond as mp
import oracle
import s3_mock
from lakes import Delta, IcebergFolder, assert_same, run

pytestmark = pytest.mark.large

TYPES = """
SELECT range % 2 = 0 AS flag, range::INTEGER AS i, range AS big, range::FLOAT / 3 AS f, range / 7 AS d,
       (range / 4)::DECIMAL(9, 2) AS small, (range / 4)::DECIMAL(30, 10) AS wide, 'é/%=' || range AS "odd name",
       ('\\xFF' || range)::BLOB AS bytes, DATE '1969-12-30' + i AS day, TIMESTAMP '1969-12-31 23:59:59.5' + to_hours(i) AS naive,
       TIMESTAMPTZ '2020-01-01 00:00:00.000001+00' + to_hours(i) AS moment, [i, NULL] AS list, {a: i, b: [{c: d}]} AS struct,
       MAP {'k': big} AS map
FROM range(3) UNION ALL BY NAME SELECT NULL AS flag
"""


def test_all_types_read_back_in_the_library_and_in_polars(either, lake):
    lake.write(frame := either.sql(TYPES))
    assert_same(lake.rows(), want := frame.to_arrow())
    assert_same(lake.read(either).to_arrow(), want)
    assert_same(lake.in_polars().drop("map").collect().to_arrow(), want.drop("map"))


@pytest.mark.parametrize("columns", [("flag", "i", "odd name", "day"), ("small", "naive", "moment", "f")])
def test_partitions_of_all_types(whole, lake, columns):
    lake.write(frame := whole.sql(TYPES), partition_by=columns)
    lake.write(frame.filter("i = 1 OR i IS NULL"), overwrite_partitions=True)
    assert_same(lake.rows(), want := frame.to_arrow())
    assert_same(lake.read(whole).to_arrow(), want)
    whole.sql("DELETE FROM t WHERE big = 2", t=lake.read(whole))
    assert len(lake.rows()) == len(lake.files()) == 3


def test_iceberg_transforms(either):
    lake = IcebergFolder("events")
    frame = either.sql(f"SELECT *, md5(i::VARCHAR)::UUID AS u FROM ({TYPES})")
    lake.write(
        frame, partition_by=["hour(moment)", "month(day)", "bucket(4, big)", "truncate(2, odd name)", "bucket(16, u)"]
    )
    for row in frame.filter("i IS NOT NULL").take_all():
        assert (
            lake.table.scan(
                f"big = {row['big']} AND moment = '{row['moment'].isoformat()}' AND day = '{row['day']}' AND u = '{row['u']}'"
            ).count()
            == 1
        )


def test_types_that_a_format_lacks(whole, lake):
    lake.write(whole.sql("SELECT sum(1) AS total, 255::UTINYINT AS u, 'a'::ENUM('a') AS e, [1, 2]::INT[2] AS pair"))
    assert lake.rows().to_pylist() == [{"total": 1, "u": 255, "e": "a", "pair": [1, 2]}]
    with pytest.raises(mp.QueryError, match=r"no type for the column 'gap'.*INTERVAL"):
        type(lake)("other").write(whole.sql("SELECT INTERVAL 1 DAY AS gap"))
    assert not os.path.exists("other")


def test_modes_and_columns(whole, lake):
    lake.write(whole.sql(ROWS.format(8)), partition_by="k")
    before = lake.on_disk()
    for query, options, message in [
        (ROWS.format(1), {}, "has rows already"),
        ("SELECT 1 AS id, 2 AS extra", {"append": True}, "add_columns"),
        ("SELECT 1.5 AS id", {"append": True}, "cannot hold 1.5"),
        ("SELECT 'x' AS id", {"append": True}, "is BIGINT, but the rows have VARCHAR"),
        (ROWS.format(1), {"append": True, "partition_by": "id"}, "partitioned by k"),
        ("SELECT if(range = 200000, error('late'), range) AS id FROM range(300000)", {"overwrite": True}, "late"),
    ]:
        with pytest.raises(mp.QueryError, match=message):
            lake.write(whole.sql(query), **options)
    assert lake.on_disk() == before
    lake.write(whole.sql("SELECT 1 AS K, 100 AS id"), overwrite_partitions=True)
    assert sorted(lake.rows()["id"].to_pylist()) == [0, 2, 3, 4, 6, 7, 100]
    lake.write(whole.sql("SELECT 5 AS id, {a: 1} AS extra"), append=True, add_columns=True)
    assert sorted(map(str, lake.rows()["extra"].to_pylist())) == ["None"] * 7 + ["{'a': 1}"]
    lake.write(whole.sql(ROWS.format(0)), overwrite=True)
    assert (len(lake.rows()), lake.read(whole).columns) == (0, ["id", "k", "text", "extra"])


def test_a_folder_of_other_files_is_not_made_a_table(whole, lake):
    whole.sql(ROWS.format(1)).write_parquet(f"{lake.name}/")
    with pytest.raises(mp.QueryError, match="other files"):
        lake.write(whole.sql(ROWS.format(1)), overwrite=True)


def test_each_file_has_statistics(whole):
    whole.sql(TYPES).write_delta("t")
    (file,) = pa.table(DeltaTable("t").get_add_actions(flatten=True)).to_pylist()
    assert (
        file["num_records"],
        file["min.big"],
        file["max.struct.a"],
        file["null_count.day"],
        str(file["max.wide"]),
    ) == (4, 0, 2, 1, "0.5000000000")


def test_constraints_are_kept(whole):
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("name", pa.string()), pa.field("twice", pa.int64(), metadata={"delta.generationExpression": "id * 2"})])  # fmt: skip
    DeltaTable.create("t", schema).alter.add_constraint({"short": "name <> 'long' AND name <> ''"})
    whole.sql("INSERT INTO 't/' (id, name) VALUES (1, 'a'), (2, 'b'); UPDATE 't/' SET id = 5 WHERE id = 2")
    for statement, message in [
        ("INSERT INTO 't/' (id, name) VALUES (NULL, 'a')", "NOT NULL"),
        ("UPDATE 't/' SET name = 'long'", "short"),
        ("INSERT INTO 't/' VALUES (3, 'a', 7)", "twice"),
    ]:
        with pytest.raises(mp.QueryError, match=message):
            whole.sql(statement)
    assert Delta("t").rows().select(["id", "twice"]).sort_by("id")["twice"].to_pylist() == [2, 10]


@pytest.mark.parametrize("feature", ["appendOnly", "enableChangeDataFeed"])
def test_a_change_that_a_feature_forbids_is_refused(whole, feature):
    write_deltalake("t", pa.table({"id": [1, 2]}), configuration={f"delta.{feature}": "true"})
    with pytest.raises(mp.QueryError, match=f"(?i){feature.removeprefix('enable')}"):
        whole.sql("DELETE FROM 't/' WHERE id = 1")
    whole.sql("MERGE INTO 't/' AS t USING range(4) AS s(id) USING (id) WHEN NOT MATCHED THEN INSERT")
    assert sorted(Delta("t").rows()["id"].to_pylist()) == [0, 1, 2, 3]


def test_only_files_with_a_changed_row_are_written_again(whole, lake):
    lake.write(whole.sql(ROWS.format(100)), partition_by="k")
    before, frame = lake.files(), lake.read(whole)
    assert whole.sql("UPDATE t SET text = ? WHERE id = ?", ["new", 5], t=frame).take_all() == [{"Count": 1}]
    assert ["k=1" in path for path in before - lake.files()] == [True]
    assert frame.filter(id=5).take_all() == [{"id": 5, "k": 1, "text": "new"}]
    assert whole.sql("DELETE FROM t WHERE id < 0", t=frame).take_all() == [{"Count": 0}]
    assert lake.commits() == 2


def test_wrong_statements_have_duckdbs_messages(new_session, lake):
    session = new_session()
    lake.write(session.sql(ROWS.format(4)))
    session.sql(f"CREATE VIEW t AS FROM '{lake.name}'; CREATE VIEW some_rows AS FROM t WHERE id > 1")
    for statement, message in [
        ("UPDATE t SET nosuch = 1", "nosuch"),
        ("INSERT INTO t VALUES (1)", "3 columns but 1 values"),
        ("INSERT OR REPLACE INTO t VALUES (1, 1, 'a')", "UNIQUE"),
        ("DELETE FROM some_rows", "base table"),
        ("BEGIN; DELETE FROM t", "transaction"),
    ]:
        with pytest.raises(mp.QueryError, match=message):
            session.sql(statement)
    assert lake.commits() == 1


def statements(chance):
    low, step = chance.randrange(300), chance.randrange(1, 9)
    source = f"(SELECT range AS id, (range * {step} % 5)::INTEGER AS k, 'n{low}' AS text FROM range({low}, {low + 90}, {step})) AS s"
    return [
        f"INSERT INTO t SELECT id + 1000 * (SELECT count(*) FROM t), k, text FROM {source}",
        f"INSERT INTO t BY NAME SELECT -{low} - 1000 * (SELECT count(*) FROM t) AS id",
        f"UPDATE t SET text = text || '!', k = (k + 1) % 3 WHERE id % {step + 1} = 0",
        f"UPDATE t AS x SET text = s.text FROM {source} WHERE x.id = s.id RETURNING id, text",
        f"DELETE FROM t WHERE id BETWEEN {low} AND {low + 20} OR k = {step}",
        f"DELETE FROM t USING {source} WHERE t.id = s.id AND s.k = 1 RETURNING *",
        f"MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT",
        f"MERGE INTO t USING {source} USING (id) WHEN MATCHED AND t.k = 0 THEN DELETE WHEN MATCHED AND s.k = 1 THEN UPDATE SET k = t.k + s.k"
        " WHEN MATCHED THEN UPDATE SET text = t.text || s.text WHEN NOT MATCHED AND s.k < 3 THEN INSERT (id) VALUES (s.id)"
        " WHEN NOT MATCHED BY SOURCE AND t.id % 50 = 1 THEN DELETE",
    ]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TABLE_SEEDS", "1"))))
def test_random_changes_agree_with_a_duckdb_table(either, lake, seed, monkeypatch):
    monkeypatch.setattr("millpond.engine.tables.rewriting.FILE_BYTES", 1500)  # so that there are several runs of files
    chance = random.Random(f"{seed}{type(lake).__name__}{either._connection.runtime.breadth}")
    lake.write(either.sql(ROWS.format(300)), partition_by=chance.choice([(), "k"]))
    with oracle.connect() as connection:
        connection.execute(f"CREATE TABLE t AS {ROWS.format(300)}")
        for number in chance.sample(range(8), 8):
            statement = statements(chance)[number]
            assert_same(
                either.sql(statement, t=lake.read(either)).to_arrow(), connection.execute(statement).to_arrow_table()
            )
            assert_same(lake.rows(), connection.sql("FROM t").to_arrow_table())


def test_a_table_in_a_catalog(catalogued, new_session):
    session = new_session()
    session.sql(ROWS.format(10)).write_iceberg("pond.shop.events", partition_by="k")
    session.sql("UPDATE pond.shop.events SET text = 'x' WHERE events.id < 3")
    run("--table", "t=pond.shop.events", "DELETE FROM t WHERE id > 7")
    assert session.sql("SELECT count(*) AS n FROM pond.shop.events WHERE text <> 'x'").take_all() == [{"n": 5}]
    assert (len(catalogued.rows()), catalogued.commits()) == (8, 3)
    with pytest.raises(mp.QueryError, match="name it through that catalog"):
        session.sql(ROWS.format(1)).write_iceberg(catalogued.table.location(), append=True)


@pytest.fixture(scope="module")
def other_session(tmp_path_factory):
    with mp.Session(memory_limit="1GiB", scratch=tmp_path_factory.mktemp("other")) as session:
        yield session


def overtaken(monkeypatch, other):
    """Has `other` write between the next statement's reading and its commit."""
    from millpond.engine.tables.staging import StagedFiles

    def place(self, real=StagedFiles.place):
        monkeypatch.undo()
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        real(self)

    monkeypatch.setattr(StagedFiles, "place", place)


@pytest.mark.parametrize(
    ("mine", "theirs", "is_disjoint"),
    [
        ("INSERT INTO t VALUES (50, 0, 'a')", "DELETE FROM t WHERE id = 4", True),
        ("UPDATE t SET text = 'a' WHERE id = 1", "DELETE FROM t WHERE id = 2", True),
        (UPSERT.format(50), UPSERT.format(51), True),
        (UPSERT.format(50), UPSERT.format(50), False),
        ("UPDATE t SET text = 'a' WHERE id = 1", "DELETE FROM t WHERE id = 5", False),
        ("DELETE FROM t WHERE id > 6", "INSERT INTO t VALUES (50, 0, 'a')", False),
        ("INSERT INTO t SELECT max(id) + 1, 0, 'a' FROM t", "INSERT INTO t VALUES (8, 0, 'b')", False),
    ],
)
def test_a_concurrent_writer(whole, other_session, lake, mine, theirs, is_disjoint):
    lake.write(whole.sql(ROWS.format(8)), partition_by="k")
    with pytest.MonkeyPatch.context() as patch, oracle.connect() as connection:
        overtaken(patch, lambda: other_session.sql(theirs, t=lake.read(other_session)))
        if is_disjoint:
            whole.sql(mine, t=lake.read(whole))
        else:
            with pytest.raises(mp.QueryError, match="conflict"):
                whole.sql(mine, t=lake.read(whole))
        connection.execute(f"CREATE TABLE t AS {ROWS.format(8)}; {theirs}; {mine if is_disjoint else ''}")
        assert_same(lake.rows(), connection.sql("FROM t").to_arrow_table())


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, lake, monkeypatch):
    if request.param == "disk":
        yield lake
        return
    with s3_mock.Mock() as store:
        store.use(monkeypatch)
        yield lake.on_store(f"{s3_mock.ROOT}/events", store.url)


def test_a_job_that_runs_again_commits_once(new_session, lake):
    for _ in range(2):
        with new_session(job_root="jobs", job_id="daily") as session:
            lake.write(session.sql(ROWS.format(4)))
            session.sql(
                "DELETE FROM t WHERE id > 5; UPDATE t SET id = id + 1; INSERT INTO t VALUES (9, 0, 'a'); INSERT INTO t VALUES (9, 0, 'a')",
                t=lake.read(session),
            )
        assert sorted(lake.rows()["id"].to_pylist()) == [1, 2, 3, 4, 9, 9]


def test_a_job_that_died_just_after_its_commit(new_session, lake, monkeypatch):
    lake.write(new_session().sql(ROWS.format(4)))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt), new_session(job_root="jobs", job_id="daily") as session:  # fmt: skip
        from millpond.engine.statements import tables

        patch.setattr(
            tables, "commit", lambda *given, real=tables.commit: (real(*given), signal.raise_signal(signal.SIGINT))
        )
        session.sql("UPDATE t SET id = id + 1", t=lake.read(session))
    before = lake.on_disk()
    with new_session(job_root="jobs", job_id="daily") as session:
        session.sql("UPDATE t SET id = id + 1", t=lake.read(session))
    assert (sorted(lake.rows()["id"].to_pylist()), lake.on_disk()) == ([1, 2, 3, 4], before)


def test_two_writers_lose_and_double_nothing(anywhere, new_session):
    lake_trials.two_writers(anywhere, new_session)


def test_a_killed_job_changes_all_rows_or_none(lake, new_session):
    lake_trials.killed_jobs(lake, new_session)
