"""What a frame or a statement holds of a table, and how the table's current version is found."""

import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from millpond.engine.frames.relations import Step
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.session.tables import MARK
from millpond.errors import QueryError
from millpond.plan.sources.tables.view import TableRows
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.storage.paths.names import without_file_scheme
from millpond.storage.stores.extras import missing
from millpond.storage.stores.remote import is_url
from millpond.storage.tables.catalog_names import address_of
from millpond.storage.tables.model import Format, TableAddress, TableVersion
from millpond.storage.tables.requests import Design, Locate, Open, TableCommit
from millpond.tasks.questions import Find

_LIBRARIES: dict[Format, str] = {"delta": "deltalake", "iceberg": "pyiceberg"}


@dataclass(eq=False)
class TableHandle:
    """A table as the user named it."""

    address: TableAddress
    #: The user's own pyiceberg `Table`, whose catalog no other process may be able to reach.
    own: Any = None
    #: What its name stands for. A frame's stay the same until a statement changes the table through that frame.
    rows: TableRows | None = None

    def latest(self, inspector: SnapshotInspector, *, refreshes: bool = True) -> TableVersion | None:
        """None if there is no such table."""
        if self.own is None:
            located: TableAddress | None = ask(inspector, Locate(self.address))
        else:
            from millpond.storage.tables.iceberg.catalogs import head_of

            located = replace(self.address, head=head_of(self.own.refresh() if refreshes else self.own))
        return _version(inspector, located) if located else None

    def existing(self, inspector: SnapshotInspector, *, refreshes: bool = True) -> TableVersion:
        if (version := self.latest(inspector, refreshes=refreshes)) is None:
            raise QueryError(f"cannot read {self.address}: there is no such table")
        return version


@dataclass(frozen=True, eq=False, kw_only=True)
class TableStep(Step):
    """A query that names handles, which last as long as it does."""

    handles: tuple[TableHandle, ...] = ()

    def recipe(self) -> object:
        return [(each.address.location, each.address.version, each.address.timestamp) for each in self.handles]


def named(inspector: SnapshotInspector, handle: TableHandle) -> str:
    """A name for its rows, as SQL, which holds while the handle lives."""
    return identifier(inspector.engine.tables.add(handle))


def step_of(inspector: SnapshotInspector, handle: TableHandle) -> TableStep:
    return TableStep(sql=f"FROM {named(inspector, handle)}", handles=(handle,))


def at_path(format: Format, path: str) -> TableHandle:
    if find_spec(_LIBRARIES[format]) is None:
        raise missing(format, _LIBRARIES[format], f"the {format.title()} table {path}")
    path = os.path.expanduser(without_file_scheme(path))
    return TableHandle(TableAddress(format, path.rstrip("/") if is_url(path) else os.path.abspath(path)))


def handle_for(inspector: SnapshotInspector, name: str) -> TableHandle | None:
    """That of a path or a name in a catalog, with or without the mark, or that of a name from `named`."""
    handle: TableHandle | None = inspector.engine.tables.get(name)
    if handle is not None:
        return handle
    if address := address_of(name := name.removeprefix(MARK)):
        return TableHandle(address)
    found = inspector.find(Find((name,)))
    return next((at_path(format, name) for format in _LIBRARIES if format == found.kind), None)


def ask(inspector: SnapshotInspector, request: Locate | Design | TableCommit) -> Any:
    inspector.engine.urls.note([request.address.location])
    return inspector.ask("", request)[0][0]


def _version(inspector: SnapshotInspector, address: TableAddress) -> TableVersion:
    engine = inspector.engine
    known = engine.caches.table_versions.get(address)
    if isinstance(known, TableVersion):
        return known
    engine.urls.note([address.head.path] if address.head else [])
    folder = engine.runtime.scratch.new_folder("table")
    try:
        result = inspector.answer(inspector.job("", Open(address, str(folder)), catalog=False))
        version: TableVersion = result.rows[0][0]
        if version.deleted_rows:
            kept = engine.durability.keep_input(os.path.join(str(result.folder), version.deleted_rows))
            version = replace(version, deleted_rows=kept)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    engine.runtime.scratch.tie(folder, version)
    engine.urls.note(version.paths)
    engine.caches.table_versions.put(address, version)
    return version
