"""Every expression that becomes SQL must give what Polars gives, on values that are picked to be awkward."""

import datetime as dt
import itertools
import math
import os
import random
from decimal import Decimal

import polars as pl
import pytest
from polars import col
from polars.testing import assert_frame_equal, assert_series_equal

import millpond as mp
from millpond.api.polars_plans import running

FLOATS = [0.0, -0.0, 1.0, -1.5, 0.1, 1 / 3, 2.5, 1e-30, 123456.789, -7.0]
VALUES = {
    "small": (pl.Int8, [0, 1, -1, 2, -3, 7, -11]),
    "whole": (pl.Int64, [0, 1, -1, 2, -7, 10, 99, -(2**31), 2**31 + 1]),
    "unsigned": (pl.UInt32, [0, 1, 2, 5, 1000]),
    "finite": (pl.Float64, FLOATS),
    "double": (pl.Float64, [*FLOATS, math.nan, math.inf, -math.inf]),
    "single": (pl.Float32, [*FLOATS, math.nan, math.inf]),
    "price": (pl.Decimal(15, 2), list(map(Decimal, ["0", "0.05", "-0.05", "0.5", "0.25", "1.35", "-2.50", "999.99"]))),
    "rate": (pl.Decimal(9, 3), list(map(Decimal, ["0", "0.001", "-0.125", "0.5", "12.345"]))),
    "text": (pl.String, ["", " ", "a", "ab", "A b", "é ü", "a\nb", "b a b", "😀ab", "%_", "a'b"]),
    "kind": (pl.Categorical, ["b", "a", "ab", ""]),
    "flag": (pl.Boolean, [True, False]),
    "other": (pl.Boolean, [True, False]),
    "day": (pl.Date, [dt.date(1, 1, 1), dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(9999, 12, 31)]),
    "moment": (pl.Datetime("us"), [dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(2024, 2, 29, 12)]),
    "key": (pl.Int32, list(range(12))),
}
NUMBERS = ["small", "whole", "unsigned", "double", "single", "price", "rate"]
PAIRS = [(col(a), col(f"{b}_2")) for a, b in itertools.product(NUMBERS, repeat=2)]
BESIDE = [(col(name), pl.lit(value)) for name in NUMBERS for value in (3, 0, 0.3)]
SORTABLE = ["whole", "double", "price", "text", "kind", "flag", "day", "moment"]
text = col("text")


def applied(*methods, to):
    return [getattr(a, method)(b) for method in methods for a, b in to]


def each(names, *forms):
    return [form(col(name)) for name in names for form in forms]


def in_groups(names, *forms):
    return [form.over("key") for form in each(names, *forms)]


COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge", "eq_missing", "ne_missing"
FORMS = {
    "comparisons": applied("lt", "eq", to=PAIRS + BESIDE)
    + applied(*COMPARISONS, to=[(col(name), col(f"{name}_2")) for name in SORTABLE])
    + each(NUMBERS, lambda x: x.is_between(0, 2, closed="left"), lambda x: x.is_between(0.05, 0.5))
    + [col("kind") < "ab", text.is_in(["a", "a'b"]), col("small").is_in([1, -3]), col("kind").is_in(["a"])],
    "arithmetic": applied("add", "mul", "truediv", to=PAIRS + BESIDE)
    + applied("sub", "mod", "floordiv", to=[pair for pair in PAIRS + BESIDE if "unsigned" not in str(pair[0])])
    + [
        col(a) / pl.when(col(b) != 0).then(b)
        for a in ("price", "rate", "small")
        for b in ("price_2", "rate_2", "whole_2")
    ]
    + each(["small", "double", "price"], abs, lambda x: -x),
    "choices": applied("and_", "or_", "xor", to=[(col("flag"), col("other"))])
    + [~col("flag"), pl.any_horizontal("flag", "other"), pl.all_horizontal("flag", "other"), col("flag").cast(pl.Int8)]
    + [pl.when("flag").then(a).otherwise(b) for a, b in PAIRS]
    + applied("fill_null", to=PAIRS)
    + each(NUMBERS, lambda x: x.cast(pl.Float64), lambda x: x.cast(pl.Float32), pl.Expr.is_null, pl.Expr.is_not_null),
    "text and dates": [text.str.len_chars(), text.str.len_bytes(), text.str.slice(1, 2), text + col("text_2")]
    + [text.str.contains(pattern) for pattern in ("a", "a.*b", "^a|b$", "a.b")]
    + [text.str.starts_with("a"), text.str.ends_with("b"), text.str.split(" "), text.str.contains("%", literal=True)]
    + each(["day", "moment"], lambda x: x.dt.year(), lambda x: x.dt.month(), lambda x: x.dt.day())
    + each(["day", "moment"], lambda x: x.dt.strftime("%Y-%m"), lambda x: x.dt.to_string("%d/%m/%Y"))
    + [pl.struct("text", "small"), pl.struct("text", "small").struct.field("small"), col("kind").cast(pl.String)],
    "aggregates": in_groups(SORTABLE, *(getattr(pl.Expr, name) for name in ("min", "max", "first", "last", "n_unique")))
    + in_groups(["small", "double", "price", "flag"], pl.Expr.sum, pl.Expr.mean, pl.Expr.count, pl.Expr.null_count)
    + in_groups(["whole", "finite", "price"], pl.Expr.median, pl.Expr.std, lambda x: x.var(0))
    + in_groups(["double"], pl.Expr.median)
    + in_groups(["whole", "finite"], lambda x: x.quantile(0.3, "linear"), lambda x: x.quantile(0.9, "equiprobable"))
    + [
        col(name).quantile(share, method).over("key")
        for name, share in (("whole", 0.5), ("double", 0.9))
        for method in ("nearest", "lower", "higher")
    ]
    + [text.sort().get((pl.len() - 1) // 2).over(key) for key in ("key", ["key", "small"])]
    + in_groups(["flag"], pl.Expr.any, pl.Expr.all)
    + in_groups(["text"], lambda x: x.str.join("|"), lambda x: x.unique_counts().entropy(base=2), pl.Expr.len)
    + in_groups(["text"], lambda x: x.filter("flag").last(), lambda x: x.first(ignore_nulls=True))
    + in_groups(["text"], lambda x: x.sort_by("double", maintain_order=True).last(), lambda x: x.sort().get(0)),
    "windows": in_groups(SORTABLE, pl.Expr.shift, lambda x: x.shift(-2), pl.Expr.forward_fill, pl.Expr.backward_fill)
    + in_groups(["small", "double", "price"], pl.Expr.cum_sum, pl.Expr.cum_count, lambda x: x.cum_sum(reverse=True))
    + in_groups(["whole", "day"], pl.Expr.cum_min, pl.Expr.cum_max)
    + in_groups(["double", "text"], pl.Expr.is_first_distinct, pl.Expr.is_last_distinct, pl.Expr.is_duplicated)
    + [
        col(name).rank(method, descending=name == "text").over("key")
        for name in ("double", "text")
        for method in ("min", "max", "average", "dense", "ordinal")
    ]
    + [pl.int_range(pl.len()).over("key")],
}


def frame(seed):
    pick = random.Random(seed).choices
    own = pl.DataFrame({name: pl.Series(pick([*values, None], k=150), dtype=t) for name, (t, values) in VALUES.items()})
    return own.with_columns(pl.all().reverse().name.suffix("_2"))


def is_valid(rows, form):
    try:
        rows.select(form)
    except pl.exceptions.PolarsError:
        return False
    return True


@pytest.mark.parametrize("seed", range(int(os.environ.get("POLARS_SEEDS", 1))))
@pytest.mark.parametrize("family", FORMS)
def test_sql_gives_what_polars_does(whole, family, seed, caplog, monkeypatch):
    caplog.set_level("DEBUG", "millpond")
    monkeypatch.setattr(running, "_MOST_WHOLE_BYTES", -1)
    rows, engine = frame(seed), mp.PolarsEngine(whole, strict=True)
    forms = {f"{n}: {form}": form for n, form in enumerate(FORMS[family]) if is_valid(rows, form)}
    assert len(forms) > len(FORMS[family]) / 2
    wrong = []
    for start in range(0, len(forms), 40):
        plan = rows.lazy().select(**dict(itertools.islice(forms.items(), start, start + 40)))
        for ours, theirs in zip(plan.collect(engine=engine), plan.collect(), strict=True):
            try:  # sums of floats depend on their order
                assert_series_equal(ours, theirs, check_exact=family not in ("aggregates", "windows"))
            except AssertionError:
                wrong.append((ours.name, [(a, b) for a, b in zip(ours, theirs, strict=True) if repr(a) != repr(b)][:2]))
    assert not wrong, "\n".join(map(str, wrong))
    assert "SQL failed" not in caplog.text


@pytest.mark.parametrize(
    ("on", "cell"),
    list(
        zip(
            ["text", "day", "small", "flag"] * 2,
            [
                "max",
                pl.element().n_unique(),
                "sum",
                "len",
                "median",
                "mean",
                "min",
                pl.element().max() - pl.element().min(),
            ],
            strict=True,
        )
    ),
)
def test_a_pivot_by_sql_gives_what_polars_does(whole, on, cell, monkeypatch):
    monkeypatch.setattr(running, "_MOST_WHOLE_BYTES", -1)
    rows, before = frame(0), len(whole.stats()["stages"])
    columns = rows[on].unique(maintain_order=True)[:-1]
    plan = rows.lazy().pivot(
        on, columns, index="key", values=["whole", "price"], aggregate_function=cell, maintain_order=True
    )
    assert_frame_equal(plan.collect(engine=mp.PolarsEngine(whole, strict=True)), plan.collect())
    assert not any("Python" in stage["label"] for stage in whole.stats()["stages"][before:])


@pytest.mark.parametrize("cell", [None, "last"])
def test_a_pivot_of_totals_by_sql(whole, cell, monkeypatch):
    monkeypatch.setattr(running, "_MOST_WHOLE_BYTES", -1)
    totals, before = frame(0).lazy().group_by("key", "text").agg(col("price").max()), len(whole.stats()["stages"])
    plan = totals.pivot("text", ["a", "", None], index="key", aggregate_function=cell).sort("key")
    assert_frame_equal(plan.collect(engine=mp.PolarsEngine(whole, strict=True)), plan.collect())
    assert not any("Python" in stage["label"] for stage in whole.stats()["stages"][before:])
