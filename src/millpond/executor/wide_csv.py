"""Sniffing CSV files that have too many columns for DuckDB's sniffer, which is shown one band of them at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import _duckdb

from millpond.sqltext import identifier, literal
from millpond.storage.formats.csv_bands import Irregular, cut
from millpond.tasks import Grant, Row
from millpond.tasks.questions import WideColumns

# As many as DuckDB takes its types from.
_SAMPLED_ROWS = 20_480


class _Band(NamedTuple):
    has_header: bool
    types: list[str]
    date_format: str | None
    timestamp_format: str | None


def wide_columns(connection: _duckdb.DuckDBPyConnection, question: WideColumns, grant: Grant) -> list[Row]:
    try:
        bands = cut(question, grant.folder, grant.disk)
    except Irregular:
        return []
    if not bands.paths:
        return []
    marks = {"delim": bands.delimiter, "quote": '"', "escape": '"', "comment": "", "new_line": "\\n"}
    given = {name: literal(text) for name, text in marks.items()} | {"skip": "0", "sample_size": "-1"}
    given |= dict(question.options)

    def sniffed(path: str, more: Mapping[str, str]) -> _Band:
        named = "".join(f", {identifier(name)} := {value}" for name, value in {**given, **more}.items())
        items = "HasHeader, system.main.list_transform(Columns, lambda c: c.type), DateFormat, TimestampFormat"
        query = f"SELECT {items} FROM system.main.sniff_csv({literal(path)}{named})"
        return _Band(*connection.execute(query).fetchall()[0])

    found = [sniffed(path, {}) for path in bands.paths]
    # The sniffer takes any line above columns of text alone for a header, so such a band tells nothing.
    has_header = any(band.has_header for band in [band for band in found if set(band.types) != {"VARCHAR"}] or found)
    if has_header and not bands.starts_alike:
        return []
    types: list[str] = []
    for number, path in enumerate(bands.paths):
        if found[number].has_header != has_header:
            found[number] = sniffed(path, {"header": str(has_header)})
        early = found[number]
        if bands.records > _SAMPLED_ROWS:  # a column that starts out empty is text to DuckDB
            early = sniffed(path, {"header": str(has_header), "sample_size": str(_SAMPLED_ROWS)})
        types += (
            first if first == "VARCHAR" else own for first, own in zip(early.types, found[number].types, strict=True)
        )
    dates = sorted({band.date_format for band in found if band.date_format and "DATE" in band.types})
    times = sorted({band.timestamp_format for band in found if band.timestamp_format and "TIMESTAMP" in band.types})
    return [(bands.delimiter, has_header, bands.first, types, dates, times)]
