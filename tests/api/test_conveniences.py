"""Naming, showing, batching and shuffling frames; a database that lasts; errors in the user's terms."""

import gc
import sys

import duckdb
import polars  # noqa: F401  # a program that uses its methods has imported it
import polars as pl
import pytest

import millpond as mp


def test_a_keyword_wins_over_a_registered_name(new_session):
    session = new_session()
    session.register("My.t", session.range(3))
    session.register("t", session.range(4))
    session.sql("CREATE SCHEMA s; CREATE TABLE s.kept AS FROM T")
    assert [session.table(name).count() for name in ("my.T", "t", "s.kept")] == [3, 4, 4]
    assert session.sql("FROM t", T=session.range(9)).count() == 9
    session.unregister("T")
    with pytest.raises(mp.QueryError, match="t does not exist"):
        session.table("t")


def test_a_registered_frame_does_not_keep_its_session_open(tmp_path):
    session = mp.Session(memory_limit="512MiB", scratch=tmp_path / "scratch")
    session.register("t", session.range(3))
    closing = session._close
    gc.disable()
    try:
        del session
        assert not closing.alive
    finally:
        gc.enable()


def test_repr_and_show(whole, capsys):
    frame = whole.sql("SELECT range AS n, 'x' AS s FROM range(30)")
    assert repr(frame) == "<millpond.DataFrame, not yet computed: n BIGINT, s VARCHAR>"
    assert repr(frame.map(lambda row: 1 / 0)) == "<millpond.DataFrame, not yet computed>"
    frame.show(2)
    assert capsys.readouterr().out == "n  s\n-  -\n0  x\n1  x\n"
    assert frame.rename({"s": "show"}).show.max().compute() == "x"


def test_batches_of_a_size_as_arrays(either):
    frame = either.sql("SELECT range AS n, [range, -range]::FLOAT[2] AS v FROM range(250_000) ORDER BY n")
    batches = list(frame.iter_batches(99_999, batch_format="numpy"))
    assert [each["v"].shape for each in batches] == [(99_999, 2), (99_999, 2), (50_002, 2)]
    assert [n for each in batches for n in each["n"].tolist()] == list(range(250_000))
    assert batches[2]["v"][-1].tolist() == [249_999, -249_999]


def test_a_seed_gives_the_same_shuffle_whole_and_split(whole, split):
    def order(session, seed):
        return session.range(500).random_shuffle(seed=seed).to_arrow().column(0).to_pylist()

    assert order(whole, 1) == order(split, 1) != order(whole, 2)
    assert order(whole, 1) != sorted(order(whole, 1)) == list(range(500))
    assert split.range(9).repartition(3).random_shuffle(1).num_partitions == 3


def test_a_database_lasts_and_is_duckdbs_own(new_session):
    with new_session(database="my work.duckdb") as session:
        session.sql("CREATE TEMP TABLE passing AS FROM range(3); CREATE TABLE kept AS FROM passing")
    with new_session(database="my work.duckdb") as session:
        session.sql("INSERT INTO kept VALUES (7)")
    with duckdb.connect("my work.duckdb") as own:
        assert own.sql("SELECT table_name, estimated_size FROM duckdb_tables()").fetchall() == [("kept", 4)]


def test_errors_point_at_the_users_text(split):
    frame = split.range(9).with_columns(a=mp.lit("x") + mp.col("range").cast(str)).filter("range > 0")
    with pytest.raises(mp.QueryError, match=r"LINE 2: SELECT nosuch FROM t\n {15}\^{6}"):
        split.sql("-- why\nSELECT nosuch FROM t", t=frame)
    with pytest.raises(mp.QueryError, match="Could not convert") as raised:
        split.sql("SELECT max(a)::INT FROM t GROUP BY range", t=frame).take_all()
    assert "mp_" not in str(raised.value)
    with pytest.raises(AttributeError, match=r"no method or column 'group_by_dynamic'.*PolarsEngine"):
        frame.group_by_dynamic("a")


def test_an_error_in_a_frame_names_the_line_that_made_its_step(whole):
    texts = whole.sql("SELECT 'x' AS a")
    cast, line = texts.select(texts.a.cast(int)), sys._getframe().f_lineno
    with pytest.raises(mp.QueryError, match=rf"\ntest_conveniences.py:{line}: SELECT CAST"):
        cast.limit(3).take_all()
    with pytest.raises(mp.QueryError, match=r"LINE 2: FROM t WHERE a::INT"):
        whole.sql("SELECT 1\nFROM t WHERE a::INT > 0", t=texts).count()


@pytest.mark.parametrize(
    ("wrong", "kind", "said"),
    [
        (lambda a: a.str.contians("x"), AttributeError, "Expr.str has no method 'contians'; did you mean 'contains'"),
        (lambda a: a.dt.nosuch, AttributeError, "Expr.dt has no method 'nosuch'"),
        (lambda a: a.rolling_quantile_by, AttributeError, "Expr has no method .*PolarsEngine"),
        (lambda a: a.list.get(), TypeError, r"Expr.list.get\(\) missing 1"),
        (lambda a: a + a.struct, TypeError, "Expr.struct is neither"),
        (lambda a: mp.when(a).otherwise(1), AttributeError, r"when\(...\) has no method 'otherwise'"),
        (lambda a: mp.fn(), TypeError, r"fn\(\) missing"),
    ],
)
def test_errors_name_no_private_class(wrong, kind, said):
    with pytest.raises(kind, match=f"^{said}"):
        wrong(mp.col("a"))


def test_no_method_of_polars_is_taken_for_a_column(whole):
    frame = whole.range(1)
    for name in {*dir(pl.DataFrame), *dir(pl.LazyFrame)} - set(dir(mp.DataFrame)):
        with pytest.raises(AttributeError, match=name if name.startswith("_") else "PolarsEngine"):
            getattr(frame, name)
