"""Comparing a frame's answer with that of Polars, for the same call on the same rows."""

import datetime as dt
import math
from decimal import Decimal

import polars as pl
import pyarrow as pa

import millpond as mp

NAN = float("nan")
ROWS = pl.DataFrame(
    {
        "id": range(12),
        "k": ["a", "b", "a", None, "b", "a", "c", "a", None, "b", "a", "d"],
        "v": [7, -7, None, 3, 0, 12, None, 7, -2, 5, -9, 1],
        "w": [2, 2, 3, -2, 5, 0, 1, None, -3, 4, -4, 1],
        "f": [2.5, -7.5, 0.5, None, 1.25, 3.5, -0.75, 100.0, 9.99, -2.5, 6.0, 0.1],
        "n": [1.0, NAN, None, math.inf, 2.0, NAN, NAN, -math.inf, 0.0, 3.0, 4.0, None],
        "p": [True, False, None, True, True, False, None, True, False, False, True, True],
        "s": ["Hello world", "", None, "a.b.c", "  pad\t\n", "naïve café", "-42", "x'; --", "aXbXc", "100%", "\\d$1", "ab"],
        "l": [[1, 2, 3], [], None, [None], [5, None, 5], [9], [3, 1, 2, 8], [0], [], [-1, -1], [4, 6], None],
        "r": [{"x": n, "y z": str(n)} if n % 5 else None for n in range(12)],
        "t": [dt.datetime(1969, 11, 30, 23, 59, 58, 123456) + dt.timedelta(days=1234 * n, minutes=77 * n) for n in range(11)] + [None],
        "d": [None] + [dt.date(2023, 12, 31) + dt.timedelta(days=31 * n) for n in range(11)],
    }
)  # fmt: skip


def frame(session, rows=ROWS, name="rows"):
    """In several row groups, so that it can be split."""
    rows.write_parquet(f"{name}.parquet", row_group_size=3)
    return session.read_parquet(f"{name}.parquet")


def plain(value):
    if isinstance(value, pa.MonthDayNano):
        return dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, float | Decimal):
        return "nan" if math.isnan(value) else float(f"{value:.9g}") + 0.0
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def columns(result):
    table = result.to_arrow()
    return {name: plain(table[name].to_pylist()) for name in table.column_names}


def rows(result):
    return list(zip(*columns(result).values(), strict=True))


def _key(row):
    return repr([float(value) if isinstance(value, int) else value for value in row])


def assert_equal(got, want, *, ordered=False):
    got, want = columns(got), columns(want)
    assert list(got) == list(want)
    got, want = (list(zip(*table.values(), strict=True)) for table in (got, want))
    assert (got if ordered else sorted(got, key=_key)) == (want if ordered else sorted(want, key=_key))


def assert_same(session, call, *, ordered=False, rows=ROWS):
    """`call` takes a library and its frame."""
    assert_equal(call(mp, frame(session, rows)), call(pl, rows), ordered=ordered)


def assert_same_columns(session, texts, verb=lambda df, named: df.select("id", **named).sort("id")):
    """Many expressions in one query. Each text is Python, with `m` for the library and `c` for its `col`."""

    def answer(library, df):
        scope = {"m": library, "c": library.col, "dt": dt, "pl": pl}
        return columns(verb(df, {text: eval(text, scope) for text in texts}))

    got, want = answer(mp, frame(session)), answer(pl, ROWS)
    assert list(got) == list(want)
    wrong = [f"{name}\n  got  {got[name]}\n  want {want[name]}" for name in want if got[name] != want[name]]
    assert not wrong, "\n".join(wrong)
