"""What the planner asks about files that SQL cannot tell it. An executor answers each with a few rows."""

from millpond.records import dataclass
from millpond.tasks.inputs import CsvColumnsInput, FileStamp


@dataclass(frozen=True)
class Question:
    """An output for which no SQL runs."""


class TableRequest(Question):
    """For the library of a Delta or Iceberg table. They are in `storage/tables`, which few queries need to load."""


@dataclass(frozen=True)
class Matches(Question):
    """For each call's patterns, a row of the files that DuckDB reads. It is empty if a pattern matches nothing."""

    calls: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Find(Question):
    """The data that users mean by these files, folders and globs, as one row: a `Found`."""

    paths: tuple[str, ...]
    #: The kind of file to take from a folder; by default, the kind that it holds.
    kind: str | None = None
    recursive: bool = True


@dataclass(frozen=True)
class Found:
    #: A kind of file; or a format of table, whose one pattern is its location.
    kind: str | None
    #: With these, DuckDB reads just the files.
    patterns: tuple[str, ...]
    files: tuple[FileStamp, ...]
    has_folder: bool = False
    #: Whether the patterns name the files one by one, and so would miss a new one.
    is_listed: bool = False
    #: Those left out for having no bytes.
    empty: tuple[str, ...] = ()
    #: How the first file starts, if it is text.
    first_bytes: bytes = b""


@dataclass(frozen=True)
class Tables(Question):
    """A row for each entry of a folder that is a data file or holds one: its name and its path."""

    folder: str


@dataclass(frozen=True)
class ParquetSchemas(Question):
    """A row for each schema among these files: the positions of those that have it, and its names and types."""

    paths: tuple[str, ...]
    #: Those of the reader that bear on types, as SQL.
    options: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class IpcSchemas(Question):
    """A row for each schema among these Arrow files: the position of the first that has it, and its columns' names."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Unchanged(Question):
    """No rows, and an error if a file is no longer as it was."""

    files: tuple[FileStamp, ...]


@dataclass(frozen=True)
class WholeFrames(Question):
    """No rows, and an error if one of these zstd files is cut short."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class IsJsonLines(Question):
    """One row: whether the first line of a file is a whole object."""

    path: str


@dataclass(frozen=True)
class LargeArray(Question):
    """One row, an `ArrayPlace`, if a local JSON file is a single object of which nearly all is one array."""

    path: str


@dataclass(frozen=True)
class ArrayPlace:
    #: Those of the objects around it, from the outermost.
    keys: tuple[str, ...]
    span: range
    element_bytes: float


@dataclass(frozen=True)
class WrapperTypes(Question):
    """One row: the names and types of such a file's columns without the array, and the type of the array's elements.

    No row if the file would be read otherwise once these are given.
    """

    path: str
    array: range
    #: For the reader, as SQL.
    options: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class LongestRow(Question):
    """One row: the most fields that a line near the start of a text file could have."""

    path: str


@dataclass(frozen=True)
class Edges(Question):
    """A row for each text file: its first line and last few that are not blank, and whether its end is untidy."""

    paths: tuple[str, ...]
    encoding: str


@dataclass(frozen=True)
class RegularRows(Question):
    """One row: how many records of a CSV file have `width` fields; None unless all others are blank."""

    path: str
    encoding: str
    #: The delimiter, the quote and the escape.
    marks: tuple[str, str, str]
    skip: int
    width: int


@dataclass(frozen=True)
class WideColumns(Question):
    """One row if these CSV files are plain, and their number of columns is among `widths`.

    It has the delimiter, whether there is a header, the first record's fields, the types, and the formats that were
    found for dates and for timestamps.
    """

    paths: tuple[str, ...]
    widths: range
    #: Empty if it is not known.
    delimiter: str
    skip: int
    most_rows: int | None
    #: For the sniffer, as SQL.
    options: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class FieldLengths(Question):
    """One row: a list of the mean length of each column's fields."""

    files: CsvColumnsInput


@dataclass(frozen=True)
class RecordStarts(Question):
    """A row for each offset of a text file: where the first record after it starts."""

    path: str
    offsets: tuple[int, ...]
    delimiter: str
    quote: str
    escape: str
    #: Where a record is known to start, before all the offsets.
    start: int = 0
    #: How many lines from there that are not blank must stay together, as a title and a header must.
    heading: int = 0
