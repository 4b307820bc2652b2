"""What a plan's nodes share: their numbering, and the Python functions that their SQL may call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from millpond.sqltext import identifier


class UDFType(StrEnum):
    BOOLEAN = "BOOLEAN"
    TINYINT = "TINYINT"
    UTINYINT = "UTINYINT"
    SMALLINT = "SMALLINT"
    USMALLINT = "USMALLINT"
    INTEGER = "INTEGER"
    UINTEGER = "UINTEGER"
    BIGINT = "BIGINT"
    UBIGINT = "UBIGINT"
    HUGEINT = "HUGEINT"
    UUID = "UUID"
    FLOAT = "FLOAT"
    DOUBLE = "DOUBLE"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    TIMESTAMP_MS = "TIMESTAMP_MS"
    TIMESTAMP_NS = "TIMESTAMP_NS"
    TIMESTAMP_S = "TIMESTAMP_S"
    TIME = "TIME"
    TIME_TZ = "TIMETZ"
    TIMESTAMP_TZ = "TIMESTAMPTZ"
    VARCHAR = "VARCHAR"
    BLOB = "BLOB"
    BIT = "BIT"
    INTERVAL = "INTERVAL"


def UDFListType(child: str) -> str:
    return f"{child}[]"


def UDFMapType(key: str, value: str) -> str:
    return f"MAP({key}, {value})"


def UDFStructType(fields: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{identifier(name)} {kind}' for name, kind in fields.items())})"


def UDFAnyParameters() -> None:
    """For `params`: any number of values of any types."""


@dataclass(frozen=True)
class Function:
    name: str
    func: Callable[..., Any]
    params: tuple[Any, ...] | None
    return_type: Any
    use_arrow_type: bool


class Context:
    def __init__(self) -> None:
        self.udfs: dict[str, Function] = {}
        self._nodes = 0

    def create_function(
        self,
        name: str,
        func: Callable[..., Any],
        params: Sequence[Any] | None,
        return_type: Any,
        use_arrow_type: bool = False,
    ) -> str:
        """Let the plan's SQL call a Python function. Types are `UDFType`s, or DuckDB's names. Returns the name."""
        self.udfs[name] = Function(name, func, None if params is None else tuple(params), return_type, use_arrow_type)
        return name

    def _next_id(self) -> int:
        self._nodes += 1
        return self._nodes
