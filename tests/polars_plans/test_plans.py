"""Whole plans, with every step split, against Polars itself."""

import datetime as dt
import random
import uuid

import polars as pl
import polars.selectors as cs
import pytest
from polars import col
from polars.testing import assert_frame_equal

import millpond as mp

pick = random.Random(1)
EVENTS = pl.DataFrame(
    {
        "id": range(200),
        "user": pick.choices(["ann", "bo", "cy", "di", None], k=200),
        "at": sorted(dt.datetime(2024, 3, 1) + dt.timedelta(minutes=pick.randrange(90_000)) for _ in range(200)),
        "amount": pick.choices([None, *range(-5, 40)], k=200),
        "tags": [pick.choice([None, [], ["a"], ["b", None, "a"]]) for _ in range(200)],
    }
).lazy()
USERS = pl.LazyFrame({"user": ["ann", "bo", "ed", None], "level": [3, 30, 20, 100]})
amount = col("amount")

IN_ORDER = {
    "row-wise in Polars": lambda e: e.with_columns(col("user").str.to_titlecase(), w=col("at").dt.round("1h")),
    "selectors": lambda e: e.select((cs.integer() * 2).name.suffix("_twice"), pl.sum_horizontal(cs.integer())),
    "a function": lambda e: e.select(amount.map_batches(lambda s: s * 2, pl.Int64, is_elementwise=True)),
    "overflow wraps": lambda e: e.select(amount.cast(pl.Int8) * pl.lit(100, pl.Int8)),
    "in groups by Polars": lambda e: e.with_columns(smooth=amount.ewm_mean(span=3).over("user")),
    "overlapping rows": lambda e: e.select(amount.rolling_mean(5), change=amount.diff(2)),
    "against a total": lambda e: e.filter(amount > amount.mean()).with_row_index(),
    "groups in order": lambda e: e.group_by("user", maintain_order=True).agg(amount.skew(), col("id").tail(2)),
    "map_groups": lambda e: e.group_by("user").map_groups(lambda g: g.head(1), e.collect_schema()).sort("id"),
    "windows by key": lambda e: e.group_by_dynamic("at", every="1w", group_by="user").agg(amount.sum()).sort(pl.all()),
    "windows": lambda e: e.group_by_dynamic("at", every="2d").agg(amount.sum(), "id"),
    "months": lambda e: e.group_by_dynamic("at", every="1mo", label="right", include_boundaries=True).agg(pl.len()),
    "rolling": lambda e: e.rolling("at", period="20h").agg(amount.sum(), "id"),
    "rolling by time": lambda e: e.select(
        a=amount.fill_null(0).rolling_mean_by("at", "1d"), b=amount.max().rolling("at", period="9h", offset="1h")
    ),
    "unique": lambda e: e.unique("user", keep="last", maintain_order=True),
    "top and tail": lambda e: e.sort("amount", descending=True, maintain_order=True).head(50).tail(7),
    "shift": lambda e: e.drop("tags").shift(2).drop_nulls(),
    "by a struct": lambda e: e.sort(pl.struct("tags", "id")),
    "more rows than there can be": lambda e: e[: 2**31][-(2**31) :].slice(3),
    "quantiles": lambda e: e.group_by("user").agg(amount.quantile(0.99), col("id").quantile(0.5)).sort("user"),
    "explode": lambda e: e.explode("tags").select("id", "tags"),
    "unpivot": lambda e: e.unpivot(["id", "amount"], index="user"),
    "pivot": lambda e: e.pivot("user", ["ann", "bo"], index="amount", values="id", aggregate_function="sum").sort(
        "amount"
    ),
    "concat": lambda e: pl.concat([e.select("id").head(3), USERS], how="diagonal"),
    "left join": lambda e: e.join(USERS, on="user", how="left", maintain_order="left"),
    "full join": lambda e: e.join(USERS, on="user", how="full", coalesce=True, nulls_equal=True).sort("id"),
    "outer join on conditions": lambda e: e.join_where(USERS, amount > col("level"), how="left").sort("id", "level"),
    "as of": lambda e: e.join_asof(e.filter(amount > 30).select("at", big="id"), on="at"),
    "nearest": lambda e: e.join_asof(
        e.filter(amount > 30), on="at", by="user", strategy="nearest", check_sortedness=False
    ),
    "total of other rows": lambda e: e.select(col("tags").explode().n_unique()),
    "other rows": lambda e: e.select(col("id").filter(amount > 9) + 1, most=amount.max()),
    "a range of totals": lambda e: e.select(pl.int_range(amount.min(), amount.max(), 7)),
    "a series": lambda e: e.with_columns(n=pl.Series(range(200, 400))),
    "no input": lambda _: pl.LazyFrame().select(x=pl.linear_space(0, 1, 9)),
    "types that SQL lacks": lambda e: e.with_columns(
        col("user").cast(pl.Enum(["di", "cy", "bo", "ann"])),
        col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata").dt.cast_time_unit("ms"),
        big=col("id").cast(pl.Int128) * 2**62 * -9,
        since=col("at") - col("at").min(),
    ).sort("user", "big"),
}


@pytest.mark.parametrize("name", IN_ORDER)
def test_same_as_polars(engine, name):
    plan = IN_ORDER[name](EVENTS)
    assert_frame_equal(plan.collect(engine=engine), plan.collect(engine="in-memory"))


@pytest.mark.parametrize("kind", ["parquet", "csv", "ndjson", "ipc"])
def test_sinks_and_scans(engine, kind, tmp_path):
    plan = EVENTS.drop("tags").sort("amount", "id")
    getattr(plan, f"sink_{kind}")(f"ours.{kind}", engine=engine)
    getattr(plan, f"sink_{kind}")(f"theirs.{kind}")
    ours, theirs = (
        getattr(pl, f"scan_{kind}")(tmp_path / f"{name}.{kind}").filter(amount > 3) for name in ("ours", "theirs")
    )
    assert_frame_equal(ours.collect(engine=engine), theirs.collect())


def test_paths_follow_the_programs_folder(whole, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        pl.LazyFrame({"a": [name]}).sink_csv("a.csv", engine=mp.PolarsEngine(whole))
        assert (tmp_path / name / "a.csv").read_text() == f"a\n{name}\n"
        assert pl.scan_csv("a.csv").collect(engine=mp.PolarsEngine(whole)).item() == name


def test_hive_folders_and_delta(engine):
    EVENTS.sink_parquet(pl.PartitionBy("hive", key="user"), mkdir=True, engine=engine)
    EVENTS.collect().write_delta("delta")
    for scan in (pl.scan_parquet("hive", hive_partitioning=True), pl.scan_delta("delta")):
        plan = scan.filter(col("user") != "bo").group_by("user").agg(amount.sum()).sort("user")
        assert_frame_equal(plan.collect(engine=engine), plan.collect(engine="in-memory"))


def test_batches_and_several_results(engine):
    batches = list(EVENTS.sort("amount", "id").collect_batches(chunk_size=64, engine=engine))
    assert [each.height for each in batches] == [64, 64, 64, 8]
    assert_frame_equal(pl.concat(batches), EVENTS.sort("amount", "id").collect())
    shared = EVENTS.select("id", token=col("id").map_elements(lambda _: uuid.uuid4().hex, pl.String))
    one, other = pl.collect_all([shared.sort("id"), shared.sort("id", descending=True)], engine=engine)
    assert_frame_equal(one, other.reverse())


@pytest.mark.parametrize(
    "plan",
    [
        EVENTS.select("nosuch"),
        EVENTS.select(col("user").cast(pl.Int64)),
        EVENTS.join(EVENTS, on="user", validate="1:1"),
        EVENTS.select(amount.drop_nulls(), "id"),
    ],
)
def test_errors_are_polars_own(split, plan, tmp_path):
    with pytest.raises(pl.exceptions.PolarsError) as theirs:
        plan.collect()
    with pytest.raises(theirs.type):
        plan.sink_ipc("out.arrow", engine=mp.PolarsEngine(split))
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_split_is_listed_or_refused(new_session):
    session, plan = new_session(partitions=3), EVENTS.select(amount.ewm_mean(span=3))
    assert_frame_equal(plan.collect(engine=mp.PolarsEngine(session)), plan.collect())
    assert "needs all rows at once" in str(session.stats()["unsplit"])
    with pytest.raises(mp.QueryError, match="strict=True forbids: Polars' EwmMean"):
        plan.collect(engine=mp.PolarsEngine(strict=True, session=session))


def test_eager_calls_stay_in_the_program(new_session):
    with pl.Config(engine_affinity=(engine := mp.PolarsEngine(new_session()))):
        pl.DataFrame({"a": [1]}).write_parquet("a.parquet")
        assert pl.read_parquet("a.parquet").item() == 1
    assert engine.session.stats()["tasks"] == 0


def test_a_plan_as_a_frame(either):
    frame = either.scan_polars(EVENTS.group_by("user").agg(amount.skew(), n=pl.len()))
    assert either.sql("SELECT sum(n) AS n, count(amount) AS skews FROM f", f=frame).take_all() == [
        {"n": 200, "skews": 5}
    ]
