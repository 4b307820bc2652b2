"""The options with which a CSV file is read as whoever saved it meant.

DuckDB's sniffer takes whatever reading fits the first rows, even one that loses data: it makes a file with one short
row into a single column, and drops rows that start with `#`. So it is asked again with other options, and its answers
are compared. Only options that the user has not set are ever added.
"""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence

from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.sources.base import Inspector
from millpond.plan.sources.csv_dialect import Dialect, sniff
from millpond.plan.sources.csv_hints import hints
from millpond.plan.sources.files import check_width, path_list, reader_call
from millpond.sqltext import literal, literal_struct
from millpond.storage.remote import redacted
from millpond.tasks import FileStamp
from millpond.tasks.questions import LongestRow

log = logging.getLogger("millpond")

_DELIMITER = {"delim", "sep", "delimiter", "separator"}
_NAMES = {"names", "column_names", "columns"}
_LENIENT = {"ignore_errors", "store_rejects", "null_padding", "strict_mode"}
_CARRIED = {"encoding", "compression", "max_line_size", "maximum_line_size", "nullstr", "null", *_LENIENT}
_STANDARD = {"quote": literal('"'), "comment": "''"}
_SAMPLED_ROWS = 20_480
_TALLEST_TITLE = 8
_MADE_UP = re.compile(r"column\d+")


def settled_options(files: Sequence[FileStamp], given: Mapping[str, str], inspector: Inspector) -> dict[str, str]:
    """Those to add to the user's. Raises if the file is damaged in a way that DuckDB would pass over."""
    if "auto_detect" in given or "columns" in given:
        return {}
    file = _File(files[0], given, inspector)
    try:
        (dialect,) = sniff(files[:1], given, inspector)
    except OutOfMemoryError:
        check_width(files[0].path, inspector.ask("", LongestRow(files[0].path), files=files[:1])[0][0])
        raise
    except QueryError as error:
        if str(error).startswith("cannot read "):
            raise
        return {}  # an option is wrong, or uses a parameter
    check_width(files[0].path, len(dialect.names))
    dialect = file.below_title(file.with_all_rows(dialect))
    dialect = file.with_standard_marks(dialect, is_alone=len(files) == 1)
    for hint in hints(file.table(dialect), dialect, set(given), inspector, files[0]):
        log.warning("%s: %s", redacted(files[0].path), hint)
    return file.added


def check_rows(files: Sequence[FileStamp], given: Mapping[str, str], inspector: Inspector) -> None:
    """Files that are joined by name are each sniffed alone, so nothing else shows that one was misread."""
    try:
        dialects = sniff(files, given, inspector)
    except QueryError:
        return
    for stamp, dialect in zip(files, dialects, strict=True):
        _File(stamp, given, inspector).with_all_rows(dialect)


class _File:
    def __init__(self, stamp: FileStamp, given: Mapping[str, str], inspector: Inspector) -> None:
        self._stamp, self._given, self._inspector = stamp, given, inspector
        self.added: dict[str, str] = {}

    def sniff(self, **options: str) -> Dialect | None:
        try:
            return sniff([self._stamp], {**self._given, **self.added, **options}, self._inspector)[0]
        except QueryError:
            return None

    def table(self, dialect: Dialect, **options: str) -> str:
        """The rows that the sniffer looks at, as text."""
        columns = literal_struct((f"column{n}", "VARCHAR") for n in range(len(dialect.names)))
        carried = {name: value for name, value in self._given.items() if name in _CARRIED}
        options = carried | dialect.options | {"columns": columns} | options
        return f"(FROM {reader_call('read_csv', path_list([self._stamp]), options)} LIMIT {_SAMPLED_ROWS})"

    def _count(self, dialect: Dialect, **options: str) -> int:
        query = f"SELECT count(*), count(column0) FROM {self.table(dialect, **options)}"
        return int(self._inspector.ask(query, files=[self._stamp])[0][0])

    def with_all_rows(self, dialect: Dialect) -> Dialect:
        """One column, or lines skipped, may be how the sniffer got round a row of the wrong length."""
        is_single = len(dialect.names) == 1 and not set(self._given) & (_DELIMITER | _NAMES)
        is_skipping = dialect.skip and "skip" not in self._given and not _is_sure_header(dialect)
        if not (is_single or is_skipping) or set(self._given) & _LENIENT:
            return dialect
        skips = [{"skip": str(n)} for n in range(1, _TALLEST_TITLE)] if is_single and "skip" not in self._given else []
        if skips and not self._has_delimiters(dialect):
            return dialect
        tried = (self.sniff(ignore_errors="true", **skip) for skip in ({}, *skips))
        usual = next((found for found in tried if found and len(found.names) > 1), None)
        if usual is None or (usual.skip, usual.names) == (dialect.skip, dialect.names):
            return dialect
        try:
            self._count(usual)
        except QueryError as error:
            good, read = self._count(usual, ignore_errors="true"), self._count(dialect)
            if is_single and good < read * 0.9 and not (dialect.has_header and usual.delimiter in dialect.names[0]):
                return dialect
            if not is_single and good <= read and dialect.has_header:
                return dialect
            other = (
                "delim='' to read each line whole" if is_single else f"skip={dialect.skip} if those above are a title"
            )
            raise QueryError(f"{str(error).rstrip('.')}, or {other}") from None
        if usual.delimiter == dialect.delimiter or (found := self.sniff(delim=literal(usual.delimiter))) is None:
            return dialect
        self.added["delim"] = literal(usual.delimiter)  # as where `1,5;2,5` was cut at its commas
        return found

    def _has_delimiters(self, dialect: Dialect) -> bool:
        query = f"SELECT avg(regexp_matches(column0, '[,;|\t]')::INTEGER) FROM {self.table(dialect)}"
        try:
            return bool((self._inspector.ask(query, files=[self._stamp])[0][0] or 0) >= 0.5)
        except QueryError:
            return False

    def below_title(self, dialect: Dialect) -> Dialect:
        """A spreadsheet pads a title with delimiters, so that it passes for a header with one name."""
        if set(self._given) & {"skip", "header", *_NAMES} or not _is_title(dialect):
            return dialect
        tried = (self.sniff(skip=str(dialect.skip + n)) for n in range(1, _TALLEST_TITLE))
        found = next(itertools.dropwhile(lambda below: below is None or _is_title(below), tried), None)
        if found is None or not found.has_header or any(map(_MADE_UP.fullmatch, found.names[1:])):
            return dialect
        if not _is_sure_header(found) and len(found.names) == 2:  # a name is as likely to be missing
            log.warning("%s: if its first line is a title, set skip=%d", self._name, found.skip)
            return dialect
        self.added["skip"] = str(found.skip)
        return found

    def with_standard_marks(self, dialect: Dialect, *, is_alone: bool) -> Dialect:
        """Double quotes and no comments, wherever those fit as well: what the first rows lack may come later."""
        wanted = {name: value for name, value in _STANDARD.items() if name not in self._given}
        if "escape" in self._given:
            wanted.pop("quote", None)
        if not wanted or (is_alone and dialect.quote == dialect.escape == '"' and not dialect.comment):
            return dialect
        for chosen in (wanted, *({name: value} for name, value in wanted.items() if len(wanted) > 1)):
            is_doubled = "quote" in chosen and dialect.escape in ("", dialect.quote)
            options = chosen | ({"escape": chosen["quote"]} if is_doubled else {})
            found = self.sniff(**options)
            if found is None or (found.delimiter, found.names) != (dialect.delimiter, dialect.names):
                continue
            if found.quote != dialect.quote == "'" and found.types != dialect.types:
                continue
            if found.quote != dialect.quote == "'":
                log.warning("%s: single quotes are kept in values; to remove them, set quote=''''", self._name)
            if found.comment != dialect.comment and self._count(found) != self._count(dialect):
                log.warning("%s: rows that start with # are data; if they are comments, set comment='#'", self._name)
            self.added |= options
            return found
        return dialect

    @property
    def _name(self) -> str:
        return redacted(self._stamp.path)


def _is_sure_header(dialect: Dialect) -> bool:
    """Above columns of text alone, the sniffer takes any line for a header."""
    return dialect.has_header and set(dialect.types) != {"VARCHAR"}


def _is_title(dialect: Dialect) -> bool:
    """Most of its cells are empty, and what follows has no types, since the true header is among it."""
    unnamed = sum(bool(_MADE_UP.fullmatch(name)) for name in dialect.names[1:])
    return dialect.has_header and not _is_sure_header(dialect) and unnamed > 0 and unnamed * 2 >= len(dialect.names)
