"""Where an Iceberg table's current metadata is recorded: in a catalog, or by the numbers of the files in its folder."""

import os
import re
import uuid
from typing import Any

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import TableMetadata, TableMetadataV1
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from millpond.storage.paths.stamps import IMMUTABLE
from millpond.storage.stores import remote, transfer
from millpond.storage.tables.iceberg import files
from millpond.storage.tables.model import TableAddress
from millpond.tasks import FileStamp

_NUMBERED = re.compile(r"/v(\d+)(\.gz)?\.metadata\.json$")


def catalog_of(address: TableAddress) -> Catalog:
    return load_catalog(address.catalog, **address.catalog_properties)


def head_in_catalog(address: TableAddress) -> FileStamp | None:
    try:
        return head_of(catalog_of(address).load_table(address.location))
    except NoSuchTableError:
        return None


def head_of(table: Table) -> FileStamp:
    return FileStamp(files.plain_path(table.metadata_location), 0, IMMUTABLE)


def table_at(path: str) -> Table:
    """From a metadata file. One that does not lie where it says has been moved, if its manifests came with it."""
    metadata = FromInputFile.table_metadata(files.StoreIO().new_input(path))
    recorded = files.plain_path(metadata.location).removeprefix("./").rstrip("/")
    store, snapshot = files.StoreIO(recorded, path.rpartition("/metadata/")[0]), metadata.current_snapshot()
    is_here = store.actual and (not snapshot or store.new_input(snapshot.manifest_list).exists())
    store = store if is_here and store.actual != recorded else files.StoreIO()
    return Table(("folder", "table"), metadata, path, store, FolderCatalog("folder"))


def folder_refusal(table: Table, address: TableAddress) -> str | None:
    """Why a table that was found by its path may not be written so."""
    if address.location.endswith(".json"):
        return "it was named by one metadata file; name its folder, or its catalog"
    if not _NUMBERED.search(table.metadata_location):
        return "a catalog keeps its current version, and would not see this change; name it through that catalog"
    if isinstance(table.io, files.StoreIO) and table.io.recorded:
        return f"it has been moved here from {table.io.recorded}"
    return None


class FolderCatalog(NoopCatalog):
    """Hadoop's: whoever first makes `metadata/vN.metadata.json` has committed version N."""

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        found = _NUMBERED.search(table.metadata_location)
        for requirement in requirements:
            requirement.validate(table.metadata if found else None)
        empty: Any = TableMetadataV1.model_construct(location="", last_column_id=-1, schema=Schema())
        base: TableMetadata = table.metadata if found else empty
        metadata = update_table_metadata(base, updates, not found, table.metadata_location if found else None)
        folder, number = f"{files.plain_path(metadata.location)}/metadata", int(found[1]) + 1 if found else 1
        path = f"{folder}/v{number}.metadata.json"
        if not _made_first(path, metadata.model_dump_json().encode()):
            raise CommitFailedException(f"another writer has made {path}")
        _replace(f"{folder}/version-hint.text", str(number).encode())
        return CommitTableResponse(metadata=metadata, **{"metadata-location": path})


def _made_first(path: str, data: bytes) -> bool:
    if remote.is_url(path):
        return transfer.swap(path, data, None) is not None
    files.write(draft := _draft_for(path), data)
    try:
        os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        os.unlink(draft)
    return True


def _replace(path: str, data: bytes) -> None:
    files.write(draft := path if remote.is_url(path) else _draft_for(path), data)
    if draft != path:
        os.replace(draft, path)


def _draft_for(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}")
