"""Cutting CSV files between their columns. Fields keep their bytes, so DuckDB alone says what they mean."""

import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import BinaryIO

from millpond.errors import QueryError
from millpond.records import dataclass
from millpond.sizes import MiB, equal_shares
from millpond.storage.formats.csv_lines import unpacked
from millpond.storage.stores.fetching import open_input
from millpond.storage.stores.remote import redacted
from millpond.tasks import Cause, CsvColumnsInput, Failure, TaskError
from millpond.tasks.questions import WideColumns

_BAND_COLUMNS = 400
_MEASURED_RECORDS = 32
_LONGEST_RECORD = 8 * MiB
_INSIDE = rb'"(?:[^"]++|"")*+'
_NO_DISK = Failure(Cause.DISK, "the columns that were cut from a wide CSV file passed the disk budget")


class Irregular(Exception):
    """The files are not plain: records with equally many fields, which only `"` quotes."""


@dataclass
class CsvBands:
    delimiter: str
    #: The fields of the first record, without quotes.
    first: list[str]
    paths: list[str] = field(default_factory=list)
    records: int = 0
    #: Whether all files start with the same record. If so, the bands have it once.
    starts_alike: bool = True


class _Records:
    def __init__(self, delimiter: str, skip: int) -> None:
        self.delimiter, self._skip = delimiter.encode(), skip
        self._mark = re.escape(self.delimiter)
        self._field = b'(?:%b"|(?!")[^%b]*+)' % (_INSIDE, self._mark)
        self._open = re.compile(b"(?:%b%b)*+%b" % (self._field, self._mark, _INSIDE))

    def of(self, path: str) -> Iterator[bytes]:
        with _opened(path, self._skip) as file:
            while record := file.readline(_LONGEST_RECORD):
                while b'"' in record and self._open.fullmatch(record) and len(record) < _LONGEST_RECORD:
                    if not (line := file.readline(_LONGEST_RECORD)):
                        break
                    record += line
                if record := record.rstrip(b"\r\n"):
                    yield record

    def fields(self, record: bytes) -> list[str]:
        found = re.findall(b"(%b)%b" % (self._field, self._mark), record + self.delimiter)
        texts = (each.decode(errors="replace") for each in found)
        return [text[1:-1].replace('""', '"') if text.startswith('"') else text for text in texts]

    def pattern(self, runs: Sequence[range], width: int | None) -> re.Pattern[bytes]:
        """It has a group for each run of columns. Without a `width` it is for no quotes, and ends with the last."""
        one = self._field if width else b"[^%b]*+" % self._mark
        parts, at = [], 0
        for run in runs:
            gap, inside = (b"(?:%b%b){%d}+" % (one, self._mark, n) for n in (run.start - at, len(run) - 1))
            parts.append(b"%b(%b%b)" % (gap, inside, one))
            at = run.stop
        if not width:
            return re.compile(self._mark.join(parts))
        return re.compile(self._mark.join(parts) + rb"(?:%b%b){%d}+\Z" % (self._mark, one, width - at))


def copy_columns(source: CsvColumnsInput, target: str, disk: int) -> None:
    records = _Records(source.delimiter, source.skip)
    quoted, bare = records.pattern(source.runs, source.width), records.pattern(source.runs, None)
    with open(target, "wb") as copy:
        for number, path in enumerate(source.paths):
            rows = itertools.islice(records.of(path), source.has_header, None)
            for place, record in enumerate(rows, 1):
                is_bare = b'"' not in record and record.count(records.delimiter) == source.width - 1
                if (found := (bare if is_bare else quoted).match(record)) is None:
                    raise QueryError(
                        f"cannot read {redacted(path)}: row {place:,} is not {source.width:,} fields, each whole or in "
                        "quotes; to pass over such rows, set ignore_errors=true"
                    )
                disk -= copy.write(records.delimiter.join([b"%d" % number, *found.groups()]) + b"\n")
                if disk < 0:
                    raise TaskError(_NO_DISK)


def field_lengths(source: CsvColumnsInput) -> list[float]:
    """The mean for each column, near the start."""
    records = _Records(source.delimiter, source.skip)
    rows = itertools.islice(records.of(source.paths[0]), source.has_header, _MEASURED_RECORDS)
    lengths = [list(map(len, fields)) for fields in map(records.fields, rows) if len(fields) == source.width]
    return [sum(each) / len(each) for each in zip(*lengths, strict=True)] or [0] * source.width


def cut(question: WideColumns, folder: str, disk: int) -> CsvBands:
    """Into a file for each band of columns, unless their number is not among those asked for."""
    with _opened(question.paths[0], question.skip) as file:
        bare = re.sub(_INSIDE + b'"', b"", file.readline(_LONGEST_RECORD))
    if b"\r" in bare.rstrip():  # that ends its lines
        raise Irregular
    delimiter = question.delimiter or max(",|;\t", key=lambda mark: bare.count(mark.encode()))
    records = _Records(delimiter, question.skip)
    first = next(records.of(question.paths[0]), b"")
    bands = CsvBands(delimiter, records.fields(first))
    if (width := len(bands.first)) not in question.widths:
        return bands
    runs = equal_shares(width, -(-width // _BAND_COLUMNS))
    pattern, bands.paths = records.pattern(runs, width), [os.path.join(folder, f"{n}.csv") for n in range(len(runs))]
    with contextlib.ExitStack() as files:
        targets = [files.enter_context(open(path, "wb")) for path in bands.paths]
        for record in _sampled(question, records, first, bands):
            if (found := pattern.match(record)) is None or (bands.records < 2 and record.startswith((b"'", b"#"))):
                raise Irregular
            if (disk := disk - len(record)) < 0:
                raise TaskError(_NO_DISK)
            for target, part in zip(targets, found.groups(), strict=True):
                target.write(part + b"\n")
            bands.records += 1
    return bands


def _sampled(question: WideColumns, records: _Records, first: bytes, bands: CsvBands) -> Iterator[bytes]:
    for number, path in enumerate(question.paths):
        for place, record in enumerate(records.of(path)):
            if number and not place:
                if record == first:
                    continue
                bands.starts_alike = False
            if question.most_rows is not None and bands.records > question.most_rows:
                break
            yield record


@contextlib.contextmanager
def _opened(path: str, skip: int) -> Iterator[BinaryIO]:
    with open_input(path) as raw:
        file = io.BufferedReader(unpacked(raw), MiB)  # type: ignore[type-var]
        if file.peek(3).startswith(b"\xef\xbb\xbf"):
            file.read(3)
        for _ in range(skip):
            file.readline(_LONGEST_RECORD)
        yield file
