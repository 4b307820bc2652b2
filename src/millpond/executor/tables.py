"""Requests to the library of a Delta or Iceberg table."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import _duckdb

from millpond.errors import QueryError
from millpond.executor.ceiling import lift
from millpond.storage.paths import table_formats
from millpond.storage.stores.remote import reaching
from millpond.storage.tables.model import ColumnBound, TableAddress
from millpond.storage.tables.requests import Design, KeptFiles, Locate, Open, TableCommit
from millpond.storage.tables.values import text_sql
from millpond.tasks import Result
from millpond.tasks.questions import TableRequest

_AS_NUMBERS = ("BOOLEAN", "DECIMAL", "DOUBLE")
_AS_TEXT = ("VARCHAR", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")


class _Absent:
    """Makes an import fail. A None in `sys.modules` does too, but pyarrow's compiled code takes it for the module."""

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name, name=name)


def answer(connection: _duckdb.DuckDBPyConnection, request: TableRequest, new_folder: Callable[[str], str]) -> Result:
    lift()  # the libraries start threads, and abort where an allocation fails; the worker's watch holds the limit
    if absent := [name for name in ("numpy", "pandas") if sys.modules.get(name, sys) is None]:
        sys.meta_path.insert(0, _Absent([name for name in absent if not sys.modules.pop(name)]))
    assert isinstance(request, Locate | Open | KeptFiles | Design | TableCommit)
    address, verb = request.address, "write to" if isinstance(request, Design | TableCommit) else "read"
    library = f"millpond.storage.tables.{address.format}.{'reading' if verb == 'read' else 'writing'}"
    try:
        with reaching(str(address), verb):
            match request:
                case Locate():
                    return Result(((_located(address),),))
                case Open():
                    version = import_module(library).opened(address, folder := new_folder(request.folder))
                    return Result(((version,),), folder=folder)
                case KeptFiles():
                    return Result(((_kept_files(connection, request, library),),))
                case Design():
                    return Result(((import_module(library).designed(request),),))
                case TableCommit():
                    return Result(((import_module(library).commit(request),),))
    except QueryError as error:
        raise (error if str(error).startswith("cannot ") else QueryError(f"cannot {verb} {address}: {error}")) from None


def _located(address: TableAddress) -> TableAddress | None:
    if address.catalog:
        head = import_module("millpond.storage.tables.iceberg.catalogs").head_in_catalog(address)
    else:
        find = table_formats.delta_head if address.format == "delta" else table_formats.iceberg_head
        head = find(address.location)
    return replace(address, head=head) if head else None


def _kept_files(connection: _duckdb.DuckDBPyConnection, request: KeptFiles, library: str) -> object:
    valued = ([_with_value(connection, bound) for bound in clause] for clause in request.clauses)
    if not (clauses := [clause for clause in valued if all(clause)]):
        return None
    try:
        return import_module(library).kept_files(request.address, clauses)
    except MemoryError:
        raise
    except Exception:  # a constant that the library has no value for, which only costs time
        return None


def _with_value(connection: _duckdb.DuckDBPyConnection, bound: ColumnBound) -> ColumnBound | None:
    """None unless the library compares as DuckDB does. For it NaN is the greatest number, but no file's bound."""
    data_type = bound.column.type
    value = data_type.cast("$1")
    if not (data_type.is_integer or data_type.kind in _AS_NUMBERS + _AS_TEXT):
        return None
    text = text_sql(value, data_type) if data_type.kind in _AS_TEXT else value
    ((found,),) = connection.execute(f"SELECT {text}", [bound.value]).fetchall()
    if isinstance(found, float) and (bound.operator.startswith(">") or not math.isfinite(found)):
        return None
    return bound._replace(value=found)
