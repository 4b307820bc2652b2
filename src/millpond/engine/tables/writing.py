"""Writing a query's rows to a Delta or Iceberg table, which is made if there is none."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from millpond.datatype import DataType
from millpond.engine.query import Query
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.tables import conforming
from millpond.engine.tables.committing import TableWrite, commit, differing, once_in_job, reads_table
from millpond.engine.tables.handles import TableHandle, ask
from millpond.engine.tables.staging import SIGN, StagedFiles
from millpond.errors import ConfigError, QueryError
from millpond.storage.paths import table_formats
from millpond.storage.paths.names import is_hidden
from millpond.storage.publishing.publish import Mode, listing
from millpond.storage.stores import remote, transfer
from millpond.storage.tables.model import IDENTITY, DataFile, TableDefinition, TableVersion
from millpond.storage.tables.requests import Columns, Design
from millpond.storage.tables.values import comparable

_EXISTS = "it has rows already; add to them with append=True, or replace them with overwrite=True"


def write_table(
    query: Query,
    handle: TableHandle,
    mode: Mode,
    *,
    partition_by: Sequence[str] = (),
    compression: str | None = None,
    file_size: int | None = None,
    max_rows_per_file: int | None = None,
    add_columns: bool = False,
) -> int:
    """Returns the number of rows."""
    engine, inspector = query.engine, SnapshotInspector(query.engine)
    given = tuple((name, DataType.parse(type_name)) for name, type_name in query.schema())
    base = handle.latest(inspector)
    with refusing(handle):
        write, table = _designed(inspector, handle, base, given, tuple(partition_by), add_columns)
        check_allowed(
            table.definition, "add", *(["remove"] if base and base.files and "overwrite" in mode.value else [])
        )
        is_taken = mode is Mode.CREATE and bool(base and base.files)
        if is_taken and not (engine.runtime.journal and engine.runtime.journal.epoch):  # they may be this job's own
            raise QueryError(_EXISTS)
        if mode is Mode.OVERWRITE_PARTITIONS and not table.definition.partitioning:
            raise ConfigError("overwriting partitions needs the columns to partition by")
        rows = conforming.by_name(query.root, given, table.definition)
        conforming.for_files(engine, rows, table.definition)  # whose refusals should leave no folder behind
    with StagedFiles(engine, table, compression, file_size, max_rows_per_file) as staged:
        staged.write(rows)
        once = once_in_job(inspector, base or table, query.root, staged.stamps)
        if once and once.earlier_rows is not None:
            return once.earlier_rows

        def replaced(version: TableVersion | None) -> set[DataFile]:
            with refusing(handle):
                return _replaced(version, mode, staged)

        def conflict(later: TableVersion) -> str | None:
            if replaced(later) != replaced(base) or (mode is Mode.CREATE and later.files):
                return "changed the rows that this write replaces"
            return "changed rows that this write read" if differing(base, later) and reads_table(query, later) else None

        old = replaced(base)
        if is_taken and base:  # only a commit with its key can be why, and none is made on top of a stale head
            write = replace(write, base=replace(base, address=replace(base.address, head=None)))
        elif mode is Mode.OVERWRITE_PARTITIONS:
            check_removable(handle, old)
        write = replace(write, removed=frozenset(file.path for file in old), removes_all=mode is Mode.OVERWRITE)
        if is_taken or staged.files or old or write.columns:
            commit(inspector, write, staged, once, (lambda _: _refuse(handle)) if is_taken else conflict)
        if once:
            once.finish(staged.rows)
        return staged.rows


def _refuse(handle: TableHandle) -> str:
    raise QueryError(f"cannot write to {handle.address}: {_EXISTS}")


@contextlib.contextmanager
def refusing(handle: TableHandle) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        if str(error).startswith("cannot "):
            raise
        raise QueryError(f"cannot write to {handle.address}: {error}") from None


def check_allowed(definition: TableDefinition, *actions: str) -> None:
    for action, reason in definition.refusals.items():
        if action in actions:
            raise QueryError(reason)


def check_removable(handle: TableHandle, files: set[DataFile]) -> None:
    if handle.address.format == "delta" and any(file.deleted for file in files):
        raise QueryError(
            f"cannot write to {handle.address}: a file to be replaced has a deletion vector (deletionVectors), which "
            "deltalake cannot name in a commit. Overwrite the table, or have its own writer purge the vectors first"
        )


def _designed(
    inspector: SnapshotInspector,
    handle: TableHandle,
    base: TableVersion | None,
    given: Columns,
    partition_by: tuple[str, ...],
    add_columns: bool,
) -> tuple[TableWrite, TableVersion]:
    """The write, and the table as it will be."""
    names = Counter(name.lower() for name, _ in given)
    if twice := [name for name, times in names.items() if times > 1]:
        raise QueryError(f"the rows have two columns named {twice[0]!r}")
    known = {column.name.lower() for column in base.definition.columns} if base else set()
    new = tuple(pair for pair in given if pair[0].lower() not in known)
    if base is None:
        _check_new_place(handle)
        spelled = {name.lower(): name for name, _ in given}
        partition_by = tuple(spelled.get(name.lower(), name) for name in partition_by)
        for name in partition_by:
            if name.lower() not in names and (handle.address.format == "delta" or "(" not in name):
                raise QueryError(f"it cannot be partitioned by {name!r}: the columns are {', '.join(spelled.values())}")
    elif new and not add_columns:
        raise QueryError(f"it has no column {new[0][0]!r}; to add it, pass add_columns=True")
    elif partition_by and _plain(partition_by) != _plain(own := _partitioning(base.definition)):
        raise QueryError(f"it is partitioned by {', '.join(own) or 'nothing'}, not by {', '.join(partition_by)}")
    address = base.address if base else handle.address
    table = base if base and not new else ask(inspector, Design(address, new, partition_by))
    table = replace(base, definition=replace(table.definition, refusals=base.definition.refusals)) if base else table
    return TableWrite(handle, base, table.definition, "WRITE", new, partition_by), table


def _partitioning(definition: TableDefinition) -> list[str]:
    """As `partition_by` would give it."""
    texts = []
    for each in definition.partitioning:
        name = each.name if each.column is None else definition.columns[each.column].name
        function, _, size = each.transform.removesuffix("]").partition("[")
        texts.append(name if function == IDENTITY else f"{function}({f'{size}, ' * bool(size)}{name})")
    return texts


def _plain(texts: Sequence[str]) -> list[str]:
    return [text.lower().replace(" ", "").replace("s(", "(") for text in texts]


def _check_new_place(handle: TableHandle) -> None:
    if handle.address.catalog:
        return
    folder = handle.address.location
    table_formats.refuse_writing_in(os.path.dirname(folder))
    if not remote.is_url(folder) and os.path.isfile(folder):
        raise QueryError("it is a file")
    names = transfer.listing(folder) if remote.is_url(folder) else listing(Path(folder))
    own_log = "_delta_log/" if handle.address.format == "delta" else "metadata/"
    for name in names:
        is_own = SIGN in name or name.startswith(own_log) or any(part.startswith(".") for part in name.split("/"))
        if not is_own and ("/" in name or not is_hidden(name)):
            raise QueryError(f"there is no such table, and its folder has other files, such as {name}")


def _replaced(version: TableVersion | None, mode: Mode, staged: StagedFiles) -> set[DataFile]:
    if version is None or mode in (Mode.APPEND, Mode.CREATE):
        return set()
    if mode is Mode.OVERWRITE:
        return set(version.files)
    if any(file.spec != version.definition.spec for file in version.files):
        raise QueryError(
            "some of its files are partitioned in an earlier way; replace their rows with DELETE and INSERT"
        )
    types = [each.type for each in version.definition.partitioning]
    written = {comparable(file.partition, types) for file in staged.files}
    return {file for file in version.files if comparable(file.partition, types) in written}
