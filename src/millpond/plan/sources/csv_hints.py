"""Advice on CSV columns that DuckDB leaves as text. They stay so, since a query may convert them itself."""

import re
from collections.abc import Iterator, Sequence, Set
from datetime import datetime

from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.sources.base import Inspector
from millpond.plan.sources.csv_dialect import TYPE_OPTIONS, Dialect
from millpond.sqltext import literal
from millpond.tasks import FileStamp

_NAMED_MONTHS = ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d/%b/%Y")
_NUMBERED = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m-%d-%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_LIKE_A_DATE = re.compile(r"(\d{1,2}|[A-Za-z]{3,9})[-/. ]\w{1,9}[-/., ]+\d{2,4}\b")
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})*(\.\d+)?")
_MOST_COLUMNS = 200


def hints(table: str, dialect: Dialect, given: Set[str], inspector: Inspector, file: FileStamp) -> Iterator[str]:
    """`table` is the file's first rows, as text."""
    is_typed = not given & {"all_varchar", "auto_type_candidates", *TYPE_OPTIONS}
    texts = [n for n, name in enumerate(dialect.types) if name == "VARCHAR" and is_typed][:_MOST_COLUMNS]
    samples = "".join(f", min(column{n}[:40], 8) || max(column{n}[:40], 8)" for n in texts)
    query = f"SELECT count(*) - count(coalesce(*COLUMNS(*))){samples} FROM {table}"
    try:
        ((blank, *columns),) = inspector.ask(query, files=[file])
    except (QueryError, OutOfMemoryError):
        return
    if blank and len(dialect.names) > 2:
        yield "rows with nothing but delimiters are read as NULLs; to drop them, add WHERE ... IS NOT NULL"
    advice: dict[str, str] = {}
    for n, values in zip(texts, columns, strict=True):
        if values and (option := _option(values, dialect.delimiter)):
            advice.setdefault(option, f"column {dialect.names[n]!r} is read as text, such as {values[-1]!r}")
    yield from (f"{column}; to convert it, set {option}" for option, column in advice.items())


def _option(values: Sequence[str], delimiter: str) -> str | None:
    if any("," in value for value in values):
        is_decimal, is_grouped = (all(map(form.fullmatch, values)) for form in (_DECIMAL_COMMA, _THOUSANDS))
        if is_decimal and (delimiter != "," or not is_grouped):
            return "decimal_separator=','"
        if is_grouped:
            return "thousands=','"
    if not all(map(_LIKE_A_DATE.match, values)):
        return None
    for clock in _CLOCKS:
        if found := [date + clock for date in (*_NAMED_MONTHS, *_NUMBERED) if _fits(values, date + clock)]:
            return f"{'timestampformat' if clock else 'dateformat'}={' or '.join(map(literal, found))}"
    return None


def _fits(values: Sequence[str], form: str) -> bool:
    try:
        return all(datetime.strptime(value, form) for value in values)
    except ValueError:
        return False
