"""An Iceberg table's snapshot: its files, its deleted rows, and which files a filter leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pyiceberg import expressions as e
from pyiceberg.avro.file import AvroFile
from pyiceberg.expressions import visitors
from pyiceberg.manifest import (
    DEFAULT_READ_VERSION,
    MANIFEST_ENTRY_SCHEMAS,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
)
from pyiceberg.manifest import DataFile as ListedFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table

from millpond.errors import QueryError
from millpond.storage.stores.fetching import open_input
from millpond.storage.tables import deleted_rows
from millpond.storage.tables.iceberg import catalogs, files, schemas
from millpond.storage.tables.model import ColumnBound, DataFile, EqualityDeletes, TableAddress, TableField, TableVersion

if TYPE_CHECKING:
    import pyarrow as pa

_OPERATORS: dict[str, Any] = {
    "<": e.LessThan,
    "<=": e.LessThanOrEqual,
    "=": e.EqualTo,
    ">=": e.GreaterThanOrEqual,
    ">": e.GreaterThan,
}


def entries(table: Table, manifest: ManifestFile) -> Iterator[tuple[ListedFile, int]]:
    """Each current file with its sequence number. One at a time, where pyiceberg would hold all their statistics."""
    with AvroFile[ManifestEntry](
        table.io.new_input(manifest.manifest_path),
        MANIFEST_ENTRY_SCHEMAS[DEFAULT_READ_VERSION],
        read_types={-1: ManifestEntry, 2: ListedFile},
        read_enums={0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent},
    ) as reader:
        for entry in reader:
            if entry.status != ManifestEntryStatus.DELETED:
                entry.data_file.spec_id = manifest.partition_spec_id
                number = manifest.sequence_number if entry.sequence_number is None else entry.sequence_number
                yield entry.data_file, number or 0


def _snapshot(address: TableAddress) -> tuple[Table, files.StoreIO, Schema, list[ManifestFile]]:
    assert address.head
    table = catalogs.table_at(address.head.path)
    assert isinstance(table.io, files.StoreIO)
    scan = table.scan(snapshot_id=address.version)
    schema, snapshot = scan.projection(), scan.snapshot()
    return table, table.io, schema, snapshot.manifests(table.io) if snapshot else []


def opened(address: TableAddress, folder: str) -> TableVersion:
    table, store, schema, manifests = _snapshot(address)
    definition, data, by_position, by_value = schemas.definition_of(table.metadata, schema), [], {}, []
    shared: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    for file, sequence in (entry for manifest in manifests for entry in entries(table, manifest)):
        _check(file)
        fields, path = definition.specs[file.spec_id], store.path(file.file_path)
        partition = tuple(schemas.text_of(file.partition[n], each.type) for n, each in enumerate(fields))
        partition = shared.setdefault(partition, partition)
        if file.content == DataFileContent.DATA:
            data.append(DataFile(path, file.file_size_in_bytes, file.record_count, file.spec_id, partition, sequence))
        elif file.content == DataFileContent.POSITION_DELETES:
            by_position[path] = file.file_format, sequence
        else:
            scope = (file.spec_id, partition) if any(each.transform != "void" for each in fields) else None
            by_value.append(EqualityDeletes(path, tuple(file.equality_ids or ()), sequence, scope))
    data.sort(key=lambda file: (file.spec, str(file.partition), file.sequence, file.path))
    counted, name = deleted_rows.gathered(data, _deleted(store, data, by_position), folder)
    oldest = min((file.sequence for file in data), default=0)
    by_value = [each for each in by_value if each.sequence > oldest]
    lacking = {number for each in by_value for number in each.ids} - {column.id for column in definition.columns}
    if refusal := not address.catalog and catalogs.folder_refusal(table, address):
        definition = replace(definition, refusals={"add": refusal, **definition.refusals})
    dropped = tuple(_dropped(table, number) for number in sorted(lacking))
    identity = str(table.metadata.table_uuid)
    return TableVersion(address, identity, data_folder(table), definition, counted, name, tuple(by_value), dropped)


def data_folder(table: Table) -> str:
    return files.plain_path(table.location_provider().data_path).rstrip("/")


def _check(file: ListedFile) -> None:
    if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
        raise QueryError(f"it has {file.file_format.value} files, and Millpond reads only Parquet")
    if file.key_metadata:
        raise QueryError("its files are encrypted, and Millpond has no key")


def _dropped(table: Table, number: int) -> TableField:
    for schema in reversed(table.metadata.schemas):
        for each in (each for each in schema.fields if each.field_id == number):
            return schemas.table_field(each)
    raise QueryError(f"it has equality deletes on the nested field {number}, which Millpond cannot apply")


def _deleted(
    store: files.StoreIO, data: Sequence[DataFile], deletes: dict[str, tuple[FileFormat, int]]
) -> Iterator[tuple[int, "pa.Array"]]:
    numbers = {file.path: number for number, file in enumerate(data)} if deletes else {}
    for path, (file_format, sequence) in deletes.items():
        for target, positions in _vectors(path) if file_format == FileFormat.PUFFIN else _positions(path):
            if (number := numbers.get(store.path(target))) is not None and data[number].sequence <= sequence:
                yield number, positions


def _vectors(path: str) -> Iterator[tuple[str, "pa.Array"]]:
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    if not (payload := files.read(path)).startswith(b"PFA1"):
        raise QueryError(f"its deletion vector {path} is not in a Puffin file, as Iceberg requires")
    for vector in deletion_vectors_from_puffin_file(PuffinFile(payload)):
        yield vector.referenced_data_file, vector.to_vector()


def _positions(path: str) -> Iterator[tuple[str, "pa.Array"]]:
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    with open_input(path) as file:
        for batch in pq.ParquetFile(file).iter_batches(columns=["file_path", "pos"], use_threads=False):
            runs, start = pc.run_end_encode(batch["file_path"]), 0
            for target, stop in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
                yield target, batch["pos"][start:stop]
                start = stop


def kept_files(address: TableAddress, clauses: Sequence[Sequence[ColumnBound]]) -> list[str] | None:
    table, store, schema, manifests = _snapshot(address)
    condition: e.BooleanExpression = e.AlwaysTrue()
    for clause in clauses:
        terms = [_OPERATORS[each.operator](each.column.name, each.value) for each in clause]
        condition = e.And(condition, e.Or(*terms) if terms[1:] else terms[0])
    by_statistics, kept = visitors._InclusiveMetricsEvaluator(schema, condition, include_empty_files=True).eval, []
    for manifest in (manifest for manifest in manifests if manifest.content == ManifestContent.DATA):
        spec = table.specs()[manifest.partition_spec_id]
        projected = visitors.inclusive_projection(schema, spec)(condition)
        if visitors.manifest_evaluator(spec, schema, projected)(manifest):
            by_partition = visitors.expression_evaluator(Schema(*spec.partition_type(schema).fields), projected, True)
            found = (file for file, _ in entries(table, manifest) if by_partition(file.partition))
            kept += [store.path(file.file_path) for file in found if by_statistics(file)]
    return kept
