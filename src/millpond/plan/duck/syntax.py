"""DuckDB's parser, as a library: text to syntax tree and back. Nothing is bound or evaluated in this process.

The client loads only DuckDB's extension module. The package around it takes four times as long to import.
"""

import json
import os
import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import _duckdb

from millpond.errors import QueryError

Node = dict[str, Any]

_lock = threading.Lock()
_NUL = os.urandom(16).hex()


class NotUnderstood(Exception):
    """SQL that the planner leaves to DuckDB whole. The message says what it is."""


@cache
def _parser() -> _duckdb.DuckDBPyConnection:
    return _duckdb.connect(config={"threads": 1, "async_threads": 0, "enable_external_access": False})


def start_parser() -> None:
    """Connect in the background. That takes as long as loading a hundred modules, and needs no GIL."""

    def connect() -> None:
        with _lock:
            _parser()

    threading.Thread(target=connect, name="millpond-parser", daemon=True).start()


def _call(function: str, text: str) -> str:
    with _lock:
        result: str = _parser().execute(f"SELECT {function}($1)", [text]).fetchall()[0][0]
    return result


def statements(script: str) -> list[_duckdb.Statement]:
    try:
        with _lock:
            return _parser().extract_statements(script)
    except _duckdb.Error as error:
        raise QueryError(str(error)) from None


def parse(query: str) -> Node:
    tree = json.loads(_call("json_serialize_sql", query))
    if tree["error"] or len(tree["statements"]) != 1:
        raise NotUnderstood(tree.get("error_message", "more than one statement"))
    node: Node = tree["statements"][0]["node"]
    return node


def query_text(node: Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": node}]})
    # DuckDB would cut a string at its first NUL.
    marked = re.sub(r"\\(u0000|\\)", lambda m: _NUL if m[1] == "u0000" else m[0], tree) if r"\u0000" in tree else tree
    return _call("json_deserialize_sql", marked).replace(_NUL, "\0")


def expression_text(node: Node) -> str:
    return query_text({**_template("SELECT 1"), "select_list": [{**node, "alias": ""}]}).removeprefix("SELECT ")


def table_text(node: Node) -> str:
    bare = {**node, "alias": "", "column_name_alias": []}
    return query_text({**_template("SELECT 1"), "from_table": bare}).removeprefix("SELECT 1 FROM ")


def table_node(text: str) -> Node:
    node: Node = parse(f"SELECT 1 FROM {text}")["from_table"]
    return node


def column_node(name: str) -> Node:
    return {**_template("SELECT x")["select_list"][0], "column_names": [name]}


def descendants(value: Any) -> Iterator[Node]:
    """Every node in a tree, parents first."""
    if isinstance(value, dict):
        yield value
        value = value.values()
    elif not isinstance(value, list):
        return
    for item in value:
        if isinstance(item, dict | list):
            yield from descendants(item)


def first_select(node: Node) -> Node:
    """The query block that names a query's columns."""
    while node["type"] != "SELECT_NODE":
        node = node["children"][0] if "children" in node else node["left"]
    return node


def common_tables(node: Node) -> list[Node]:
    entries: list[Node] = (node.get("cte_map") or {}).get("map", [])
    return entries


@cache
def _template(query: str) -> Node:
    return parse(query)
