"""Cutting CSV and JSON-lines files between records."""

import mmap
import re
from collections.abc import Iterator

from millpond.sizes import MiB
from millpond.tasks import TextInput, ToRecordStarts


def record_starts(request: ToRecordStarts) -> Iterator[int]:
    """For each offset, in rising order, the first record that starts after it; the file's size if there is none.

    Only reading from the start tells whether a line break is inside quotes. As in DuckDB, a quote opens a value only
    at the start of a field, so a stray one in `5" disk` does not.
    """
    with open(request.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        skip = _skipper(request)
        position = 0  # always outside quotes
        for offset in request.offsets:
            while position < len(data):
                line_end = data.find(b"\n", max(offset, position)) + 1 or len(data)
                position = skip.outside_quotes(data, position, line_end) if skip else line_end
                if position == line_end:
                    break
            yield position


class _Skipper:
    def __init__(self, delimiter: bytes, quote: bytes, escape: bytes) -> None:
        self._quote = quote
        d, q, e = map(re.escape, (delimiter, quote, escape))
        # A field starts after a delimiter, a line break or a byte-order mark; DuckDB allows one space before a quote.
        after = (d, rb"[\r\n]", rb"\A", rb"\A\xef\xbb\xbf")
        opens = b"(?:" + b"|".join(b"(?<=%s%s)" % (text, space) for text in after for space in (b"", b" ")) + b")"
        inside = rb"(?:[^%s]++|%s%s)*+" % (q, q, q) if escape in (b"", quote) else rb"(?:[^%s%s]++|%s.)*+" % (q, e, e)
        self._value = re.compile(q + inside + q, re.DOTALL)
        self._run = re.compile(rb"(?:[^%s]++|%s%s|(?!%s)%s)*+" % (q, opens, self._value.pattern, opens, q), re.DOTALL)

    def outside_quotes(self, data: mmap.mmap, start: int, stop: int) -> int:
        """`stop`, which follows a line break, if that is outside quotes; else the end of the value that spans it."""
        start = data.find(self._quote, start, stop)
        run = self._run.match(data, start, stop) if start >= 0 else None
        if run is None or run.end() == stop:
            return stop
        value = self._value.match(data, run.end())
        return value.end() if value else len(data)


def _skipper(request: ToRecordStarts) -> _Skipper | None:
    return (
        _Skipper(*(t.encode() for t in (request.delimiter, request.quote, request.escape))) if request.quote else None
    )


def copy_range(source: TextInput, target: str) -> None:
    """DuckDB reads no byte ranges, so each piece reads a copy of its own."""
    with open(source.path, "rb") as file, open(target, "wb") as copy:
        file.seek(source.start)
        for start in range(source.start, source.stop, MiB):
            copy.write(file.read(min(MiB, source.stop - start)))
