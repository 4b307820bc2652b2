"""The types of statement, each with all that its running needs to know.

They come in five families: query, setting, definition, write and transaction. `statements.py` gives a statement its
type, once. After that its text is only handed to DuckDB, and its label only shown.
"""

from dataclasses import replace
from typing import Literal

from millpond.records import dataclass

#: Where TEMP objects go. A session's whole database is temporary, and DuckDB's own would die with one executor.
TEMPORARY_SCHEMA = "memory.main"


@dataclass(frozen=True)
class Select:
    """A query that changes nothing."""

    query: str

    @property
    def whole(self) -> "WholeWrite":
        """For one that proves to change something after all, as by advancing a sequence."""
        return WholeWrite(self.query, "SELECT", returns_rows=True, changes_rows=True)


@dataclass(frozen=True)
class Definition:
    """A CREATE, ALTER or DROP of something in the catalog."""

    text: str
    label: str
    #: Whether what it does to the tables' rows, now or later, follows from its text.
    is_known: bool = False
    collates: bool = False
    #: The name of a TEMP object.
    temporary: str | None = None
    creates_or_drops: bool = True
    is_sequence: bool = False
    defines_macro: bool = False
    #: Where in the text the query of a view starts.
    view_start: int | None = None
    #: The table on which it builds an index, as SQL.
    table: str | None = None


@dataclass(frozen=True)
class WholeWrite:
    """Any other statement that DuckDB runs as it is, and that may change tables or files."""

    text: str
    label: str
    returns_rows: bool = False
    #: Whether it surely changes a table or a sequence.
    changes_rows: bool = False
    #: A CALL, PRAGMA, VACUUM or EXPLAIN, which need not move any rows, and may checkpoint.
    is_command: bool = False
    #: Whether it makes tables whose definitions are not in its text.
    imports: bool = False
    #: The files that a COPY or an IMPORT names.
    paths: tuple[str, ...] = ()
    #: The table whose rows it changes, as SQL, if that is plain to see.
    table: str | None = None


@dataclass(frozen=True)
class Fill:
    """`CREATE TABLE ... AS` or `INSERT INTO ...`, and the query that follows it."""

    head: str
    query: str
    #: The same statement in one piece.
    whole: Definition | WholeWrite
    #: Those that an INSERT lists; None if it goes by name.
    columns: tuple[str, ...] | None = ()


#: Which rows a clause is for: pairs that match, or those of one side that match none of the other's.
Match = Literal["both", "source", "target"]


@dataclass(frozen=True)
class Clause:
    """A WHEN clause of a MERGE. Its expressions are SQL."""

    match: Match
    action: Literal["update", "insert", "delete", "nothing", "error"]
    condition: str | None = None
    #: By default, all of the table's.
    columns: tuple[str, ...] | None = None
    #: One for each column, with None for its default; or an error's message. By default, the source's columns.
    values: tuple[str | None, ...] | None = None
    by_name: bool = False


@dataclass(frozen=True)
class OnConflict:
    """What an INSERT does with a row whose key is taken."""

    #: Empty for any of the table's keys.
    key: tuple[str, ...]
    #: Without values it replaces the row.
    clause: Clause


@dataclass(frozen=True)
class Change:
    """An UPDATE, DELETE or MERGE, or an INSERT with ON CONFLICT or RETURNING, in the terms of a MERGE.

    Its parts are the user's own SQL, with a number for each `?`.
    """

    whole: WholeWrite
    #: The WITH clause, or nothing.
    prefix: str
    table: str
    alias: str | None
    clauses: tuple[Clause, ...]
    #: What follows FROM or USING, or the query of an INSERT.
    source: str | None = None
    #: The condition of WHERE; or for a MERGE, its ON or USING with that word.
    condition: str | None = None
    conflict: OnConflict | None = None
    returning: str | None = None


@dataclass(frozen=True)
class Copy:
    """`COPY ... TO` a path."""

    query: str
    path: str
    #: All the text after the path.
    options: str
    #: The names of the options that are given, and not switched off, and that of the format.
    option_words: frozenset[str]
    partition_by: tuple[str, ...]
    whole: WholeWrite
    #: Whether `path` is SQL that gives the path.
    is_computed: bool = False
    #: Whether only DuckDB can run it, in one piece. A flag that is an expression is then among the `option_words`.
    is_whole: bool = False

    @property
    def writes_folder(self) -> bool:
        return bool(self.option_words & {"partition_by", "per_thread_output", "file_size_bytes", "row_groups_per_file"})

    @property
    def overwrites(self) -> bool:
        return "overwrite" in self.option_words

    @property
    def may_add_files(self) -> bool:
        return bool(self.option_words & {"append", "overwrite_or_ignore"})

    @property
    def surely_appends(self) -> bool:
        """With OVERWRITE_OR_IGNORE the old files may all be replaced, and partition columns may be an expression."""
        return "append" in self.option_words and (bool(self.partition_by) or "partition_by" not in self.option_words)

    @property
    def names_parquet(self) -> bool:
        return "parquet" in self.option_words


@dataclass(frozen=True)
class Setting:
    """A SET, RESET or USE, or a PRAGMA or CALL that switches something in the connection."""

    text: str
    #: In lower case; USE sets `search_path`.
    name: str


@dataclass(frozen=True)
class Variable:
    """`SET VARIABLE name = value`, with both as SQL."""

    name: str
    value: str


@dataclass(frozen=True)
class Extension:
    """An INSTALL or a LOAD."""

    text: str
    loads: bool


@dataclass(frozen=True)
class Secret:
    """A CREATE SECRET or a DROP SECRET."""

    text: str
    #: Whether it creates one that is not PERSISTENT.
    is_temporary: bool


@dataclass(frozen=True)
class Attachment:
    """An ATTACH, a DETACH or an ALTER DATABASE."""

    text: str
    detaches: bool = False
    #: Those of an ATTACH as SQL, unless they say no more than that it is DuckDB's, and whether it is read-only.
    options: str = ""


@dataclass(frozen=True)
class Transaction:
    action: Literal["begin", "commit", "rollback"]
    is_read_only: bool = False


@dataclass(frozen=True)
class Prepare:
    text: str
    name: str
    collates: bool


@dataclass(frozen=True)
class Execute:
    """An EXECUTE, or an EXPLAIN of one."""

    text: str
    name: str


@dataclass(frozen=True)
class Deallocate:
    name: str


#: What changes a connection rather than a database.
AnySetting = Setting | Variable | Extension | Secret | Attachment | Prepare | Deallocate
#: What may change the rows of a table, or write files.
AnyWrite = WholeWrite | Fill | Change | Copy | Execute
Statement = Select | AnySetting | Definition | AnyWrite | Transaction


def text_of(statement: Statement) -> str:
    """To be shown."""
    match statement:
        case Select():
            return statement.query
        case Fill() | Change() | Copy():
            return statement.whole.text
        case Variable():
            return f"SET VARIABLE {statement.name}"
        case Transaction():
            return statement.action.upper()
        case Deallocate():
            return f"DEALLOCATE {statement.name}"
    return statement.text


def changes_database(statement: Statement) -> bool:
    """Whether it surely changes a table, or a definition that is not TEMP."""
    match statement.whole if isinstance(statement, Fill | Change) else statement:
        case Definition(temporary=None) | WholeWrite(changes_rows=True):
            return True
    return False


def for_binding(statement: Statement) -> Statement | None:
    """As much of it as later statements need in order to bind. That moves no rows, and leaves nothing lasting."""
    match statement:
        case Fill(whole=Definition()):
            return replace(statement, query=f"FROM (\n{statement.query}\n) LIMIT 0")
        case Definition(creates_or_drops=True) | Extension(loads=True) | Secret(is_temporary=True):
            return statement
        case Setting() | Variable() | Attachment():
            return statement
    return None
