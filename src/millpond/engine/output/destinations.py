"""Where written files are gathered, on disk or at a URL, until all of them can be published."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from millpond.engine.output.capped import hive_folders
from millpond.engine.output.publications import CheckedCommit, CheckedStaging, JobCommit, JobStaging, Provenance, Source
from millpond.engine.session.engine import Engine
from millpond.errors import DiskBudgetError, QueryError
from millpond.storage.paths import table_formats
from millpond.storage.paths.names import without_file_scheme
from millpond.storage.publishing import commit
from millpond.storage.publishing.commit import Finished
from millpond.storage.publishing.publish import Mode, Signature, abandon, listing, resolved, signatures
from millpond.storage.stores import remote, transfer
from millpond.tasks import Result
from millpond.tasks.outputs import Uploaded

_MUST_ESCAPE = re.compile(r"[\x00-\x1f\x7f/\\=?]|%(?=[0-9A-Fa-f]{2})")


#: Is given the name and the present place of each new file of a folder, and raises if they may not be added.
Admit = Callable[[Sequence[tuple[str, str]]], None]


class OnDisk:
    def __init__(self, staging: CheckedStaging) -> None:
        #: Where tasks are to write.
        self.folder, self._staging = str(staging.path), staging
        self.target = str(staging.target)

    def publish_file(self, result: Result, name: str) -> None:
        """What the task wrote under `name`, if anything."""
        if (written := Path(str(result.folder), name)).exists():
            self._staging.publish_file(written)

    def publish_tree(self, result: Result, name: str, admit: Admit) -> None:
        if (written := Path(str(result.folder), name)).exists():
            self._staging.check = lambda: admit(_pending_tree(result, name))
            self._staging.publish_tree(written)

    def publish_parts(self, results: Sequence[Result], name: str, suffix: str, admit: Admit) -> None:
        parts = list(_parts(results, name))
        self._staging.check = lambda: admit(_pending_parts(parts, suffix))
        self._staging.publish_parts([(Path(at), Path(file.place)) for at, file in parts], suffix)


class OnStore:
    def __init__(self, to_commit: CheckedCommit) -> None:
        self.folder, self._commit = to_commit.staging, to_commit
        self.target = to_commit.target

    def publish_file(self, result: Result, name: str) -> None:
        if files := written_files(result, name):
            self._commit.publish_file(files["."])

    def publish_tree(self, result: Result, name: str, admit: Admit) -> None:
        self._commit.check = lambda: admit(_pending_tree(result, name))
        self._commit.publish_tree(written_files(result, name))

    def publish_parts(self, results: Sequence[Result], name: str, suffix: str, admit: Admit) -> None:
        parts = list(_parts(results, name))
        self._commit.check = lambda: admit(_pending_parts(parts, suffix))
        self._commit.publish_parts(parts, suffix)


@contextlib.contextmanager
def destination(
    engine: Engine, path: str, mode: Mode, *, is_folder: bool, source: Source
) -> Iterator[OnDisk | OnStore]:
    if not path or re.search(r"[\0\ud800-\udfff]", path):
        raise QueryError(f"cannot write to {path!r}: a path is text in UTF-8, not empty and without NUL")
    with contextlib.ExitStack() as stack:
        output: OnDisk | OnStore
        if remote.is_url(path := without_file_scheme(path)):
            output = OnStore(stack.enter_context(committed(engine, path, mode, is_folder=is_folder, source=source)))
        else:
            output = OnDisk(stack.enter_context(staged(engine, path, mode, is_folder=is_folder, source=source)))
        if path.startswith("memory://"):  # that store is only in this process
            output.folder = str(engine.runtime.scratch.new_folder("result"))
            stack.callback(shutil.rmtree, output.folder, ignore_errors=True)
        try:
            yield output
        except QueryError as error:
            attempt = rf"{re.escape(output.folder)}/[\d.]+(/rows)?"
            error.args = (re.sub(attempt, lambda _: remote.redacted(path.rstrip("/")), str(error)),)
            raise


@contextlib.contextmanager
def staged(
    engine: Engine, path: str, mode: Mode, *, is_folder: bool, source: Source = Provenance
) -> Iterator[CheckedStaging]:
    scratch = engine.runtime.scratch
    with translated(path):
        table_formats.refuse_writing_in(str(resolved(Path(path))))
        staging = (
            JobStaging(log, Path(path), mode, is_folder, source)
            if (log := engine.durability.publications)
            else CheckedStaging(Path(path), mode, is_folder=is_folder)
        )
        if scratch.path.resolve().is_relative_to(staging.target):
            raise QueryError(f"cannot write to {path}: it holds the scratch folder")
        _refuse_if_in_use(engine, str(staging.target))
        _refuse_if_over_table(str(staging.target), mode)
        scratch.remember(staging.path)
        try:
            staging.path.mkdir()
            yield staging
        finally:
            abandon(staging.path)
            scratch.forget(staging.path)


@contextlib.contextmanager
def committed(
    engine: Engine, url: str, mode: Mode, *, is_folder: bool, source: Source | None = Provenance
) -> Iterator[CheckedCommit]:
    """With no `source`, a job keeps no record of it."""
    scratch = engine.runtime.scratch
    to_commit = (
        JobCommit(log, url, mode, is_folder, source)
        if (log := engine.durability.publications) and source
        else CheckedCommit(url, mode, is_folder=is_folder)
    )
    _refuse_if_in_use(engine, to_commit.target)
    table_formats.refuse_writing_in(to_commit.target)
    _refuse_if_over_table(to_commit.target, mode)
    to_commit.begin()
    try:
        with translated(remote.redacted(url)):
            scratch.remember_url(to_commit.staging)
            yield to_commit
    finally:
        commit.abandon(to_commit.staging)
        scratch.forget(to_commit.staging)


@contextlib.contextmanager
def translated(path: str) -> Iterator[None]:
    """Gives the user's error for a failure to write there."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskBudgetError(f"out of disk: cannot write to {path}: {error.strerror or error}") from None
        raise QueryError(f"cannot write to {path}: {error.strerror or error}") from None


def existing_files(target: str) -> dict[str, int]:
    """The size of each file under an output's folder, by its path from there."""
    return transfer.listing(target) if remote.is_url(target) else listing(Path(target))


def _refuse_if_over_table(target: str, mode: Mode) -> None:
    if mode is not Mode.CREATE:  # which refuses any folder that has files
        table_formats.refuse_writing_over(target, existing_files(target))


def _refuse_if_in_use(engine: Engine, target: str) -> None:
    places = {
        "job's folder": engine.durability.data,
        "shuffle data": engine.runtime.config.shuffle_path,
    }
    for name, place in places.items():
        if place and f"{place if remote.is_url(place) else os.path.realpath(place)}/".startswith(f"{target}/"):
            raise QueryError(remote.redacted(f"cannot write to {target}: it holds the {name}"))


def finished(path: str | Path) -> Finished:
    return Finished(str(path), signatures(Path(path))["."])


def _pending_tree(result: Result, name: str) -> list[tuple[str, str]]:
    return [(path, file.place) for path, file in written_files(result, name).items()]


def _pending_parts(parts: Sequence[tuple[str, Finished]], suffix: str) -> list[tuple[str, str]]:
    """They have no numbers yet."""
    return [(os.path.join(at, f"part{suffix}"), file.place) for at, file in parts]


def written_files(result: Result, name: str) -> dict[str, Finished]:
    """The file `name` as `.`, or those in the folder of that name."""
    files: Mapping[str, Signature] = (
        result.files if isinstance(result, Uploaded) else signatures(Path(str(result.folder)))
    )
    return {
        os.path.relpath(path, name): Finished(f"{result.folder}/{path}", signature)
        for path, signature in files.items()
        if f"{path}/".startswith(f"{name}/")
    }


def worth_keeping(results: Sequence[Result]) -> Sequence[Result]:
    """Those with rows. Of an empty result one is kept, for its columns."""
    return [result for result in results if result.row_count] or results[:1]


def _parts(results: Sequence[Result], name: str) -> Iterator[tuple[str, Finished]]:
    """Each written file in row order, with its Hive folder."""
    for result in worth_keeping(results):
        files = written_files(result, name)
        for path in sorted(map(Path, files), key=lambda p: (p.parent, [int(n) for n in re.findall(r"\d+", p.name)])):
            yield "/".join(map(_hive_folder, hive_folders(path.parent.parts))), files[str(path)]


def _hive_folder(name: str) -> str:
    """DuckDB escapes the column's name like its value, but neither it nor Polars undoes that on reading."""
    column, _, value = name.partition("=")
    return _MUST_ESCAPE.sub(lambda found: quote(found[0], safe=""), unquote(column)) + f"={value}"
