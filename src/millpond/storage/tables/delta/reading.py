"""A Delta table's version: its files, its deleted rows, and which files a filter leaves."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from millpond.sqltext import identifier, literal
from millpond.storage.paths.names import without_file_scheme
from millpond.storage.stores import remote
from millpond.storage.tables import deleted_rows
from millpond.storage.tables.delta.schemas import definition_of
from millpond.storage.tables.model import ColumnBound, DataFile, TableAddress, TableDefinition, TableVersion
from millpond.storage.tables.values import as_text

# deltalake writes the statistics of a decimal as a float, which keeps only so many digits.
_EXACT_DIGITS = 15


def storage_options(location: str) -> dict[str, str]:
    """So that the log is reached as the data files are."""
    if not remote.is_s3(location):
        return {}
    endpoint, region, keys = remote.filesystem(location)[0].client.settings
    names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
    options = dict(zip(names, keys, strict=True)) if keys else {"aws_skip_signature": "true"}
    options |= {"aws_region": region or "us-east-1", "aws_conditional_put": "etag"}
    if not endpoint.endswith(".amazonaws.com"):
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(endpoint.startswith("http:")).lower()}
    return {name: value for name, value in options.items() if value}


def load(address: TableAddress) -> DeltaTable:
    newest = int(address.head.path.rpartition("/")[2][:20]) if address.head else None
    version = newest if address.version is None else address.version
    table = DeltaTable(address.location, version, storage_options(address.location))
    if address.timestamp:
        table.load_as_version(address.timestamp)
    return table


def opened(address: TableAddress, folder: str) -> TableVersion:
    table = load(address)
    definition, actions = definition_of(table), add_actions(table)
    files = sorted(data_files(address.location, definition, actions))
    has_vectors = "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < len(files)
    counted, name = deleted_rows.gathered(files, _deleted(table, address, files) if has_vectors else (), folder)
    pinned = replace(address, version=table.version(), timestamp=None)
    return TableVersion(pinned, str(table.metadata().id), address.location, definition, counted, name)


def add_actions(table: DeltaTable) -> pa.Table:
    return pa.table(table.get_add_actions())


def data_files(root: str, definition: TableDefinition, actions: pa.Table) -> Iterator[DataFile]:
    if not actions.num_rows:
        return
    columns = [actions[name].to_pylist() for name in ("path", "size_bytes", "num_records")]
    names = [definition.columns[each.column or 0].name for each in definition.partitioning]
    flat = actions.select(["partition"]).flatten() if names else None
    values = [map(as_text, flat[f"partition.{name}"].to_pylist()) for name in names if flat is not None]
    shared: dict[tuple[str | None, ...], tuple[str | None, ...]] = {}
    for path, size, rows, partition in zip(*columns, zip(*values, strict=True) if values else itertools.repeat(())):  # noqa: B905
        yield DataFile(full_path(root, path), size, rows, 0, shared.setdefault(partition, partition))


def full_path(root: str, logged: str) -> str:
    path = without_file_scheme(unquote(logged))
    return path if remote.is_url(path) or path.startswith("/") else f"{root}/{path}"


def _deleted(table: DeltaTable, address: TableAddress, files: Sequence[DataFile]) -> Iterator[tuple[int, pa.Array]]:
    import pyarrow.compute as pc

    numbers = {file.path: number for number, file in enumerate(files)}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, keeps in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            number = numbers[full_path(address.location, path.removeprefix(table.table_uri.rstrip("/") + "/"))]
            yield number, pc.indices_nonzero(pc.invert(keeps.values))


def kept_files(address: TableAddress, clauses: Sequence[Sequence[ColumnBound]]) -> list[str] | None:
    exact = [clause for clause in clauses if all(each.column.type.precision <= _EXACT_DIGITS for each in clause)]
    if not exact:
        return None
    table, text = load(address), " AND ".join(f"({' OR '.join(map(_condition, clause))})" for clause in exact)
    root = without_file_scheme(unquote(table.table_uri)).rstrip("/")
    paths = table.file_uris(file_pruning_predicate=text)
    return [address.location + path.removeprefix(root) if path.startswith(f"{root}/") else path for path in paths]


def _condition(bound: ColumnBound) -> str:
    value: Any = literal(bound.value) if isinstance(bound.value, str) else as_text(bound.value)
    return f"{identifier(bound.column.name)} {bound.operator} {value}"
