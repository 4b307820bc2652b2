"""Making a Delta table, and committing files to it."""

import json
import time
from dataclasses import replace
from urllib.parse import unquote

from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from millpond.errors import QueryError
from millpond.storage.paths import table_formats
from millpond.storage.tables.delta import reading, schemas
from millpond.storage.tables.delta.statistics import statistics
from millpond.storage.tables.model import TableDefinition, TableVersion
from millpond.storage.tables.requests import Design, Outcome, TableCommit

_KEY = "millpond.commit"


def designed(request: Design) -> TableVersion:
    address, fields = request.address, schemas.new_fields(request.columns)
    if address.head is None:
        definition = schemas.designed(fields, list(request.partition_by), {})
    else:
        table = reading.load(address)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise QueryError("Millpond cannot add columns under column mapping (columnMapping)")
        definition = schemas.definition_of(table)
        definition = replace(definition, columns=(*definition.columns, *schemas.designed(fields, [], {}).columns))
    return TableVersion(address, "", address.location, definition)


def commit(request: TableCommit) -> Outcome:
    address, now = request.address, int(time.time() * 1000)
    if (head := table_formats.delta_head(address.location)) is not None:
        table = reading.load(replace(address, head=head))
        if earlier := _earlier(table, request):
            return earlier
    if head != address.head:
        return Outcome.OVERTAKEN
    added = [
        AddAction(
            file.path.removeprefix(f"{address.location}/"),
            file.size,
            _partition_values(file.partition, request.definition),
            now,
            True,
            statistics(file.path, request.definition),
        )
        for file in request.added
    ]
    transactions = [Transaction(request.key, 1)] if request.is_lasting else None
    properties = CommitProperties({_KEY: request.key, "millpond.statement": request.statement}, 0, transactions)
    try:
        _commit(table, request, added, properties, now) if head else _create(request, added, properties)
    except DeltaError:  # a lost race is not always reported as one
        if (later := table_formats.delta_head(address.location)) is None or later == head:
            raise
        if earlier := _earlier(reading.load(replace(address, head=later)), request):  # only the answer was lost
            return earlier
        return Outcome.OVERTAKEN
    return Outcome.COMMITTED


def _earlier(table: DeltaTable, request: TableCommit) -> Outcome | None:
    base = int(request.address.head.path.rpartition("/")[2][:20]) if request.address.head else -1
    since = table.version() - base
    if since > 0 and any(entry.get(_KEY) == request.key for entry in table.history(since)):
        return Outcome.COMMITTED
    return Outcome.REPEATED if request.is_lasting and table.transaction_version(request.key) else None


def _create(request: TableCommit, added: list[AddAction], properties: CommitProperties) -> None:
    location, partitioning = request.address.location, [each.name for each in request.definition.partitioning]
    options = reading.storage_options(location)
    create_table_with_add_actions(
        location, _schema(request), added, "error", partitioning, storage_options=options, commit_properties=properties
    )


def _schema(request: TableCommit) -> Schema:
    return Schema.from_json(json.dumps({"type": "struct", "fields": schemas.new_fields(request.columns)}))


def _commit(
    table: DeltaTable, request: TableCommit, added: list[AddAction], properties: CommitProperties, now: int
) -> None:
    removed = [] if request.removes_all or not request.removed else _removals(table, request, now)
    if request.columns and len(table.schema().fields) < len(request.definition.columns):
        # deltalake cannot put new columns into one commit with files that others wrote.
        table.alter.add_columns(_schema(request).fields, commit_properties=CommitProperties(max_commit_retries=0))
    mode, partitioning = "overwrite" if request.removes_all else "append", table.metadata().partition_columns
    table.create_write_transaction([*added, *removed], mode, table.schema(), partitioning, commit_properties=properties)


def _removals(table: DeltaTable, request: TableCommit, now: int) -> list[RemoveAction]:
    actions, definition = reading.add_actions(table), request.definition
    files = zip(
        actions["path"].to_pylist(), reading.data_files(request.address.location, definition, actions), strict=True
    )
    return [
        RemoveAction(unquote(logged), True, now, file.size, _partition_values(file.partition, definition))
        for logged, file in files
        if file.path in request.removed
    ]


def _partition_values(values: tuple[str | None, ...], definition: TableDefinition) -> dict[str, str | None]:
    return {
        each.name: text.replace("T", " ").removesuffix("+00:00") if text and each.type.is_timestamp else text
        for each, text in zip(definition.partitioning, values, strict=True)
    }
