"""Pieces of SQL that users hand to a frame's verbs: expressions, sort keys and type names, each parsed alone.

Only what the parser accepted is printed again, so a piece cannot reach into the query that it is put in.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from millpond.plan.duck import syntax
from millpond.plan.duck.dialect import BUILT_IN
from millpond.plan.duck.expressions import rewrite
from millpond.plan.duck.syntax import Node, NotUnderstood
from millpond.plan.duck.tokens import tokens
from millpond.records import dataclass

#: With the built-in macros that hide one.
AGGREGATES = BUILT_IN.aggregates | {
    *("geomean", "geometric_mean", "wavg", "weighted_avg"),
    *("json_group_array", "json_group_object", "json_group_structure", "variant_group_array"),
}
VOLATILE = BUILT_IN.volatile
# The parser takes these for columns.
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLAUSES = ("where_clause", "group_expressions", "having", "sample", "qualify")


@dataclass(frozen=True)
class Fragment:
    """One expression."""

    tree: Node

    @property
    def text(self) -> str:
        return syntax.expression_text(self.tree)

    @property
    def alias(self) -> str:
        return str(self.tree["alias"])

    @property
    def path(self) -> Sequence[str]:
        """The parts of its name, if it is only a column or a field."""
        return tuple(self.tree.get("column_names", ()))

    @property
    def columns(self) -> list[str]:
        """The names that must be columns. Lambdas and subqueries have names of their own, and are left to DuckDB."""
        found = _outermost(self.tree, lambda node: node["class"] in ("COLUMN_REF", "LAMBDA", "SUBQUERY"))
        names = (node["column_names"][0] for node in found if node["class"] == "COLUMN_REF")
        return [name for name in names if name.lower() not in _CLOCKS]

    @property
    def has_aggregate(self) -> bool:
        return any(_outermost(self.tree, _is_aggregate))

    @property
    def varies_by_row(self) -> bool:
        def ends(node: Node) -> bool:
            return _is_aggregate(node) or node["class"] in ("COLUMN_REF", "WINDOW", "LAMBDA", "SUBQUERY", "STAR")

        found = [node for node in _outermost(self.tree, ends) if not _is_aggregate(node)]
        return any(node["class"] not in ("LAMBDA", "SUBQUERY") or not self.has_aggregate for node in found)

    @property
    def is_volatile(self) -> bool:
        return any(node.get("function_name") in VOLATILE for node in syntax.descendants(self.tree))

    @property
    def may_join(self) -> bool:
        """DuckDB makes a join of a subquery or a long IN list, and a join does not keep the order of rows."""
        nodes = syntax.descendants(self.tree)
        return any(n.get("class") == "SUBQUERY" or n.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN") for n in nodes)

    def with_calls_moved(self, aggregate: Callable[[str], str], window: Callable[[str], str]) -> str:
        """The text, with each aggregate and window replaced by the column that a function gives for its text."""
        return syntax.expression_text(_moved(self.tree, aggregate, window))

    def expanded(self, names: Callable[[str], list[str]]) -> list["Fragment"]:
        """One expression for each column of a `*` or `COLUMNS`. `names` binds a select item and gives its columns."""
        star = next((n for n in _outermost(self.tree, _is_star_or_subquery) if n["class"] == "STAR"), None)
        if star is None:
            return [self]
        outputs = names(syntax.query_text({**syntax.parse("SELECT 1"), "select_list": [self.tree]})[len("SELECT ") :])
        sources = names(syntax.expression_text({**star, "replace_list": [], "rename_list": []}))
        if len(outputs) != len(sources):  # unpacked into one call's arguments
            return [self]
        replaced = {entry["key"].lower(): entry["value"] for entry in star["replace_list"]}

        def one(source: str, output: str) -> Fragment:
            path = [star["relation_name"], source] if star["relation_name"] else [source]
            column = replaced.get(source.lower()) or {**syntax.column_node(source), "column_names": path}
            return Fragment({**rewrite(self.tree, lambda n: column if n["class"] == "STAR" else None), "alias": output})

        return list(map(one, sources, outputs))


@dataclass(frozen=True)
class Ordering:
    fragment: Fragment
    #: None where the text does not say.
    descending: bool | None
    nulls_last: bool | None


def expressions(text: str) -> list[Fragment]:
    """The items of a select list."""
    node = _bare(f"SELECT {text}\n")
    if node["modifiers"] or not node["select_list"]:
        raise NotUnderstood("it is more than an expression")
    return list(map(Fragment, node["select_list"]))


def orderings(text: str) -> list[Ordering]:
    modifiers = _bare(f"SELECT 1 ORDER BY {text}\n")["modifiers"]
    if len(modifiers) != 1:
        raise NotUnderstood("it is more than a sort key")
    descending, last = {"ASCENDING": False, "DESCENDING": True}, {"NULLS FIRST": False, "NULLS LAST": True}
    return [
        Ordering(Fragment(order["expression"]), descending.get(order["type"]), last.get(order["null_order"]))
        for order in modifiers[0]["orders"]
    ]


def has_word(text: str, word: str) -> bool:
    return any(token.word == word for token in tokens(text))


@lru_cache(256)
def type_text(text: str) -> str:
    found = expressions(f"CAST(NULL AS {text}\n)")
    cast = found[0].tree
    if len(found) != 1 or cast["class"] != "CAST" or cast["child"]["class"] != "CONSTANT":
        raise NotUnderstood("it is more than a type")
    return found[0].text.removeprefix("CAST(NULL AS ").removesuffix(")")


def _moved(value: Any, aggregate: Callable[[str], str], window: Callable[[str], str]) -> Any:
    """`move` must not call itself: that cycle would keep the callers' frame, and its persisted rows, alive."""

    def move(node: Node) -> Node | None:
        if node["class"] == "SUBQUERY":
            return node
        if node["class"] != "WINDOW" and not _is_aggregate(node):
            return None
        inner = syntax.expression_text({key: _moved(item, aggregate, window) for key, item in node.items()})
        column = syntax.column_node(window(inner) if node["class"] == "WINDOW" else aggregate(inner))
        return {**column, "alias": node["alias"]}  # an alias names a struct's field

    return rewrite(value, move)


def _bare(query: str) -> Node:
    if "\0" in query:
        raise NotUnderstood("it holds a NUL character")
    node = syntax.parse(query)
    if node["type"] != "SELECT_NODE" or node["from_table"]["type"] != "EMPTY" or any(map(node.get, _CLAUSES)):
        raise NotUnderstood("it is more than an expression")
    return node


def _is_aggregate(node: Node) -> bool:
    return node["class"] == "FUNCTION" and node["function_name"].lower() in AGGREGATES


def _is_star_or_subquery(node: Node) -> bool:
    return node["class"] in ("STAR", "SUBQUERY")


def _outermost(value: Any, matches: Callable[[Node], bool]) -> Iterator[Node]:
    """Never from inside a subquery."""
    if isinstance(value, list):
        for item in value:
            yield from _outermost(item, matches)
    elif isinstance(value, dict):
        if "class" in value and matches(value):
            yield value
        else:
            inner = [item for key, item in value.items() if key not in ("subquery", "type_expr")]
            yield from _outermost(inner, matches)
