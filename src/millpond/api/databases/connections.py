"""What drivers differ in: making a connection, quoting a name, and starting a transaction."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from millpond.errors import MillpondError, QueryError
from millpond.sqltext import identifier
from millpond.storage.stores.extras import missing
from millpond.storage.stores.remote import redacted

_URI = re.compile(r"([a-z0-9]+)(?:\+\w+)?://(.*)", re.DOTALL)


class DatabaseLink:
    def __init__(self, connection: Any) -> None:
        if not hasattr(connection, "cursor") and hasattr(connection, "connection"):  # SQLAlchemy's
            connection = connection.connection
        self.connection = getattr(connection, "dbapi_connection", connection)
        if not hasattr(self.connection, "cursor"):
            raise TypeError(
                f"expected a connection, a URI or a function that connects, not {type(connection).__name__}"
            )
        packages = (kind.__module__.partition(".")[0].lstrip("_") for kind in type(self.connection).__mro__)
        self.driver = next((name for name in packages if hasattr(sys.modules.get(name), "paramstyle")), "")
        self.is_adbc = hasattr(self.connection, "adbc_get_info")
        vendor = str(self.connection.adbc_get_info()["vendor_name"]).lower() if self.is_adbc else self.driver.lower()
        self.is_postgres = vendor.startswith(("postgres", "psycopg", "pg8000"))
        self.is_mysql, self.is_sqlite = "mysql" in vendor or "mariadb" in vendor, "sqlite" in vendor

    def cursor(self) -> contextlib.AbstractContextManager[Any]:
        """DuckDB's would be another connection, which sees neither this one's transaction nor its temporary tables."""
        is_own = self.driver == "duckdb"
        return contextlib.nullcontext(self.connection) if is_own else contextlib.closing(self.connection.cursor())

    def execute(self, statement: str) -> None:
        with self.cursor() as cursor:
            cursor.execute(statement)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        with self.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())

    def quoted(self, name: str) -> str:
        return f"`{name.replace('`', '``')}`" if self.is_mysql else identifier(name)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Where the connection would commit each statement, one is begun. Otherwise its own is ended."""
        own = self.connection
        is_idle = self.driver == "duckdb" or (self.driver == "sqlite3" and not own.in_transaction)
        begins = is_idle or getattr(own, "autocommit", None) is True or getattr(own, "_autocommit", None) is True
        if begins or (self.is_mysql and not self.is_adbc):
            self.execute("BEGIN")
        try:
            yield
            self.execute("COMMIT") if begins else own.commit()
        except BaseException:
            with contextlib.suppress(Exception):  # the connection may be what has failed
                self.execute("ROLLBACK") if begins else own.rollback()
            raise


def factory_of(given: Any) -> Callable[[], Any] | None:
    """None for a connection."""
    if isinstance(given, str):
        return _for_uri(given)
    found: Callable[[], Any] | None = getattr(given, "raw_connection", None)  # SQLAlchemy's engine
    return found or (given if callable(given) and not hasattr(given, "cursor") else None)


def _for_uri(uri: str) -> Callable[[], Any]:
    scheme, rest = found.groups() if (found := _URI.fullmatch(uri)) else ("", "")
    if scheme == "sqlite":
        return functools.partial(
            import_module("sqlite3").connect, unquote(rest.removeprefix("/")), check_same_thread=False
        )
    if scheme not in ("postgres", "postgresql"):
        raise QueryError(f"cannot connect to {redacted(uri)}: for any but postgresql:// and sqlite://, give a function")
    for module in ("adbc_driver_postgresql.dbapi", "psycopg", "psycopg2"):
        if find_spec(module.partition(".")[0]):
            return functools.partial(import_module(module).connect, f"postgresql://{rest}")
    raise missing("postgres", "adbc-driver-postgresql", "a PostgreSQL URI")


@contextlib.contextmanager
def linked(given: Any) -> Iterator[DatabaseLink]:
    """A connection that is made here is closed."""
    if (factory := factory_of(given)) is None:
        yield DatabaseLink(given)
        return
    with contextlib.closing(factory()) as connection:
        yield DatabaseLink(connection)


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    """Drivers share no class of errors."""
    try:
        yield
    except (MillpondError, MemoryError, TypeError):
        raise
    except Exception as error:
        raise QueryError(redacted(f"cannot {what}: {str(error).strip() or type(error).__name__}")) from error
