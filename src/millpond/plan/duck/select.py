"""Reading what one SELECT does above its FROM clause, in SQL's order of evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from millpond.plan.duck.dialect import FunctionKinds
from millpond.plan.duck.expressions import Scope, arguments, identity, resolve, rewrite, to_expr
from millpond.plan.duck.filtered_calls import without_filters
from millpond.plan.duck.samples import sampled
from millpond.plan.duck.syntax import Node, NotUnderstood, column_node, descendants
from millpond.plan.expressions import Expression, column, fresh
from millpond.plan.functions import ALIASES
from millpond.plan.operators import (
    Aggregate,
    Bound,
    Call,
    Filter,
    Frame,
    Limit,
    Op,
    Project,
    Sort,
    SortKey,
    Unnest,
    Window,
    extend,
    sort_key,
)

_WindowSpec = tuple[tuple[str, ...], tuple[SortKey, ...]]


class Columns:
    """Gives each expression a column, computed once by a projection under the operator that uses it."""

    def __init__(self, functions: FunctionKinds) -> None:
        self._volatile = functions.volatile
        self._names: dict[str, str] = {}
        self._items: dict[str, Expression] = {}

    def name(self, node: Node) -> str:
        expr = to_expr(node, self._volatile)
        if expr.name:
            return expr.name
        name = fresh() if expr.is_volatile else self._names.setdefault(identity(node), fresh())
        self._items.setdefault(name, expr)
        return name

    def argument(self, node: Node) -> Expression:
        """Constants stay in place, since many functions insist on them."""
        expr = to_expr(node, self._volatile)
        return column(self.name(node)) if expr.columns or expr.is_volatile else expr

    def sort_keys(self, orders: Sequence[Node]) -> tuple[SortKey, ...]:
        keys = []
        for order in orders:
            node = order["expression"]
            if "DEFAULT" in order["type"] + order["null_order"] or node["class"] == "CONSTANT":
                raise NotUnderstood("an order that depends on settings or positions")
            binary = node["class"] == "COLLATE" and node["collation"].lower() == "c"
            name = self.name(node["child"] if binary else node)
            keys.append(SortKey(name, order["type"] == "DESCENDING", order["null_order"] == "NULLS FIRST", binary))
        return tuple(keys)

    def onto(self, op: Op) -> Op:
        return extend(op, self._items)


def read_select(node: Node, op: Op, scope: Scope, functions: FunctionKinds) -> tuple[Op, list[str]]:
    """The operators of a SELECT over `op`, and its output columns in order."""
    if node.get("sample"):
        op = sampled(op, list(dict.fromkeys(scope.values())), node["sample"])
    if node.get("qualify") or node.get("having") or node["aggregate_handling"] != "STANDARD_HANDLING":
        raise NotUnderstood("a clause that DuckDB usually plans away")
    if node.get("where_clause"):
        op = Filter(op, to_expr(resolve(node["where_clause"], scope), functions.volatile))
    if len(node["group_sets"]) > 1:
        op, scope = _kept_apart(op, scope)
    # The modifiers' expressions are rewritten with the select list's, since they too may hold aggregates or windows.
    rest = resolve({"items": node["select_list"], "modifiers": node["modifiers"]}, scope)
    groups = [resolve(group, scope) for group in node["group_expressions"]]
    op, rest = _aggregate(op, rest, groups, node["group_sets"], functions)
    op, rest = _windows(op, rest, functions)
    op, rest = _unnest(op, rest, functions)
    return _modifiers(op, rest["items"], rest["modifiers"], functions)


def _kept_apart(op: Op, scope: Scope) -> tuple[Op, Scope]:
    """Gives each alias of one column a copy, since a grouping set may leave out one of them and keep the other."""
    first = {name: alias for alias, name in reversed(list(scope.items()))}
    copies = {alias: fresh() for alias, name in scope.items() if first[name] != alias}
    return extend(op, {copy: column(scope[alias]) for alias, copy in copies.items()}), {**scope, **copies}


def _modifiers(op: Op, items: list[Node], modifiers: list[Node], functions: FunctionKinds) -> tuple[Op, list[str]]:
    by_kind = {modifier["type"]: modifier for modifier in modifiers}
    distinct, order, limit = (by_kind.pop(f"{kind}_MODIFIER", None) for kind in ("DISTINCT", "ORDER", "LIMIT"))
    if by_kind:
        raise NotUnderstood("an unknown modifier")
    columns = Columns(functions)
    outputs = [columns.name(item) for item in items]
    sort_keys = columns.sort_keys(order["orders"]) if order else ()
    distinct_keys = [columns.name(key) for key in distinct["distinct_on_targets"]] or outputs if distinct else []
    op = columns.onto(op)
    renamed: dict[str, str] = {}
    if distinct:
        op, renamed = _distinct(op, distinct_keys, outputs, sort_keys)
    sort_keys = tuple(replace(key, column=renamed.get(key.column, key.column)) for key in sort_keys)
    if sort_keys and (limit or not _is_sorted(op, sort_keys)):
        op = Sort(op, sort_keys)
    if limit:
        op = _limit(op, limit, functions)
    return op, [renamed.get(name, name) for name in outputs]


def _is_sorted(op: Op, keys: tuple[SortKey, ...]) -> bool:
    """DuckDB prints an order again above a DISTINCT ON, and users do so above a sorted view."""
    if isinstance(op, Project) and all(op.items[key.column].name for key in keys):
        return _is_sorted(op.child, tuple(replace(key, column=op.items[key.column].detail) for key in keys))
    return isinstance(op, Sort) and op.keys[: len(keys)] == keys


def _distinct(op: Op, keys: list[str], outputs: list[str], order: tuple[SortKey, ...]) -> tuple[Op, dict[str, str]]:
    """DISTINCT ON is an aggregate that picks each other column from the group's first row."""
    renamed = {name: fresh() for name in (*outputs, *(key.column for key in order)) if name not in keys}
    function, rank = "first", []
    if renamed and any(key.column not in keys for key in order):
        function, rank = "arg_min_null", [fresh()]
        op = extend(op, {rank[0]: sort_key(order)})
    calls = {new: Call(function, tuple(map(column, [old, *rank]))) for old, new in renamed.items()}
    return Aggregate(op, tuple(dict.fromkeys(keys)), calls), renamed


def _limit(op: Op, modifier: Node, functions: FunctionKinds) -> Op:
    given = {key: to_expr(modifier[key], functions.volatile).integer for key in ("limit", "offset") if modifier[key]}
    return Limit(op, given.get("limit"), given.get("offset") or 0)


def _aggregate(
    op: Op, rest: Node, groups: list[Node], sets: list[list[int]], functions: FunctionKinds
) -> tuple[Op, Node]:
    def is_call(node: Node) -> bool:
        return node.get("class") == "FUNCTION" and node["function_name"] in functions.aggregates

    if not groups and not sets and not any(map(is_call, descendants(rest))):
        return op, rest
    if any(group["class"] == "CONSTANT" for group in groups):
        raise NotUnderstood("grouping by position")
    columns = Columns(functions)
    names = [columns.name(group) for group in groups]
    computed = {identity(g): name for g, name in zip(groups, names, strict=True) if g.get("column_names") != [name]}
    calls: dict[str, Call] = {}
    groupings: dict[str, tuple[str, ...]] = {}

    def lift(node: Node) -> Node | None:
        if computed and (key := computed.get(identity(node))):
            return column_node(key)
        if is_call(node):
            calls[name := fresh()] = _call(node, node["order_bys"]["orders"], node["filter"], columns)
        elif node["type"] == "GROUPING_FUNCTION":
            groupings[name := fresh()] = tuple(map(columns.name, node["children"]))
        else:
            return None
        return column_node(name)

    rest = rewrite(rest, lift)
    keys = tuple(dict.fromkeys(names))
    named_sets = tuple(tuple(dict.fromkeys(names[index] for index in members)) for members in sets)
    is_plain = len(named_sets) <= 1 and not groupings and all(set(members) == set(keys) for members in named_sets)
    aggregate = Aggregate(columns.onto(op), keys, calls, None if is_plain else named_sets, groupings)
    return without_filters(aggregate), rest


def _call(node: Node, orders: list[Node], only: Node | None, columns: Columns, frame: Frame | None = None) -> Call:
    if node.get("export_state") or any(argument.get("name") for argument in node.get("arguments") or []):
        raise NotUnderstood("an unusual aggregate call")
    function: str = node["function_name"]
    return Call(
        ALIASES.get(function, function),
        tuple(map(columns.argument, arguments(node))),
        node["distinct"],
        columns.name(only) if only else None,
        columns.sort_keys(orders),
        frame,
        node.get("ignore_nulls", False),
    )


def _windows(op: Op, rest: Node, functions: FunctionKinds) -> tuple[Op, Node]:
    columns = Columns(functions)
    windows: dict[_WindowSpec, dict[str, Call]] = {}

    def lift(node: Node) -> Node:
        spec = tuple(dict.fromkeys(map(columns.name, node["partitions"]))), columns.sort_keys(node["orders"])
        call = _call(node, node["arg_orders"], node["filter_expr"], columns, _frame(node, columns))
        windows.setdefault(spec, {})[name := fresh()] = call
        return column_node(name)

    rest = _lifted(rest, lambda node: node["class"] == "WINDOW", lift)
    op = columns.onto(op)
    # Windows with no order of their own see the rows in their input's order, so they go first.
    for (partition, order), calls in sorted(windows.items(), key=lambda item: item[0] != ((), ())):
        op = Window(op, partition, order, calls)
    return op, rest


def _frame(node: Node, columns: Columns) -> Frame:
    def bound(side: str) -> Bound:
        if node[side].startswith("EXPR"):
            direction: Literal["preceding", "following"] = "preceding" if "PRECEDING" in node[side] else "following"
            return Bound(direction, columns.argument(node[f"{side}_expr"]))
        return Bound("current" if node[side].startswith("CURRENT") else "unbounded")

    ends = node["start"] + node["end"]
    unit: Literal["ROWS", "RANGE", "GROUPS"] = "ROWS" if "ROWS" in ends else "GROUPS" if "GROUPS" in ends else "RANGE"
    exclude = None if node["exclude_clause"] == "NO_OTHER" else node["exclude_clause"].replace("_", " ")
    return Frame(unit, bound("start"), bound("end"), exclude)


def _unnest(op: Op, rest: Node, functions: FunctionKinds) -> tuple[Op, Node]:
    lists: dict[str, Expression] = {}

    def is_unnest(node: Node) -> bool:
        return node.get("class") == "FUNCTION" and node["function_name"] in ("unnest", "unlist")

    def lift(node: Node) -> Node:
        args = arguments(node)
        if len(args) != 1 or any(map(is_unnest, descendants(args))):
            raise NotUnderstood("a nested unnest")
        lists[name := fresh()] = to_expr(args[0], functions.volatile)
        return column_node(name)

    rest = _lifted(rest, is_unnest, lift)
    return Unnest(op, lists) if lists else op, rest


def _lifted(rest: Node, matches: Callable[[Node], bool], lift: Callable[[Node], Node]) -> Node:
    rewritten: Node = rewrite(rest, lambda node: lift(node) if matches(node) else None)
    return rewritten
