"""Making an Iceberg table, and committing files to it."""

from collections.abc import Iterator

from pyiceberg.exceptions import CommitFailedException, TableAlreadyExistsError
from pyiceberg.io import pyarrow as statistics
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.schema import Schema
from pyiceberg.table import CreateTableTransaction, StagedTable, Table, Transaction
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import AssertTableUUID
from pyiceberg.typedef import Record

from millpond.storage.paths import table_formats
from millpond.storage.tables.footers import footer_of
from millpond.storage.tables.iceberg import catalogs, files, reading, schemas
from millpond.storage.tables.model import TableAddress, TableVersion
from millpond.storage.tables.requests import Design, Outcome, TableCommit

_KEY, _FILE = "millpond.commit", "millpond.first-file"


def designed(request: Design) -> TableVersion:
    head = request.address.head
    transaction = _begun(catalogs.table_at(head.path) if head else None, request)
    metadata, folder = transaction.table_metadata, reading.data_folder(transaction._table)
    return TableVersion(request.address, "", folder, schemas.definition_of(metadata, metadata.schema()))


def _begun(table: Table | None, request: Design | TableCommit) -> Transaction:
    address, fields = request.address, schemas.new_fields(request.columns)
    if table is not None:
        transaction = table.transaction()
        if fields:
            with transaction.update_schema() as update:
                for each in fields:
                    update.add_column((each.name,), each.field_type)
        return transaction
    spec = schemas.new_spec(schema := Schema(*fields), request.partition_by)
    if address.catalog:
        return catalogs.catalog_of(address).create_table_transaction(address.location, schema, partition_spec=spec)
    metadata = new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, address.location, {})
    staged = StagedTable(("folder", "table"), metadata, "", files.StoreIO(), catalogs.FolderCatalog("folder"))
    return CreateTableTransaction(staged)


def _current(address: TableAddress) -> Table | None:
    if address.catalog:
        catalog = catalogs.catalog_of(address)
        return catalog.load_table(address.location) if catalog.table_exists(address.location) else None
    head = table_formats.iceberg_head(address.location)
    return catalogs.table_at(head.path) if head else None


def commit(request: TableCommit, own: Table | None = None) -> Outcome:
    """`own` is the user's object for the table, if there is one."""
    table, head = own.refresh() if own else _current(request.address), request.address.head
    if earlier := _earlier(table, request):
        return earlier
    if (table and catalogs.head_of(table).path) != (head and head.path):
        return Outcome.OVERTAKEN
    transaction = _begun(table, request)
    removed = list(_removed(table, request)) if table and request.removed else []
    update = transaction.update_snapshot({_KEY: request.key, _FILE: _first_file(request)})
    producer = update.overwrite() if removed else update.fast_append()
    for file in removed:
        producer.delete_data_file(file)
    for file in _added(transaction.table_metadata, request):
        producer.append_data_file(file)
    producer.commit()
    try:
        if table is None:
            transaction.commit_transaction()
        else:  # not by the transaction, which would retry on top of changes that Millpond has not looked at
            is_same = AssertTableUUID(uuid=table.metadata.table_uuid)
            table._do_commit(transaction._updates, (*transaction._requirements, is_same))
    except (CommitFailedException, TableAlreadyExistsError):
        if earlier := _earlier(own.refresh() if own else _current(request.address), request):
            return earlier
        producer._clean_all_uncommitted()
        return Outcome.OVERTAKEN
    return Outcome.COMMITTED


def _first_file(request: TableCommit) -> str:
    return request.added[0].path.rpartition("/")[2] if request.added else ""


def _earlier(table: Table | None, request: TableCommit) -> Outcome | None:
    for summary in (snapshot.summary for snapshot in (table.snapshots() if table else ())):
        if summary is not None and summary[_KEY] == request.key:
            return Outcome.COMMITTED if summary[_FILE] == _first_file(request) else Outcome.REPEATED
    return None


def _removed(table: Table, request: TableCommit) -> Iterator[DataFile]:
    snapshot = table.current_snapshot()
    for manifest in snapshot.manifests(table.io) if snapshot else ():
        listed = reading.entries(table, manifest) if manifest.content == ManifestContent.DATA else ()
        yield from (file for file, _ in listed if files.plain_path(file.file_path) in request.removed)


def _added(metadata: TableMetadata, request: TableCommit) -> Iterator[DataFile]:
    schema, types = metadata.schema(), [each.type for each in request.definition.partitioning]
    wanted = statistics.compute_statistics_plan(schema, metadata.properties)
    ids, scheme = statistics.parquet_path_to_id_mapping(schema), "file://" * metadata.location.startswith("file:")
    for file in request.added:
        found = statistics.data_file_statistics_from_parquet_metadata(footer_of(file.path), wanted, ids)
        yield DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=scheme * file.path.startswith("/") + file.path,
            file_format=FileFormat.PARQUET,
            partition=Record(*map(schemas.value_of, file.partition, types)),
            file_size_in_bytes=file.size,
            spec_id=metadata.default_spec_id,
            **found.to_serialized_dict(),
        )
