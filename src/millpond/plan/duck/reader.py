"""The SQL that `EXPLAIN (SQL)` prints, as operators.

DuckDB has by then expanded views and macros, ordered the joins, decorrelated subqueries, frozen `now()`, and made
casts and collations explicit. A query block that this reader does not understand becomes an opaque operator, whose
inputs are still read and can still be split.
"""

import copy
from collections.abc import Mapping
from typing import Any

from millpond.plan.duck import syntax
from millpond.plan.duck.computed_limits import computed_limit, read_computed_limit
from millpond.plan.duck.expressions import Scope, resolve, to_expr
from millpond.plan.duck.joins import read_join
from millpond.plan.duck.recursion import read_recursion, references
from millpond.plan.duck.select import read_select
from millpond.plan.duck.syntax import Node, NotUnderstood, common_tables, descendants, first_select
from millpond.plan.duck.tables import Bindings, file_patterns, function_source, read_once
from millpond.plan.expressions import column, fresh
from millpond.plan.operators import Aggregate, Lateral, Op, Opaque, Project, Scan, SetOperation, Shared, Union, one_row
from millpond.plan.prune import prune
from millpond.plan.sources.base import Source
from millpond.plan.sources.simple import CatalogTable, positional
from millpond.records import dataclass
from millpond.sqltext import identifier

#: An operator with its output columns in order; one column may stand there twice.
_Relation = tuple[Op, list[str]]
_Tables = Mapping[str, _Relation]
# The syntax tree takes a hundred times the text's size in the client, whose memory no ceiling guards.
_LONGEST_PLAN = 400_000
_ON_STATES = ("finalize", "combine", "combine_aggr", "to_aggregate_state")


@dataclass(frozen=True)
class Plan:
    op: Op
    #: For each column of the result, the operator's column and the user's name for it.
    columns: tuple[str, ...]
    names: tuple[str, ...]


def read_plan(exported: str, around: Bindings) -> Plan:
    if len(exported) - exported.count(" ") > _LONGEST_PLAN:
        raise NotUnderstood("a plan this long")
    root = syntax.parse(exported)
    calls = []
    for node in descendants(root):
        _check_separable(node)
        calls += [file_patterns(node)] if node.get("type") == "TABLE_FUNCTION" else []
    around.listed(calls)  # in one question
    op, columns = _Reader(around).query(root, {})
    names = tuple(item["alias"] for item in first_select(root)["select_list"])
    return Plan(prune(op, list(dict.fromkeys(columns))), tuple(columns), names)


def _check_separable(node: Node) -> None:
    """Raise for what is right only while all of the query runs in one task."""
    if node.get("type") == "TABLE_FUNCTION" and node["function"]["function_name"].startswith(("duckdb_", "pragma_")):
        raise NotUnderstood("a query on the catalog")  # its plan holds object ids, which differ in every task
    function = node.get("function_name")
    if node.get("export_state") or function in _ON_STATES:
        raise NotUnderstood("a query on aggregate states")  # SQL has no name for their types
    if function in ("stats", "vector_type") or (function == "bitstring_agg" and len(node["arguments"]) == 1):
        raise NotUnderstood(f"{function}, which reads DuckDB's statistics")


class _Reader:
    def __init__(self, around: Bindings) -> None:
        self._around, self._functions = around, around.functions

    def query(self, node: Node, tables: _Tables) -> _Relation:
        try:
            return self._understood(node, tables)
        except NotUnderstood as reason:
            return self._opaque(node, tables, str(reason))

    def _understood(self, node: Node, tables: _Tables) -> _Relation:
        for entry in common_tables(node):
            inner = entry["value"]["query_node"]
            is_recursive = inner["type"] == "RECURSIVE_CTE_NODE"
            op, columns = self._recursion(inner, tables) if is_recursive else self.query(inner, tables)
            op = prune(op, list(dict.fromkeys(columns)))
            # One that is read only once may be stopped by a limit.
            is_inline = is_recursive and entry["value"]["materialized"] == "CTE_MATERIALIZE_NEVER"
            is_inline = is_inline and _reads(node, entry["key"]) - _reads(inner, entry["key"]) == 1
            tables = {**tables, entry["key"]: (op if is_inline else Shared(op), columns)}
        if node["type"] == "SET_OPERATION_NODE":
            return self._set_operation(node, tables)
        if node["type"] != "SELECT_NODE":
            raise NotUnderstood("an unusual kind of query")
        op, scope = self._from(node["from_table"], tables)
        limit = computed_limit(node)
        others = [modifier for modifier in node["modifiers"] if modifier is not limit]
        op, columns = read_select({**node, "modifiers": others}, op, scope, self._functions)
        if limit:
            op = read_computed_limit(limit, op, lambda inner: self._understood(inner, tables), self._functions)
        return op, columns

    def _recursion(self, node: Node, tables: _Tables) -> _Relation:
        if node["modifiers"] or common_tables(node):
            raise NotUnderstood("an unusual recursive query")
        names = [fresh() for _ in node["aliases"]]
        own = references(node, names)
        within = {**tables, **{name: (reference, names) for name, reference in own.items()}}
        seed = prune(_renamed(self.query(node["left"], tables), names), names)
        step = prune(_renamed(self.query(node["right"], within), names), names)
        outer = [op for op, _ in tables.values()]
        return read_recursion(node, seed, step, list(own.values()), outer, self._functions), names

    def _set_operation(self, node: Node, tables: _Tables) -> _Relation:
        kind, keeps_duplicates = node["setop_type"], node["setop_all"]
        if node["modifiers"] or kind not in ("UNION", "EXCEPT", "INTERSECT"):
            raise NotUnderstood("an unusual set operation")
        read = [self.query(child, tables) for child in node["children"]]
        names = [fresh() for _ in read[0][1]]
        parts = [_renamed(relation, names) for relation in read]
        if kind == "UNION":
            return Union(tuple(parts)) if keeps_duplicates else Aggregate(Union(tuple(parts)), tuple(names), {}), names
        op = parts[0]
        for part in parts[1:]:
            op = SetOperation(op, part, kind, keeps_duplicates)
        return op, names

    def _from(self, node: Node, tables: _Tables) -> tuple[Op, Scope]:
        if node.get("sample"):
            raise NotUnderstood("a sample")
        if node["type"] == "EMPTY":
            return one_row(), {}
        if node["type"] != "JOIN":
            op, columns = self._table(node, tables)
            return op, {(node["alias"], alias): name for alias, name in columns.items()}
        left, scope = self._from(node["left"], tables)
        right = node["right"]
        if right["type"] == "TABLE_FUNCTION" and _is_correlated(right):
            if node["ref_type"] != "CROSS":
                raise NotUnderstood("a lateral join with a condition")
            outputs = {(right["alias"], alias): fresh() for alias in right["column_name_alias"]}
            function = to_expr(resolve(right["function"], scope), self._functions.volatile)
            ordinality = right.get("with_ordinality") == "WITH_ORDINALITY"
            return Lateral(left, function, tuple(outputs.values()), ordinality), {**scope, **outputs}
        right_op, right_scope = self._from(right, tables)
        return read_join(node, left, right_op, {**scope, **right_scope}, self._functions)

    def _table(self, node: Node, tables: _Tables) -> tuple[Op, dict[str, str]]:
        """A table's operator, and the plan's name for each alias of its columns."""
        aliases = node.get("column_name_alias") or []
        if node["type"] == "SUBQUERY":
            inner = node["subquery"]["node"]
            if inner.get("from_table", {}).get("type") == "EXPRESSION_LIST":
                return self._values(node, inner["from_table"]["values"])
            op, columns = self.query(inner, tables)
            aliases = aliases or [item["alias"] for item in first_select(inner)["select_list"]]
            return op, dict(zip(aliases, columns, strict=False))
        if common := _common_table(node):
            if common not in tables:
                raise NotUnderstood("an unusual recursive query")
            names = [fresh() for _ in tables[common][1]]
            return _renamed(tables[common], names), dict(zip(aliases, names, strict=False))
        if node["type"] == "BASE_TABLE" and not node.get("at_clause"):
            name = ".".join(identifier(node[f"{part}_name"]) for part in ("catalog", "schema", "table"))
            return _scan(CatalogTable.inspect(name, self._around.inspector), aliases)
        if node["type"] != "TABLE_FUNCTION" or _is_correlated(node) or not aliases:
            raise NotUnderstood("an unusual kind of table")
        return _scan(function_source(node, self._around), aliases)

    def _values(self, node: Node, rows: list[list[Node]]) -> tuple[Op, dict[str, str]]:
        if _is_correlated(node):
            raise NotUnderstood("a reference to an outer query")
        return _scan(read_once("values", node, len(rows)), node["column_name_alias"])

    def _opaque(self, node: Node, tables: _Tables, reason: str) -> _Relation:
        """Leave the block to DuckDB, with each table in it that can be read on its own replaced by that reading."""
        node = copy.deepcopy(node)
        parts: dict[str, Op] = {}
        inner_names = {entry["key"] for block in descendants(node) for entry in common_tables(block)}
        inner_names |= {f"recurring.{name}" for name in inner_names}
        outer = {name: relation for name, relation in tables.items() if name not in inner_names}

        def detach(value: Any) -> None:
            if isinstance(value, list):
                for item in value:
                    detach(item)
            elif isinstance(value, dict) and not self._replace(value, outer, parts):
                detach(list(value.values()))

        detach(list(node.values()))
        if _is_correlated(node) or _open_tables(node) - inner_names - set(parts):
            raise NotUnderstood(reason)  # it cannot run alone, so the block around it becomes opaque
        outputs = [fresh() for _ in first_select(node)["select_list"]]
        why = f"the planner does not split {reason}"
        return Opaque(syntax.query_text(node), tuple(outputs), why, tuple(parts.values()), tuple(parts)), outputs

    def _replace(self, node: Node, tables: _Tables, parts: dict[str, Op]) -> bool:
        is_table = node.get("type") in ("SUBQUERY", "BASE_TABLE", "TABLE_FUNCTION") and "class" not in node
        if not is_table or node.get("sample") or not node.get("column_name_alias"):
            return False
        try:
            op, columns = self._table(node, tables)
        except NotUnderstood:
            return False
        listed = [columns[alias] for alias in node["column_name_alias"] if alias in columns]
        parts[name := fresh()] = _renamed((op, listed), [fresh() for _ in listed])
        table = {**syntax.table_node(name), "alias": node["alias"]}
        table["column_name_alias"] = node["column_name_alias"][: len(listed)]
        node.clear()
        node.update(table)
        return True


def _scan(source: Source, aliases: list[str]) -> tuple[Op, dict[str, str]]:
    virtual = source.virtual_fields
    fields = dict(zip((*aliases, *virtual), (*positional(len(aliases)), *virtual), strict=True))
    names = {alias: fresh() for alias in fields}
    return Scan(source, {names[alias]: field for alias, field in fields.items()}), names


def _renamed(relation: _Relation, names: list[str]) -> Op:
    op, columns = relation
    return Project(op, {new: column(old) for new, old in zip(names, columns, strict=True)})


def _is_correlated(node: Node) -> bool:
    """Whether it refers to a table that it does not contain."""
    nodes = list(descendants(node))
    inside = {found["alias"] for found in nodes if "class" not in found and found.get("alias")}
    return any(len(found.get("column_names", ())) > 1 and found["column_names"][0] not in inside for found in nodes)


def _common_table(node: Node) -> str | None:
    """The one that it names. A plan gives every other table its catalog."""
    if node.get("type") != "BASE_TABLE" or node["catalog_name"]:
        return None
    return ".".join(filter(None, (node["schema_name"], node["table_name"])))


def _reads(node: Node, name: str) -> int:
    return sum(_common_table(table) == name for table in descendants(node))


def _open_tables(node: Node) -> set[str]:
    return {name for table in descendants(node) if (name := _common_table(table))}
