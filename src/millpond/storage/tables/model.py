"""A table of either format as plain values.

A value in them is text that DuckDB casts to the column's type, as `values.py` writes it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from millpond.datatype import DataType
from millpond.records import dataclass
from millpond.storage.stores.remote import redacted
from millpond.tasks import FileStamp

Format = Literal["delta", "iceberg"]
#: A row's id is its file's place in the table's list, followed by this many bits for its place in the file.
ROW_BITS = 40
IDENTITY = "identity"


@dataclass(frozen=True)
class TableAddress:
    format: Format
    #: Its folder, one of its metadata files, or its name in the catalog.
    location: str
    catalog: str | None = None
    catalog_properties: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    #: The newest entry of its log when it was located. For Iceberg that is the metadata file to read.
    head: FileStamp | None = None
    #: A Delta version or an Iceberg snapshot, if not the current one.
    version: int | None = None
    timestamp: datetime | None = None

    def __str__(self) -> str:
        name = f"{self.catalog}.{self.location}" if self.catalog else redacted(self.location)
        return f"the {self.format.title()} table {name}"


@dataclass(frozen=True)
class TableField:
    name: str
    type: DataType
    id: int | None = None
    #: What it is called in files that are read by name. Writers use the first.
    stored_names: tuple[str, ...] = ()
    is_required: bool = False
    #: Its value in files that are older than it, and in new rows that give none.
    initial_default: str | None = None
    write_default: str | None = None
    #: The SQL that it is computed by.
    generation: str | None = None
    children: tuple["TableField", ...] = ()

    def walk(self) -> Iterator["TableField"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class PartitionField:
    name: str
    #: The position of the column that it is made from; None if that is nested, or has been dropped.
    column: int | None
    type: DataType
    transform: str = IDENTITY


@dataclass(frozen=True)
class TableDefinition:
    """All that new files must agree with. Two writers whose definitions differ are in conflict."""

    columns: tuple[TableField, ...]
    #: Each way in which it has been partitioned, by number, and the one for new files.
    specs: Mapping[int, tuple[PartitionField, ...]]
    spec: int = 0
    #: Whether files are read by the ids of their fields.
    has_ids: bool = False
    #: Whether some files may lack those, as the ones that were imported do.
    has_name_mapping: bool = False
    #: Whether its files have the columns that it is partitioned by.
    stores_partitions: bool = True
    #: The SQL that each row must meet, by its name.
    constraints: Mapping[str, str] = field(default_factory=dict)
    #: Why Millpond may not add files, remove them, or replace them by changed ones.
    refusals: Mapping[Literal["add", "remove", "rewrite"], str] = field(default_factory=dict)
    compression: str = "snappy"
    file_size: int | None = None

    @property
    def partitioning(self) -> tuple[PartitionField, ...]:
        return self.specs[self.spec]


class DataFile(NamedTuple):
    """A tuple, since a table may have 100,000."""

    path: str
    size: int
    rows: int | None
    spec: int
    partition: tuple[str | None, ...]
    sequence: int = 0
    #: How many of its rows have been deleted by their position.
    deleted: int = 0


class EqualityDeletes(NamedTuple):
    """Its rows delete those that equal them in these fields, from older files."""

    path: str
    ids: tuple[int, ...]
    sequence: int
    #: The spec and partition that it is for; None for all.
    scope: tuple[int, tuple[str | None, ...]] | None


@dataclass(frozen=True, eq=False)
class TableVersion:
    #: One that always gives this version.
    address: TableAddress
    #: The table's own id, which a new table in its place would not have.
    identity: str
    #: The folder for new files.
    folder: str
    definition: TableDefinition
    files: tuple[DataFile, ...] = ()
    #: A Parquet file with the `id` of each row that is deleted by its position.
    deleted_rows: str | None = None
    equality_deletes: tuple[EqualityDeletes, ...] = ()
    #: The columns that those need, though the table no longer has them.
    dropped: tuple[TableField, ...] = ()

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files] + [file.path for file in self.equality_deletes]


class NewFile(NamedTuple):
    path: str
    size: int
    partition: tuple[str | None, ...]


class ColumnBound(NamedTuple):
    """A comparison of a column with a constant."""

    column: TableField
    operator: str
    value: Any
