"""Every name that Millpond shares with Polars gives what Polars gives, or the manual lists the difference."""

import ast
import contextlib
import datetime as dt
import os
import random
import re
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from awkward import AGGREGATES, DIFFERENT, ROW_WISE, ROWS, VERBS, WINDOWS, ZONE, calls, columns_for, evaluated, plain

import millpond as mp
from millpond.api import default

MANUAL = (Path(__file__).parents[3] / "docs/dataframes.md").read_text().partition("## Differences from Polars")[2]
LISTED = {text: title for title, lines in DIFFERENT.items() for text in calls(lines)}
PLACES = {
    "rows": (ROW_WISE, lambda df, named: df.select("id", **named).sort("id")),
    "windows": (WINDOWS, lambda df, named: df.select("id", **named).sort("id")),
    "aggregates": (AGGREGATES, lambda df, named: df.select(**named)),
    "groups": (AGGREGATES, lambda df, named: df.group_by("k").agg(**named).sort("k")),
    "no rows": (AGGREGATES, lambda df, named: df.filter(False).select(**named)),
}
#: These give no frame to compare, or take other arguments. `tests/tables` compares what they read and write.
OWN_WAYS = ("df.show", "df.write_delta", "df.write_iceberg", "df.write_database", "m.read_delta", "m.read_database")
NAMESPACES = ("str", "dt", "list", "struct", "name")
FAILS = "an error"
# The time to plan a query grows faster than the number of its columns.
PER_QUERY = 60


@pytest.fixture(scope="module")
def df(tmp_path_factory):
    with mp.Session(memory_limit="1GiB", scratch=tmp_path_factory.mktemp("scratch")) as session:
        session.sql(f"SET TimeZone = '{ZONE}'")
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(default._sessions, os.getpid(), session)
            yield session.from_polars(ROWS)


def values_of(result):
    result = result.to_polars() if isinstance(result, mp.DataFrame) else result
    result = result.collect() if isinstance(result, pl.LazyFrame) else result
    return plain(list(result.to_dict(as_series=False).items()) if isinstance(result, pl.DataFrame) else result)


def computed(library, frame, verb, texts):
    """Each expression's values, from one query unless that fails."""
    try:
        found = dict(values_of(verb(frame, {f"c{n}": evaluated(text, library) for n, text in enumerate(texts)})))
    except (mp.QueryError, pl.exceptions.PolarsError):
        halves = texts[: len(texts) // 2], texts[len(texts) // 2 :]
        return [FAILS] if len(texts) == 1 else [v for half in halves for v in computed(library, frame, verb, half)]
    return [found[f"c{n}"] for n in range(len(texts))]


def differences(df, place, texts):
    verb, found = PLACES[place][1], {}
    for some in (texts[start : start + PER_QUERY] for start in range(0, len(texts), PER_QUERY)):
        both = zip(some, computed(mp, df, verb, some), computed(pl, ROWS, verb, some), strict=True)
        found |= {text: (got, want) for text, got, want in both if got != want}
    return found


def called(library, frame, text):
    with contextlib.chdir(tempfile.mkdtemp(dir=".")):
        try:
            return values_of(evaluated(text, library, frame.select(columns_for(text))))
        except (mp.QueryError, pl.exceptions.PolarsError, TypeError, ValueError):
            return FAILS


@pytest.mark.parametrize("place", PLACES)
def test_expressions_agree(df, place):
    assert differences(df, place, [text for text in calls(PLACES[place][0]) if text not in LISTED]) == {}


def test_listed_expressions_differ(df):
    left = set(LISTED) - set(calls(VERBS))
    for place, (lines, _) in PLACES.items():
        left -= set(differences(df, place, [text for text in calls(lines) if text in left]))
    assert left == set()


def test_verbs_differ_only_as_listed(df):
    answers = {text: (called(mp, df, text), called(pl, ROWS, text)) for text in calls(VERBS)}
    assert {text: pair for text, pair in answers.items() if (pair[0] != pair[1]) != (text in LISTED)} == {}
    assert [text for text, pair in answers.items() if pair == (FAILS, FAILS)] == []


def names_in(text):
    """Each call as `owner.name`, innermost last. The owner of an expression's own methods is `x`."""

    def owner(node):
        if isinstance(node, ast.Name):
            return node.id if node.id in ("m", "df", "pl") else "x"
        if isinstance(node, ast.Attribute) and node.attr in NAMESPACES:
            return node.attr
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            return "x"
        if node.func.attr == "group_by":
            return "group_by"
        return "df" if owner(node.func.value) in ("df", "group_by") else "x"

    found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute))
    return [f"{owner(node.value)}.{node.attr}" for node in found]


def test_every_shared_name_is_compared():
    ours, theirs = mp.col("a"), pl.col("a")
    owners = {
        "m": (mp.__all__, dir(pl)),
        "x": (dir(ours), dir(theirs)),
        "df": (dir(mp.DataFrame), dir(pl.DataFrame) + dir(pl.LazyFrame)),
        "group_by": (dir(mp.GroupBy), dir(ROWS.group_by("k"))),
        **{name: (dir(getattr(ours, name)), dir(getattr(theirs, name))) for name in NAMESPACES},
    }
    shared = {f"{owner}.{name}" for owner, (one, two) in owners.items() for name in set(one) & set(two)}
    texts = [text for lines in (ROW_WISE, WINDOWS, AGGREGATES, VERBS) for text in calls(lines)]
    compared = {"m.col", "m.DataFrame", "m.Expr", *(name for text in texts for name in names_in(text))}
    compared |= {name for name in OWN_WAYS if f"`{name.partition('.')[2]}`" in MANUAL}
    assert {name for name in shared - compared if "._" not in name} == set()


def test_the_manual_lists_every_difference():
    rows = {row.split(" | ")[0].removeprefix("| "): row for row in MANUAL.splitlines() if row.startswith("| ")}
    assert set(DIFFERENT) - set(rows) == set()
    for text, title in LISTED.items():
        words = set(re.findall(r"\w+", rows[title]))
        names = {name.partition(".")[2] for name in names_in(text)} - {"shift", "select", "with_columns", "sort"}
        assert not names or names & words, (title, text)


def test_quantiles_of_any_fraction(either):
    chance = random.Random(0)
    rows = pl.DataFrame({"v": chance.sample(range(10**6), 101)})
    # Times 100, many of these fall just beside a whole number or a half.
    shares = [chance.randrange(201) / 200 for _ in range(5)] + [0.07, 0.29, 0.145, chance.random()]
    ways = [(share, way) for share in shares for way in ("nearest", "lower", "higher", "midpoint", "linear")]
    got, want = (
        values_of(frame.select(library.col("v").quantile(*pair).alias(str(pair)) for pair in ways))
        for library, frame in ((mp, either.from_polars(rows)), (pl, rows))
    )
    assert got == want


def test_constants_are_exact_or_refused(whole):
    instant = pd.Timestamp("2020-01-01 00:00:00.000000001", tz="Asia/Tokyo")
    frame = whole.from_pandas(pd.DataFrame({"t": [instant], "q": [Decimal("0.3")]}))
    found = frame.select(mp.col("t") == instant, mp.col("q") // Decimal("0.1"), d=pd.Timedelta(microseconds=-1))
    assert found.to_polars().rows() == [(True, 3, dt.timedelta(microseconds=-1))]
    with pytest.raises(mp.QueryError, match="no exact length"):
        mp.lit(np.timedelta64(1, "M"))


def test_constants_with_nanoseconds_meet_microseconds(whole):
    instant, t = pd.Timestamp("2020-01-01 00:00:00.000000001", tz="UTC"), mp.col("t")
    frame = whole.sql("SELECT TIMESTAMPTZ '9999-01-01' AS t")
    found = frame.select(t > instant, d=(t + pd.Timedelta(seconds=1 / 3)).dt.microsecond())
    assert found.take_all() == [{"t": True, "d": 333_333}]


def test_a_difference_of_instants_has_days_unless_the_clocks_change(df):
    days = "VALUES (TIMESTAMPTZ '2021-01-01'), (TIMESTAMPTZ '2021-03-13')"
    frame = mp.sql(f"SELECT a, a + INTERVAL '2 days 1 hour' AS b FROM ({days}) t(a)")
    spans = frame.select((mp.col("b") - mp.col("a")).cast(str))
    assert spans.take_all() == [{"b": "2 days 01:00:00"}, {"b": "48:00:00"}]


def test_a_decimal_divided_by_zero_is_infinite(whole):
    assert whole.sql("SELECT 7.5 AS q").select(mp.col("q") // 0).take_all() == [{"q": float("inf")}]
