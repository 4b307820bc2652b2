"""What an executor is asked to do with a table's library. Each reply is one row with one value."""

from enum import Enum

from millpond.datatype import DataType
from millpond.records import dataclass
from millpond.storage.tables.model import ColumnBound, NewFile, TableAddress, TableDefinition
from millpond.tasks.questions import TableRequest

Columns = tuple[tuple[str, DataType], ...]


@dataclass(frozen=True)
class Locate(TableRequest):
    """The address with its `head` as it is now; None if there is no table."""

    address: TableAddress


@dataclass(frozen=True)
class Open(TableRequest):
    """The `TableVersion` of a located table. Its deleted rows are written to a new folder under `folder`."""

    address: TableAddress
    folder: str


@dataclass(frozen=True)
class KeptFiles(TableRequest):
    """The paths of the files that may have a row which meets a bound of each clause; None for all."""

    address: TableAddress
    clauses: tuple[tuple[ColumnBound, ...], ...]


@dataclass(frozen=True)
class Design(TableRequest):
    """The `TableVersion`, without files, that the table has once it is made with these columns, or has gained them."""

    address: TableAddress
    columns: Columns
    partition_by: tuple[str, ...]


@dataclass(frozen=True)
class TableCommit(TableRequest):
    """An `Outcome`. It commits only on top of the address's `head`, and makes the table if there is none."""

    address: TableAddress
    definition: TableDefinition
    #: As in `Design`.
    columns: Columns
    partition_by: tuple[str, ...]
    added: tuple[NewFile, ...]
    removed: frozenset[str]
    removes_all: bool
    #: A commit with this key is made only once.
    key: str
    #: Whether a later run of the program may ask for the key.
    is_lasting: bool
    statement: str


class Outcome(Enum):
    COMMITTED = "committed"
    #: The key was there, with other files than these.
    REPEATED = "repeated"
    #: Another writer came first, and nothing was done.
    OVERTAKEN = "overtaken"
