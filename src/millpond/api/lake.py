"""Frames from Delta and Iceberg tables, and into them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from millpond.api.arguments.checks import whole_number
from millpond.api.connection import Connected
from millpond.api.frames.value import FrameValue
from millpond.engine.actions.actions import title_of
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.tables.handles import TableHandle, at_path, step_of
from millpond.engine.tables.writing import write_table
from millpond.errors import QueryError
from millpond.plan.sources.tables.view import TableRows
from millpond.sizes import parse_size
from millpond.storage.publishing.publish import Mode
from millpond.storage.tables.catalog_names import address_of


def delta_handle(path: Any, version: int | None = None, timestamp: str | datetime | None = None) -> TableHandle:
    if version is not None and timestamp is not None:
        raise QueryError("give either a version or a timestamp")
    try:
        moment = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    except ValueError:
        raise QueryError(f"the timestamp must be like 2026-01-31T12:00:00Z, not {timestamp!r}") from None
    moment = moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment
    if hasattr(path, "table_uri"):
        path = unquote(path.table_uri)
    address = at_path("delta", os.fsdecode(path)).address
    number = None if version is None else whole_number("version", version, 0)
    return TableHandle(replace(address, version=number, timestamp=moment))


def iceberg_handle(table: Any, snapshot_id: int | None = None) -> TableHandle:
    if isinstance(table, str | os.PathLike):
        address = address_of(name := os.fsdecode(table))
        handle = TableHandle(address) if address else at_path("iceberg", name)
    elif not hasattr(table, "metadata_location"):
        raise TypeError(f"expected a pyiceberg Table, a path or a name in a catalog, not {type(table).__name__}")
    elif type(table).__name__ == "StaticTable":
        handle = at_path("iceberg", table.metadata_location)
    else:
        address = at_path("iceberg", table.location()).address
        handle = TableHandle(replace(address, location=".".join(table.name()), catalog=table.catalog.name), table)
    number = None if snapshot_id is None else whole_number("snapshot_id", snapshot_id)
    return replace(handle, address=replace(handle.address, version=number))


def read(session: Connected, handle: TableHandle) -> FrameValue:
    with session._live().working():
        inspector = SnapshotInspector(session._live().engine)
        handle.rows = TableRows(handle.existing(inspector, refreshes=False))
        return FrameValue.of(session, step_of(inspector, handle))


def write(
    frame: FrameValue,
    handle: TableHandle,
    mode: Mode,
    partition_by: str | Sequence[str],
    compression: str | None,
    file_size: int | str | None,
    most_rows: int | None,
    add_columns: bool,
) -> None:
    with frame.working(), frame.engine.actions.doing(lambda: title_of(frame.relation)):
        write_table(
            frame.query,
            handle,
            mode,
            partition_by=[partition_by] if isinstance(partition_by, str) else partition_by,
            compression=compression and ("uncompressed" if compression.lower() == "none" else compression),
            file_size=None if file_size is None else parse_size(file_size, "file size"),
            max_rows_per_file=None if most_rows is None else whole_number("max_rows_per_file", most_rows, 1),
            add_columns=add_columns,
        )
