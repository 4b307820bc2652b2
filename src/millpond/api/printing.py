"""Streaming a result to standard output. Executors format the values; this process holds a few rows at a time."""

import contextlib
import io
import itertools
import json
import shutil
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from millpond.api.observing.progress import Progress
from millpond.engine.output.formulas import escaped_items
from millpond.engine.output.sinks import FileSink
from millpond.engine.output.writing import results_folder
from millpond.engine.query import Query
from millpond.terminal import printable

# A table's column widths come from its first rows.
_MEASURED_ROWS = 500
_MEASURED_BYTES = 1 << 20
_WIDEST_PADDING = 60
# The table is for reading. Longer values are cut, which also keeps a huge one out of this process's memory.
_LONGEST_CELL = 10_000
_NUMBERS = ("INT", "INTEGER", "FLOAT", "DOUBLE")


def print_result(query: Query, style: str, progress: Progress, *, escape_formulas: bool = False) -> None:
    with results_folder(query) as folder:
        if style == "table":
            text = "COLUMNS(*)::VARCHAR"
            cells = f"if(length({text}) > {_LONGEST_CELL}, left({text}, {_LONGEST_CELL}) || '…', {text})"
            sink = FileSink(folder, "rows", ["FORMAT json"], items=cells)
        else:
            items = escaped_items(query.schema(), set()) if escape_formulas else None
            sink = FileSink(folder, "rows", [f"FORMAT {style}"], items=items)
        with contextlib.closing(query.stream(sink)) as results:

            def files() -> Iterator[Path]:
                for result in results:
                    progress.clear()
                    yield Path(str(result.folder), "rows")
                    shutil.rmtree(str(result.folder))

            _print_table(files(), query) if style == "table" else _print_files(files(), has_header=style == "csv")


def _print_files(files: Iterator[Path], *, has_header: bool) -> None:
    sys.stdout.flush()
    for number, path in enumerate(files):
        with path.open("rb") as file:
            if has_header and number:
                header = file.readline()
                while header.count(b'"') % 2:  # a name with a line break in it
                    header += file.readline()
            if sys.stdout.isatty():
                text = io.TextIOWrapper(file, encoding="utf-8", newline="")
                while part := text.read(1 << 16):
                    sys.stdout.write(printable(part, keep="\n"))
            else:
                shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.flush()


def _print_table(files: Iterator[Path], query: Query) -> None:
    rows, first, size = _rows(files), [], 0
    for row in itertools.islice(rows, _MEASURED_ROWS):
        first.append(row)
        if (size := size + sum(map(len, row))) > _MEASURED_BYTES:
            break
    schema = query.schema()
    names = [printable(name) for name, _ in schema]
    widths = [min(_WIDEST_PADDING, max(map(_width, column))) for column in zip(names, *first, strict=True)]
    is_number = [t.endswith(_NUMBERS) or (t.startswith("DECIMAL") and t.endswith(")")) for _, t in schema]

    def line(cells: list[str]) -> str:
        gaps = (" " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = (gap + c if right else c + gap for c, gap, right in zip(cells, gaps, is_number, strict=True))
        return "  ".join(padded).rstrip() + "\n"

    sys.stdout.writelines(map(line, itertools.chain([names, ["-" * width for width in widths]], first, rows)))
    sys.stdout.flush()


def _rows(files: Iterator[Path]) -> Iterator[list[str]]:
    for path in files:
        with path.open("rb") as file:
            for text in file:
                cells = json.loads(text, object_pairs_hook=list)
                yield ["NULL" if cell is None else printable(cell) for _, cell in cells]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
