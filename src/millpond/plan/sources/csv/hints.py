"""Advice on CSV values that may not be what they seem. They are read as they are, since a query may allow for them."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.sources.csv.dialect import TYPE_OPTIONS, Dialect
from millpond.plan.sources.csv.file import CsvFile
from millpond.plan.sources.csv.late_values import MISSING
from millpond.plan.sources.text.notations import GROUPED, number_option, time_option
from millpond.records import dataclass
from millpond.sqltext import identifier, literal, literal_list
from millpond.tasks import FileStamp

# No option reads numbers with a sign, or with a space of more than one byte between their groups.
_DECORATED = re.compile(r"-?[$€£¥]?\s?-?\d[\d.,\u00a0\u202f]*\s?[%$€£¥]?")
_DECORATION = re.compile(r"[%$€£¥\u00a0\u202f]")
_NUMERIC = r"\s*[-+]?\.?\d[-+\d.,:/ TeE]*"
_TOTAL = re.compile(r"(?i)((grand |sub-? ?)?total(s|e|es)?|sum|summe|gesamt|totaal)\b\W*(.*)")
_MOST_COLUMNS = 200
_FEW_COLUMNS, _FEW_ROWS = 8, 256
_CAST = "use try_cast(), or set nullstr if that is no value"
_TYPING = {"all_varchar", "auto_type_candidates", "columns", *TYPE_OPTIONS}
# The columns are stacked and grouped, since DuckDB takes seconds over hundreds of aggregates.
_FIGURES = """
SELECT count(n), count(filled), any_value(is_words) FILTER (n = 1),
    any_value(v[:40]) FILTER (n = 1), min(v[:40], 8) || max(v[:40], 8), count(v) FILTER (is_number),
    count(v) FILTER (NOT is_number AND NOT is_mark), min(v[:40]) FILTER (NOT is_number AND NOT is_mark),
    list(DISTINCT v[:40]) FILTER (is_mark), count(v) FILTER (v LIKE ' %' OR v LIKE '% ') / count(v)
FROM range({count}) places(place) LEFT JOIN (
    SELECT *, regexp_full_match(v, {number}) AS is_number, regexp_full_match(v, {mark}) AS is_mark
    FROM (
        SELECT n, coalesce(*COLUMNS('column')) AS filled, unnest(range({count})) AS place, unnest([{values}]) AS v,
            if(n = 1, list_filter([*COLUMNS('column')], lambda x: regexp_full_match(x, {number})) = [], NULL)
                AS is_words
        FROM (SELECT row_number() OVER () AS n, * FROM {sample})
    )
) USING (place) GROUP BY place ORDER BY place
"""


@dataclass(frozen=True)
class _Text:
    """What the first rows hold in a column of text."""

    name: str
    #: Whether the file's first row has no number in any column.
    is_first_row_text: bool
    first: str | None
    extremes: Sequence[str] | None
    #: How many values look like numbers or times, and how many are words; and one of those.
    numbers: int
    words: int
    word: str | None
    #: The marks for a missing value, such as `NA`.
    missing: Sequence[str] | None
    #: The share of values with a space at either end.
    padded: float


def hints(file: CsvFile, dialect: Dialect) -> Iterator[str]:
    _, blank, texts = _survey(file, dialect)
    if blank and len(dialect.names) > 2:
        yield "rows with nothing but delimiters are read as NULLs; to drop them, add WHERE ... IS NOT NULL"
    if padded := next((text for text in texts if text.padded >= 0.5), None):
        option = f", or set delim={literal(dialect.delimiter + ' ')} if a space follows each" * (len(dialect.names) > 1)
        yield f"column {padded.name!r} keeps the spaces around its values; to remove them, use trim(){option}"
    yield from _points(file, dialect)
    advice: dict[str, str] = {}
    for text in () if set(file.given) & _TYPING else texts:
        if cause := _cause(text, texts, dialect):
            advice.setdefault(cause[1], f"column {text.name!r} is read as text, {cause[0]}")
    yield from (f"{column}; to convert it, {remedy}" for remedy, column in advice.items())


def why_text(file: CsvFile, dialect: Dialect, query: str) -> Iterator[str]:
    """For a query that failed on a column of text, why those that it names were not given another type."""
    rows, _, texts = _survey(file, dialect) if "columns" not in file.given else (0, 0, [])
    named = [text for text in texts if re.search(rf"(?i)(?<!\w){re.escape(text.name)}(?!\w)", query)]
    causes = {text.name: _cause(text, texts, dialect) for text in named}
    for text in named:
        if not text.extremes:
            cause = "since it is empty" if rows else "since the file has a header and no rows"
            causes[text.name] = cause, f"set types={{{literal(text.name)}: 'DOUBLE'}}, or the type that it should have"
    if not any(causes.values()):
        causes = {text.name: (f"since it holds {text.word or text.first!r}", _CAST) for text in named}
    yield from (f"column {name!r} is read as text, {c[0]}; to convert it, {c[1]}" for name, c in causes.items() if c)


def total_hint(file: CsvFile, dialect: Dialect, stamp: FileStamp, lines: Sequence[str]) -> str:
    """Empty unless these last lines of one of the files end in a row of totals, apart from notes and empty rows."""
    for line in reversed(lines):
        cells = [cell.strip(' "') for cell in line.split(dialect.delimiter.rstrip(" ") or " ")]
        if any(re.search(r"\d", cell) for cell in cells[1:]) or (any(cells[1:]) and re.search(r"\d", cells[0])):
            return _total_hint(file, dialect, stamp, line, cells)
    return ""


def _total_hint(file: CsvFile, dialect: Dialect, stamp: FileStamp, line: str, cells: Sequence[str]) -> str:
    if not (filled := [(name, cell) for name, cell in zip(dialect.names, cells, strict=False) if cell]):
        return ""
    (name, label), has_gap = filled[0], "" in cells
    if (found := _TOTAL.fullmatch(label)) and (has_gap or not found[4]):
        test = f"{identifier(name)} IS DISTINCT FROM {literal(label)}"
    elif has_gap and stamp == file.stamp and len(cells) == len(dialect.names) and _is_sum(file, dialect, cells):
        test = f"{identifier(dialect.names[cells.index('')])} IS NOT NULL"
    else:
        return ""
    return f"its last row, {line[:60]!r}, looks like a total, and is read as data; to drop it, add WHERE {test}"


def _points(file: CsvFile, dialect: Dialect) -> Iterator[str]:
    """Where semicolons are used, the point in `1.250` often groups thousands."""
    numbers = [n for n, name in enumerate(dialect.types[:_MOST_COLUMNS]) if name == "DOUBLE"]
    if (
        not numbers
        or dialect.delimiter.strip() != ";"
        or set(file.given) & {"thousands", "decimal_separator", *_TYPING}
    ):
        return
    tests = (f"bool_and(regexp_full_match(column{n}, {literal(GROUPED['.', ','].pattern)}))" for n in numbers)
    with contextlib.suppress(QueryError, OutOfMemoryError):
        (found,) = file.ask(f"SELECT {', '.join(tests)} FROM {file.table(dialect)}")
        for n in itertools.islice(itertools.compress(numbers, found), 1):
            options = "thousands='.', decimal_separator=','"
            yield f"column {dialect.names[n]!r} is read with decimal points; if they group thousands, set {options}"


def _is_sum(file: CsvFile, dialect: Dialect, cells: Sequence[str]) -> bool:
    """Whether one of the last row's cells is the sum of those above it."""
    numbers = {n: float(cell) for n, cell in enumerate(cells[:_MOST_COLUMNS]) if re.fullmatch(r"-?\d+(\.\d+)?", cell)}
    values = (f"nullif(try_cast(column{n} AS DOUBLE), 0)" for n in numbers)
    # A value that only equals one above it, as among flags, is no sum.
    sums = "".join(f", if(count({value}) > 3, sum({value}), 0)" for value in values)
    try:
        ((_, *totals),) = file.ask(f"SELECT count(*){sums} FROM {file.table(dialect)}")
    except (QueryError, OutOfMemoryError):
        return False
    pairs = zip(numbers.values(), totals, strict=True)
    return any(last and math.isclose(2 * last, total) for last, total in pairs)


def _survey(file: CsvFile, dialect: Dialect) -> tuple[int, int, list[_Text]]:
    """Of the first rows: how many there are, how many of them are empty, and what the columns of text hold."""
    names = [name for name, kind in zip(dialect.names, dialect.types, strict=True) if kind == "VARCHAR"][:_MOST_COLUMNS]
    if len(names) <= _FEW_COLUMNS:
        return _figures(file, dialect, names, file.table(dialect))
    # Looking at every value of a wide file takes seconds, and a few rows show which columns are plain words.
    _, _, first = _figures(file, dialect, names, f"(FROM {file.table(dialect)} LIMIT {_FEW_ROWS})")
    doubtful = [text.name for text in first if text.numbers or not text.words or _cause(text, first, dialect)]
    rows, blank, texts = _figures(file, dialect, doubtful, file.table(dialect))
    return rows, blank, list({text.name: text for text in (*first, *texts)}.values())


def _figures(file: CsvFile, dialect: Dialect, names: Sequence[str], sample: str) -> tuple[int, int, list[_Text]]:
    # The last value stands for the rows themselves, which are counted even if no column is text.
    values = ", ".join([*(f"column{dialect.names.index(name)}" for name in names), "NULL::VARCHAR"])
    patterns = {"number": literal(_NUMERIC), "mark": literal(MISSING)}
    try:
        *columns, (rows, filled, is_words, *_) = file.ask(
            _FIGURES.format(count=len(names) + 1, values=values, sample=sample, **patterns)
        )
    except (QueryError, OutOfMemoryError):
        return 0, 0, []
    return rows, rows - filled, [_Text(name, is_words, *found[3:]) for name, found in zip(names, columns, strict=True)]


def _cause(text: _Text, texts: Sequence[_Text], dialect: Dialect) -> tuple[str, str] | None:
    """Why a column that looks like numbers or times is text, and what settles it."""
    if text.extremes and (option := number_option(text.extremes, dialect.delimiter) or time_option(text.extremes)):
        return f"such as {text.extremes[-1]!r}", f"set {option}"
    decorated = list(filter(_DECORATION.search, text.extremes or ()))
    if decorated and all(map(_DECORATED.fullmatch, text.extremes or ())):
        return f"such as {decorated[-1]!r}", "remove the signs or spaces with replace(), and cast it"
    if text.numbers and text.missing and not text.words:
        marks = {mark for other in texts if other.numbers and not other.words for mark in other.missing or ()}
        return f"since it holds {min(text.missing)!r}", f"set nullstr={literal_list(['', *sorted(marks)])}"
    if text.numbers and text.word == text.name and dialect.has_header:
        return "since the header comes again", "drop those rows with WHERE, and cast it"
    if (
        text.numbers > 1
        and text.words == 1
        and text.is_first_row_text
        and text.word == text.first
        and dialect.has_header
    ):
        if any(re.fullmatch(r"column0*[1-9]\d*", name) for name in dialect.names):
            return f"since its first row holds {text.first!r}, as a second header would", f"set skip={dialect.skip + 1}"
        options = f"skip={dialect.skip + 2}, header=false, names={literal_list(dialect.names)[:200]}"
        return f"since its first row holds {text.first!r}, as a row of units would", f"set {options}"
    if 0 < text.words * 5 <= text.numbers and not _TOTAL.fullmatch(text.word or ""):
        return f"since it holds {text.word!r} among numbers", _CAST
    return None
