"""Writing a query's result to files, which appear under their name only when all are there."""

import contextlib
import errno
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from millpond.engine.query import Query
from millpond.engine.resume import Resume, signatures
from millpond.engine.sinks import ArrowSink, FileSink, copy_options
from millpond.engine.state import State
from millpond.errors import ConfigError, DiskBudgetError, QueryError
from millpond.plan.duck.statements import Copy
from millpond.storage.publish import Mode, Staging, abandon
from millpond.tasks import Result

_FORMATS = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".arrow", ".arrows"), "arrow"),
}
_SUFFIXES = {"parquet": ".parquet", "csv": ".csv", "tsv": ".tsv", "json": ".jsonl"}
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_WRITES_A_FOLDER = {"partition_by", "per_thread_output", "file_size_bytes", "row_groups_per_file"}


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
) -> int:
    """Write one file if `path` has a format's extension, else a folder of parts. Returns the number of rows."""
    named = format_of(path)
    if named and named != file_format and {named, file_format} != {"csv", "tsv"}:
        raise ConfigError(f"{path} is named like a {named} file, but {file_format} was asked for")
    if named and (partition_by or file_size or mode not in (Mode.CREATE, Mode.OVERWRITE)):
        raise ConfigError(f"partitions, appending and a file size need a folder, but {path} names one file")
    if mode is Mode.OVERWRITE_PARTITIONS and not partition_by:
        raise ConfigError("overwriting partitions needs the columns to partition by")
    options = copy_options(named or file_format, compression, partition_by, file_size)
    with staged(query.state, path, mode, is_folder=not named, source=query.source) as staging:
        folder, name = str(staging.path), Path(path).name if named else "rows"
        if named == "arrow":
            results, name = query.collect(ArrowSink(folder, is_single=True)), "rows.arrow"
        else:
            results = query.collect(FileSink(folder, name, options, bool(named), partition_by))
        if named:
            staging.publish_file(Path(str(results[0].folder), name))
        else:
            packed = {text: suffix for suffix, text in _COMPRESSIONS.items() if file_format != "parquet"}
            staging.publish_parts(list(_parts(results)), _SUFFIXES[file_format] + packed.get(compression or "", ""))
    return sum(result.row_count for result in results)


def copy(query: Query, statement: Copy) -> int:
    """`COPY ... TO`, with DuckDB's own file names and its rules for existing output."""
    words, name = statement.option_words, Path(statement.path).name
    if statement.path == "/dev/stdout":
        with results_folder(query) as scratch:
            (result,) = query.collect(FileSink(scratch, name, statement.options, is_single=True))
            with Path(str(result.folder), name).open(newline="") as file:
                shutil.copyfileobj(file, sys.stdout)
        return result.row_count
    is_folder = bool(words & _WRITES_A_FOLDER)
    mode = Mode.OVERWRITE if "overwrite" in words or not is_folder else Mode.CREATE
    mode = Mode.APPEND if is_folder and words & {"append", "overwrite_or_ignore"} else mode
    with staged(query.state, statement.path, mode, is_folder=is_folder, source=query.source) as staging:
        (result,) = query.collect(FileSink(str(staging.path), name, statement.options, True, statement.partition_by))
        if (written := Path(str(result.folder), name)).exists():
            staging.publish_tree(written) if is_folder else staging.publish_file(written)
    return result.row_count


def discard(query: Query) -> None:
    """Run a query whose result nobody asked for, since its errors still count."""
    with results_folder(query) as folder:
        query.collect(FileSink(folder, "rows", ["FORMAT csv"], items="bit_xor(hash(*COLUMNS(*)))"))


@contextlib.contextmanager
def results_folder(query: Query) -> Iterator[str]:
    """A scratch folder for results on their way to the client."""
    folder = query.state.runtime.scratch.new_folder("result")
    try:
        yield str(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _JobStaging(Staging):
    """Output that a job has published before is replaced, so that running it again doubles nothing."""

    def __init__(self, resume: Resume, target: Path, mode: Mode, is_folder: bool, source: Callable[[], str]) -> None:
        self._resume, self._source = resume, source
        self._own = resume.replaceable(target.expanduser().resolve()) if mode is Mode.CREATE else set()
        super().__init__(target, mode, is_folder=is_folder, is_own=self._is_from_this_job)

    def _is_from_this_job(self, file: Path) -> bool:
        return bool(self._own.intersection(signatures(file).values()))

    def _publishing(self) -> None:
        files = set(signatures(self.path).values())
        self._own |= files | self._resume.publishes(self.target, files, self._source())


@contextlib.contextmanager
def staged(
    state: State, path: str, mode: Mode, *, is_folder: bool, source: Callable[[], str] = str
) -> Iterator[Staging]:
    """`source` tells, once the rows are written, what they were made from."""
    scratch = state.runtime.scratch
    with translated(path):
        staging = (
            _JobStaging(state.resume, Path(path), mode, is_folder, source)
            if state.resume
            else Staging(Path(path), mode, is_folder=is_folder)
        )
        if scratch.path.resolve().is_relative_to(staging.target):
            raise QueryError(f"cannot write to {path}: it holds the scratch folder")
        scratch.remember(staging.path)
        try:
            staging.path.mkdir()
            yield staging
        finally:
            abandon(staging.path)
            scratch.forget(staging.path)


@contextlib.contextmanager
def translated(path: str) -> Iterator[None]:
    """Gives the user's error for a failure to write there."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskBudgetError(f"out of disk: cannot write to {path}: {error.strerror or error}") from None
        raise QueryError(f"cannot write to {path}: {error.strerror or error}") from None


def _parts(results: Sequence[Result]) -> Iterator[tuple[Path, Path]]:
    """Each written file in row order, with its Hive folder. Of an empty result one file is kept, for its columns."""
    for result in [result for result in results if result.row_count] or results[:1]:
        top = Path(str(result.folder), "rows")
        if top.is_file():
            yield Path(), top
        else:
            files = (path for path in top.rglob("*") if path.is_file())
            for path in sorted(files, key=lambda p: (p.parent, [int(n) for n in re.findall(r"\d+", p.name)])):
                yield path.parent.relative_to(top), path
