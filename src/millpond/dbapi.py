"""A connection as PEP 249 describes it, with that standard's names. Each statement commits, except after `BEGIN`."""

import contextlib
import datetime
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from millpond.api.frames import results
from millpond.api.session import Session
from millpond.errors import MillpondError, QueryError

apilevel, threadsafety, paramstyle = "2.0", 2, "qmark"
_Values = Sequence[Any] | Mapping[str, Any]
_Row = tuple[Any, ...]


class Warning(Exception): ...


class Error(MillpondError): ...


class InterfaceError(Error): ...


class DatabaseError(Error): ...


class DataError(DatabaseError): ...


class OperationalError(DatabaseError): ...


class IntegrityError(DatabaseError): ...


class InternalError(DatabaseError): ...


class ProgrammingError(DatabaseError): ...


class NotSupportedError(DatabaseError): ...


# By the words that DuckDB's messages start with.
_KINDS = {
    ("Conversion", "Out of Range", "Invalid Input"): DataError,
    ("Constraint",): IntegrityError,
    ("IO ", "HTTP", "cannot read", "cannot write"): OperationalError,
    ("Not implemented",): NotSupportedError,
    ("INTERNAL",): InternalError,
}


@contextlib.contextmanager
def _standard_errors() -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        kind = next((kind for words, kind in _KINDS.items() if str(error).startswith(words)), ProgrammingError)
        raise kind(str(error)) from error
    except MillpondError as error:
        raise OperationalError(str(error)) from error


class _TypeGroup:
    """Equal to the name of each of its types, which is a column's type code."""

    def __init__(self, names: str) -> None:
        self._names = names.split()

    def __eq__(self, other: object) -> bool:
        name = str(other)
        return other is self or (name.partition("(")[0].partition(" ")[0] in self._names and not name.endswith("]"))

    def __hash__(self) -> int:
        return id(self)


STRING, BINARY, ROWID = _TypeGroup("VARCHAR ENUM"), _TypeGroup("BLOB"), _TypeGroup("")
NUMBER = _TypeGroup(
    "TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT UHUGEINT FLOAT DOUBLE DECIMAL"
)
DATETIME = _TypeGroup("DATE TIME TIME_NS TIMESTAMP TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS")
Date, Time, Timestamp, Binary = datetime.date, datetime.time, datetime.datetime, bytes
DateFromTicks, TimestampFromTicks = Date.fromtimestamp, Timestamp.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return Timestamp.fromtimestamp(ticks).time()


class Cursor:
    """It holds a few thousand rows at a time, however many its query has."""

    def __init__(self, connection: "DatabaseConnection") -> None:
        self.connection, self.arraysize, self.rowcount = connection, 1, -1
        self.description: list[tuple[Any, ...]] | None = None
        self._batches: Generator[list[_Row], None, None] | None = None
        self._rows: Iterator[_Row] = iter(())
        self._is_closed = False

    def execute(self, operation: str, parameters: _Values | None = None) -> Self:
        session = self._reset()
        with _standard_errors():
            frame, has_rows = session._run(operation, parameters or None, {})
            if not has_rows:
                ((self.rowcount,),) = frame.rows()
                return self
            self._batches = results.tuples(frame)
            # The query starts now, so that it sees the tables as they are now.
            self._rows = itertools.chain(next(self._batches, []), itertools.chain.from_iterable(self._batches))
            self.description = [(name, kind, *[None] * 5) for name, kind in frame.schema]
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[_Values]) -> Self:
        counts = [self.execute(operation, parameters).rowcount for parameters in seq_of_parameters]
        self.rowcount = -1 if -1 in counts else sum(counts)
        return self

    def fetchone(self) -> _Row | None:
        return next(iter(self._fetched(1)), None)

    def fetchmany(self, size: int | None = None) -> list[_Row]:
        return self._fetched(self.arraysize if size is None else size)

    def fetchall(self) -> list[_Row]:
        return self._fetched(None)

    def __iter__(self) -> Iterator[_Row]:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: object) -> None:
        """The standard allows this to do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """The standard allows this to do nothing."""

    def close(self) -> None:
        """Ends its query."""
        self._is_closed = True
        if self._batches:
            self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetched(self, count: int | None) -> list[_Row]:
        self._session()
        if self.description is None:
            raise ProgrammingError("there are no rows to fetch: the last statement was not a query")
        with _standard_errors():
            return list(itertools.islice(self._rows, count))

    def _reset(self) -> Session:
        if self._batches:
            self._batches.close()
        self.description, self.rowcount, self._batches = None, -1, None
        return self._session()

    def _session(self) -> Session:
        if self._is_closed:
            raise InterfaceError("the cursor is closed")
        return self.connection.session


class DatabaseConnection:
    """At the end of a `with` block it commits, or rolls back after an error, and closes."""

    Warning, Error, InterfaceError, DatabaseError, DataError = Warning, Error, InterfaceError, DatabaseError, DataError
    OperationalError, IntegrityError, InternalError = OperationalError, IntegrityError, InternalError
    ProgrammingError, NotSupportedError = ProgrammingError, NotSupportedError

    def __init__(self, session: Session) -> None:
        self._own: Session | None = session

    @property
    def session(self) -> Session:
        """The one that it runs in, for frames and statistics."""
        if self._own is None:
            raise InterfaceError("the connection is closed")
        return self._own

    def cursor(self) -> Cursor:
        (cursor := Cursor(self))._session()
        return cursor

    def execute(self, operation: str, parameters: _Values | None = None) -> Cursor:
        """On a new cursor."""
        return self.cursor().execute(operation, parameters)

    def executemany(self, operation: str, seq_of_parameters: Iterable[_Values]) -> Cursor:
        return self.cursor().executemany(operation, seq_of_parameters)

    def commit(self) -> None:
        self._end("COMMIT")

    def rollback(self) -> None:
        self._end("ROLLBACK")

    def close(self) -> None:
        self.session.close()
        self._own = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._own is not None:
            with contextlib.closing(self):
                self._end("ROLLBACK" if kind else "COMMIT")

    def _end(self, statement: str) -> None:
        if self.session._connection.scripts.is_in_transaction:
            self.execute(statement)


def connect(database: Any = None, **settings: Any) -> DatabaseConnection:
    """A PEP 249 connection, in a session of its own with these settings. `millpond.dbapi` has the standard's names."""
    with _standard_errors():
        return DatabaseConnection(Session(database=database, **settings))
