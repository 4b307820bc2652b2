"""What DuckDB's sniffer says of a CSV file."""

from collections.abc import Mapping, Sequence
from typing import Any

from millpond.plan.sources.base import Inspector
from millpond.plan.sources.files import path_list, reader_call
from millpond.plan.sources.text.format import SET_OPTIONS
from millpond.records import dataclass
from millpond.sqltext import literal
from millpond.tasks import FileStamp

TYPE_OPTIONS = ("types", "dtypes", "column_types")
_NOT_SNIFFED = ("files_to_sniff", "allow_empty", "store_rejects", "rejects_table", "rejects_scan", "rejects_limit")
_FOUND = (
    "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, DateFormat, TimestampFormat, "
    "list_transform(Columns, lambda c: c.name), list_transform(Columns, lambda c: c.type)"
)
_SNIFFED_AT_ONCE = 32


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    newline: str
    comment: str
    skip: int
    has_header: bool
    date_format: str | None
    timestamp_format: str | None
    names: Sequence[str]
    types: Sequence[str]

    @property
    def formats(self) -> dict[str, str]:
        """The options for times that are not written as ISO has it."""
        found = {"dateformat": self.date_format, "timestampformat": self.timestamp_format}
        return {name: text for name, text in found.items() if text and text != "%Y-%m-%d"}

    @property
    def options(self) -> dict[str, str]:
        """Those that read the file's rows without sniffing, given its columns."""
        texts = {"delim": self.delimiter, "quote": self.quote, "escape": self.escape, "comment": self.comment}
        # DuckDB would go by the first line break that it meets, even inside quotes.
        texts |= {"new_line": self.newline} if self.newline else {}
        fixed = {"skip": str(self.skip), "header": str(self.has_header), "auto_detect": "false"}
        return {name: literal(text) for name, text in texts.items()} | fixed | {"hive_partitioning": "false"}


def sniff(files: Sequence[FileStamp], options: Mapping[str, str], inspector: Inspector) -> list[Dialect]:
    """`options` are those of a reader of the whole set."""
    # Where files are joined by name, types may be given for the columns of other files.
    unwanted = {*SET_OPTIONS, *_NOT_SNIFFED, *(TYPE_OPTIONS if "union_by_name" in options else ())}
    options = {name: value for name, value in options.items() if name not in unwanted}
    options["force_match"] = "false"  # or it refuses `columns` that differ from those that it finds
    dialects = []
    for start in range(0, len(files), _SNIFFED_AT_ONCE):
        batch = files[start : start + _SNIFFED_AT_ONCE]
        calls = (reader_call("sniff_csv", f"{path_list([file])}[1]", options) for file in batch)
        query = " UNION ALL ".join(f"SELECT {n}, {_FOUND} FROM {call}" for n, call in enumerate(calls))
        for _, *row in sorted(inspector.ask(query, files=batch)):
            values: list[Any] = ["" if value == "(empty)" else value for value in row]
            dialects.append(Dialect(*values))
    return dialects
