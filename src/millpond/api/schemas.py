"""Types as users declare them for their functions."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from millpond.engine.relations import Schema
from millpond.engine.state import State
from millpond.errors import QueryError
from millpond.plan.duck import syntax
from millpond.sqltext import identifier
from millpond.tasks import ToTypes


def declared_schema(state: State, schema: Any) -> Schema:
    """From an Arrow or Polars schema, or a dict of names and types."""
    if hasattr(schema, "__arrow_c_schema__"):
        import pyarrow as pa

        schema = {field.name: field.type for field in pa.schema(schema)}
    if not isinstance(schema, Mapping) or not schema:
        raise QueryError(f"a schema is a dict of names and types, or an Arrow schema, not {schema!r}")
    return list(zip(map(str, schema), type_names(state, list(schema.values())), strict=True))


def type_names(state: State, declared: Sequence[Any]) -> tuple[str, ...]:
    """As DuckDB spells them, with the session's own types expanded."""
    if not declared:
        return ()
    nulls = ", ".join(f"{_typed_null(each)} AS {identifier(str(n))}" for n, each in enumerate(declared))
    with state.statements.held(write=False):
        return tuple(type_name for _, type_name in state.ask(f"SELECT {nulls}", ToTypes(), catalog=True))


def annotated_types(function: Callable[..., Any]) -> tuple[list[Any] | None, Any]:
    """The types of the parameters, if all are annotated, and of the result."""
    is_plain = inspect.isroutine(function) or hasattr(function, "func")
    try:
        signature = inspect.signature(function if is_plain else function.__call__, eval_str=True)  # type: ignore[operator]
    except (ValueError, NameError):
        return None, None
    parameters = list(signature.parameters.values())[isinstance(function, type) :]
    is_known = all(p.annotation is not p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
    returns = None if signature.return_annotation is signature.empty else signature.return_annotation
    return [p.annotation for p in parameters] if is_known else None, returns


def _typed_null(declared: Any) -> str:
    text = f"CAST(NULL AS {_type_text(declared)})"
    try:
        node = syntax.parse(f"SELECT {text}")
        (item,) = node["select_list"]
        if item["class"] == "CAST" and item["child"]["class"] == "CONSTANT":
            return syntax.expression_text(item)
    except (syntax.NotUnderstood, ValueError, KeyError):
        pass
    raise QueryError(f"{declared!r} is not a type")


def _type_text(declared: Any) -> str:
    if isinstance(declared, str):
        return declared
    if hasattr(declared, "__arrow_c_schema__"):
        import pyarrow as pa

        with duckdb.connect(config={"threads": 1}) as connection:
            return str(connection.from_arrow(pa.schema([("value", declared)]).empty_table()).types[0])
    if typing.get_origin(declared) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(declared) if option is not types.NoneType]
        declared = options[0] if len(options) == 1 else declared
    try:
        return _TIMES.get(getattr(declared, "__name__", "")) or str(DuckDBPyType(declared))
    except (duckdb.Error, TypeError):
        raise QueryError(f"{declared!r} is not a type") from None


_TIMES = {"date": "DATE", "datetime": "TIMESTAMP", "time": "TIME", "timedelta": "INTERVAL", "UUID": "UUID"}
