"""Writing a query's result to files, which appear under their name only when all are there."""

import contextlib
import functools
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from millpond.engine.output.appending import Addition
from millpond.engine.output.capped import capped
from millpond.engine.output.destinations import existing_files
from millpond.engine.output.formulas import escaped_items
from millpond.engine.output.published import PublishingSink
from millpond.engine.output.sinks import ArrowSink, FileSink, copy_options, json_lines
from millpond.engine.query import Query
from millpond.errors import ConfigError, QueryError
from millpond.plan.duck.kinds import Copy
from millpond.storage.paths import table_formats
from millpond.storage.paths.names import without_file_scheme
from millpond.storage.publishing.publish import Mode, replaced, resolved
from millpond.storage.stores import remote
from millpond.terminal import printable

_FORMATS = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
}
_SUFFIXES = {"parquet": ".parquet", "csv": ".csv", "tsv": ".tsv", "json": ".jsonl"}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


def format_of(path: str) -> str | None:
    """The format that a file's name asks for; None for a folder."""
    name = "" if path.endswith("/") else Path(path).name.lower()
    suffixes = [suffix for suffix in Path(name).suffixes[-2:] if suffix not in _COMPRESSIONS]
    return _FORMATS.get(suffixes[-1]) if suffixes else None


def output_mode(**flags: bool) -> Mode:
    chosen = [name for name, is_set in flags.items() if is_set]
    if len(chosen) > 1:
        raise ConfigError(f"{' and '.join(chosen)} exclude each other")
    return Mode(chosen[0]) if chosen else Mode.CREATE


def write(
    query: Query,
    path: str,
    file_format: str,
    mode: Mode,
    *,
    partition_by: Sequence[str] = (),
    compression: str | None = None,
    file_size: int | None = None,
    max_rows_per_file: int | None = None,
    escape_formulas: bool = False,
) -> int:
    """Write one file if `path` has a format's extension, else a folder of parts. Returns the number of rows."""
    named = format_of(path)
    if named and named != file_format and {named, file_format} != {"csv", "tsv"}:
        raise ConfigError(f"{path} is named like a {named} file, but {file_format} was asked for")
    if named and (partition_by or file_size or max_rows_per_file or mode not in (Mode.CREATE, Mode.OVERWRITE)):
        raise ConfigError(f"partitions, appending and a limit on each file need a folder, but {path} names one file")
    if mode is Mode.OVERWRITE_PARTITIONS and not partition_by:
        raise ConfigError("overwriting partitions needs the columns to partition by")
    if escape_formulas and file_format not in ("csv", "tsv"):
        raise ConfigError(f"formulas are escaped only in CSV, not in {file_format}")
    compression = _compression(path, named, file_format, compression)
    options = copy_options(named or file_format, compression, partition_by, file_size)
    items = escaped_items(query.schema(), set(map(str.lower, partition_by))) if escape_formulas else None
    items = json_lines(partition_by) if file_format == "json" and file_size else items
    writer: ArrowSink | FileSink
    if named == "arrow":
        writer = ArrowSink("", is_single=True, is_file=not path.lower().endswith(".arrows"))
    else:
        is_single = bool(named) and not (named == "parquet" and _can_concatenate(query, path))
        writer = FileSink("", "rows", options, is_single, partition_by, items, file_size=file_size)
        writer = capped(writer, max_rows_per_file)

    def expect(addition: Addition) -> None:
        addition.expect("csv" if file_format == "tsv" else file_format, partition_by, query.schema)

    if named:
        sink = PublishingSink(query, path, mode, writer, "file", expect)
    else:
        packed = {text: suffix for suffix, text in _COMPRESSIONS.items() if file_format != "parquet"}
        suffix = _SUFFIXES[file_format] + packed.get(compression or "", "")
        sink = PublishingSink(query, path, mode, writer, "parts", expect, suffix)
    return sum(result.row_count for result in query.collect(sink))


def _can_concatenate(query: Query, path: str) -> bool:
    """Whether the parts that tasks write are the client's to change. A job keeps them for its next run."""
    return not (remote.is_url(without_file_scheme(path)) or query.engine.runtime.journal)


def _compression(path: str, named: str | None, file_format: str, asked: str | None) -> str | None:
    """A file's name may say it too. Other programs go by the name, so the two must agree."""
    asked = asked and ("uncompressed" if str(asked).lower() == "none" else str(asked).lower())
    by_name = _COMPRESSIONS.get(Path(path).suffix.lower()) if named else None
    if file_format == "arrow" and (by_name or asked not in (None, "uncompressed")):
        raise ConfigError(f"{path} cannot be compressed: Arrow is written as it is")
    if by_name and asked not in (None, "auto", by_name) and file_format != "parquet":
        raise ConfigError(f"{path} is named like a {by_name} file, but {asked} was asked for")
    return by_name if by_name and file_format != "parquet" else asked


def copy(query: Query, statement: Copy) -> int:
    """`COPY ... TO`, with DuckDB's own file names and its rules for existing output."""
    is_folder, name = statement.writes_folder, Path(statement.path).name
    if statement.path == "/dev/stdout":
        with results_folder(query) as scratch:
            (result,) = query.collect(FileSink(scratch, name, statement.options, is_single=True))
            _print(Path(str(result.folder), name))
        return result.row_count
    mode = Mode.OVERWRITE if statement.overwrites or not is_folder else Mode.CREATE
    mode = Mode.APPEND if is_folder and statement.may_add_files else mode
    is_plain = name.endswith(".parquet") and statement.option_words <= {"format", "parquet", "compression", "codec"}
    is_single = not (is_plain and _can_concatenate(query, statement.path))
    writer = FileSink("", name, statement.options, is_single, partition_by=statement.partition_by)
    expect = functools.partial(_expect, query=query, statement=statement)
    sink = PublishingSink(query, statement.path, mode, writer, "tree" if is_folder else "file", expect)
    return sum(result.row_count for result in query.collect(sink))


def check_whole_copy(query: Query, statement: Copy) -> None:
    """Refuse what can be told beforehand of a `COPY ... TO` that DuckDB is to write straight to its path."""
    if not statement.path or statement.path.startswith("/dev/") or "\0" in statement.path:
        return
    path = without_file_scheme(statement.path)
    target = path.rstrip("/") if remote.is_url(path) else str(resolved(Path(path)))
    table_formats.refuse_writing_in(target)
    if not statement.writes_folder:
        return
    existing = existing_files(target)
    table_formats.refuse_writing_over(target, existing)
    if statement.overwrites and (others := existing.keys() - replaced(Mode.OVERWRITE, existing, ())):
        raise QueryError(
            remote.redacted(
                f"cannot overwrite {target}: this COPY is run by DuckDB, which would also delete {min(others)}. "
                "Write its flags as plain true or false and advance no sequence in it, or move the other files away"
            )
        )
    _expect(Addition(query.engine, target, Mode.APPEND), query, statement)


def _expect(addition: Addition, query: Query, statement: Copy) -> None:
    if statement.surely_appends:
        addition.expect("parquet" if statement.names_parquet else None, statement.partition_by, query.schema)


def _print(path: Path) -> None:
    """A pipe or a file gets the very bytes, which may be Parquet. A terminal or a notebook gets text."""
    if hasattr(sys.stdout, "buffer") and not sys.stdout.isatty():
        sys.stdout.flush()
        with path.open("rb") as data:
            shutil.copyfileobj(data, sys.stdout.buffer)
        return
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        while text := file.read(1 << 16):
            sys.stdout.write(printable(text, keep="\n") if sys.stdout.isatty() else text)


def discard(query: Query) -> None:
    """Run a query whose result nobody asked for, since its errors still count."""
    with results_folder(query) as folder:
        query.collect(FileSink(folder, "rows", ["FORMAT csv"], items="bit_xor(hash(*COLUMNS(*)))"))


@contextlib.contextmanager
def results_folder(query: Query) -> Iterator[str]:
    """A scratch folder for results on their way to the client."""
    folder = query.engine.runtime.scratch.new_folder("result")
    try:
        yield str(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
