"""New files for a table: written into a hidden folder, and moved to their places just before the commit."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from millpond.engine.frames.relations import Relation
from millpond.engine.output.capped import capped, hive_folders
from millpond.engine.output.destinations import translated, written_files
from millpond.engine.output.sinks import FileSink, copy_options
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.engine.tables.conforming import for_files, partition_column, stored_columns
from millpond.errors import MillpondError
from millpond.plan.duck.reader import Plan
from millpond.plan.operators import Op
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import literal
from millpond.storage.publishing import commit
from millpond.storage.publishing.publish import STAGING
from millpond.storage.stores import remote, transfer
from millpond.storage.tables.model import NewFile, TableField, TableVersion
from millpond.tasks import FileStamp

FILE_BYTES = 128 * MiB
#: In the name of each data file, so that those of a write that never committed do not pass for the user's.
SIGN = "-millpond-"
_FOLDER_CHARACTERS = 100


@dataclass(frozen=True)
class _InOrderSink(FileSink):
    """For rows that come partition by partition, as those of a table's own files do."""

    @property
    def rearranges(self) -> bool:
        return False

    def arrange(self, plan: Plan) -> Op:
        return plan.op


class StagedFiles:
    """On leaving it, all that it has written is deleted, unless it has been told to `keep` its files."""

    def __init__(
        self,
        engine: Engine,
        table: TableVersion,
        compression: str | None,
        file_size: int | None,
        most_rows: int | None = None,
    ) -> None:
        self._most_rows = most_rows
        self._engine, self._table, self._token = engine, table, uuid.uuid4().hex
        self._compression = compression or table.definition.compression
        self._file_size = file_size or table.definition.file_size or FILE_BYTES
        self._folder, self._is_remote = f"{table.folder}/{STAGING}{self._token}", remote.is_url(table.folder)
        self._places: list[str] = []
        self._made: list[Path] = []
        self.files: list[NewFile] = []
        self.rows = 0
        #: What the queries have read.
        self.stamps: set[FileStamp] = set()
        #: Set while the files may have been committed.
        self.keep = False

    def __enter__(self) -> "StagedFiles":
        if self._is_remote:
            self._engine.runtime.scratch.remember_url(self._folder)
            return self
        with translated(self._table.folder):
            self._engine.runtime.scratch.remember(Path(self._folder))
            self._make(Path(self._folder))
        return self

    def __exit__(self, *_: object) -> None:
        unwanted = [] if self.keep else [file.path for file in self.files]
        if self._is_remote:
            commit.abandon(self._folder)
            with contextlib.suppress(MillpondError):  # no reader of the table sees them
                transfer.delete(self._table.folder, (path.removeprefix(f"{self._table.folder}/") for path in unwanted))
        else:
            shutil.rmtree(self._folder, ignore_errors=True)
            for path in unwanted:
                Path(path).unlink(missing_ok=True)
            for folder in reversed(self._made):
                with contextlib.suppress(OSError):
                    folder.rmdir()
        self._engine.runtime.scratch.forget(self._folder)

    def _make(self, folder: Path) -> None:
        self._made += reversed([each for each in (folder, *folder.parents) if not each.exists()])
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, rows: Relation, *, is_in_order: bool = False) -> None:
        """Rows that have the table's columns."""
        definition = self._table.definition
        keys = list(map(partition_column, range(len(definition.partitioning))))
        # A file's own rows come out of a join, after which keeping the order would leave all but one thread idle.
        options = copy_options("parquet", self._compression, keys, self._file_size, keeps_order=not is_in_order)
        if stored_columns(definition)[:1] and definition.columns[0].id is not None:
            options.append(f"FIELD_IDS {_ids(stored_columns(definition))}")
        kind = _InOrderSink if is_in_order else FileSink
        sink = capped(
            kind(self._folder, "rows", options, partition_by=keys, file_size=self._file_size), self._most_rows
        )
        query = Query(self._engine, for_files(self._engine, rows, definition))
        for result in (result for result in query.collect(sink) if result.row_count):
            self.rows += result.row_count
            for name, file in sorted(written_files(result, "rows").items()):
                texts = (unquote(folder.partition("=")[2]) for folder in hive_folders(Path(name).parent.parts))
                partition = tuple(None if text == "n" else text[1:] for text in texts)
                self._places.append(file.place)
                self.files.append(NewFile(self._path(partition), file.signature[0], partition))
        self.stamps |= query.files_read

    def _path(self, partition: Sequence[str | None]) -> str:
        """Readers take a file's partition from the log, so its folder is only for people."""
        names = (quote(each.name, safe="") for each in self._table.definition.partitioning)
        values = ("__HIVE_DEFAULT_PARTITION__" if text is None else quote(text, safe="") for text in partition)
        folders = [f"{name}={value}"[:_FOLDER_CHARACTERS] for name, value in zip(names, values, strict=True)]
        return "/".join([self._table.folder, *folders, f"part-{len(self.files):05}{SIGN}{self._token}.parquet"])

    def place(self) -> None:
        moves = [(place, file.path, file.size) for place, file in zip(self._places, self.files, strict=True)]
        with translated(remote.redacted(self._table.folder)):
            transfer.copy_all(moves if self._is_remote else ())
            for place, path, _ in () if self._is_remote else moves:
                self._make(Path(path).parent)
                os.rename(place, path)


def _ids(fields: Iterable[TableField], own: int | None = None) -> str:
    items = [] if own is None else [f"__duckdb_field_id: {own}"]
    for each in fields:
        if any(inner.id is not None for inner in each.walk()):
            items.append(f"{literal(each.stored_names[0])}: {_ids(each.children, each.id)}")
    return f"{{{', '.join(items)}}}"
