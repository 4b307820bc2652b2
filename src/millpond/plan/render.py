"""Operators back to SQL."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.computed_limit import ComputedLimit
from millpond.plan.expressions import fresh
from millpond.plan.functions import FOLLOWS_ORDER
from millpond.plan.operators import (
    Aggregate,
    Apply,
    Bound,
    Call,
    Filter,
    Join,
    Lateral,
    Limit,
    Op,
    Opaque,
    Project,
    Scan,
    SetOperation,
    Shared,
    Sort,
    SortKey,
    Union,
    Unnest,
    Whole,
    Window,
    sort_key,
)
from millpond.plan.positional_join import PositionalJoin
from millpond.plan.recursion import Recursion, Reference
from millpond.plan.shapes import shape
from millpond.plan.sources.base import QueryInputs, select_list, stand_in
from millpond.plan.sources.simple import by_position
from millpond.sqltext import identifier
from millpond.tasks import FunctionInput, RunsInput

_JOINS = {
    "inner": "JOIN",
    "left": "LEFT JOIN",
    "right": "RIGHT JOIN",
    "full": "FULL JOIN",
    "semi": "SEMI JOIN",
    "anti": "ANTI JOIN",
}


def render(op: Op, inputs: QueryInputs) -> str:
    """The query for `op`. What it takes to run that query is added to `inputs`."""
    renderer = _Renderer(inputs)
    body = renderer.query(op)
    shared = ", ".join(f"{name} AS MATERIALIZED ({text})" for name, text in renderer.shared.values())
    return f"WITH {shared} FROM ({body})" if shared else body


class _Renderer:
    def __init__(self, inputs: QueryInputs) -> None:
        self._inputs = inputs
        self.shared: dict[Op, tuple[str, str]] = {}

    def query(self, op: Op) -> str:
        match op:
            case Scan() if self._inputs.types_only and not op.source.in_catalog:
                return stand_in(op.fields, op.source.schema)
            case Scan():
                return op.source.select(op.fields, self._inputs)
            case Project():
                items = (name if expr.name == name else f"{expr.sql} AS {name}" for name, expr in op.items.items())
                return f"SELECT {select_list(items)} FROM ({self.query(op.child)})"
            case Filter():
                return f"FROM ({self.query(op.child)}) WHERE {op.condition.sql}"
            case Unnest():
                lists = (f"unnest({expr.sql}) AS {name}" for name, expr in op.lists.items())
                return f"SELECT {select_list([*op.child.columns, *lists])} FROM ({self.query(op.child)})"
            case Lateral():
                function = op.function.render() + " WITH ORDINALITY" * op.with_ordinality
                table = f"({self.query(op.child)}), {function} AS {fresh()}({', '.join(op.outputs)})"
                return f"SELECT {select_list(op.columns)} FROM {table}"
            case Apply():
                return self._apply(op)
            case Aggregate() if op.sorted_as is not None and not self._inputs.types_only:
                return self._from_runs(op, op.sorted_as)
            case Aggregate():
                return self._aggregate(op)
            case Window():
                calls = (f"{_call(c)} OVER ({_over(op, c)}) AS {name}" for name, c in op.calls.items())
                return f"SELECT {select_list([*op.child.columns, *calls])} FROM ({self.query(op.child)})"
            case Join():
                return self._join(op)
            case Union():
                return " UNION ALL ".join(f"({self.query(part)})" for part in op.parts)
            case SetOperation():
                return f"({self.query(op.left)}) {op.kind}{' ALL' * op.keeps_duplicates} ({self.query(op.right)})"
            case Sort():
                return f"FROM ({self.query(op.child)}) ORDER BY {_order(op.keys)}"
            case Limit():
                rows = self.query(op.child) if isinstance(op.child, Sort) else f"FROM ({self.query(op.child)})"
                return f"{rows} LIMIT {'ALL' if op.count is None else op.count} OFFSET {op.offset}"
            case Shared():
                if op not in self.shared:
                    self.shared[op] = fresh(), self.query(op.child)
                return f"FROM {self.shared[op][0]}"
            case Opaque():
                parts = ", ".join(f"{n} AS ({self.query(part)})" for n, part in zip(op.names, op.parts, strict=True))
                return f"{'WITH ' * bool(parts)}{parts} FROM (\n{op.text}\n) AS {fresh()}({', '.join(op.outputs)})"
            case Whole():
                return self.query(op.child)
            case ComputedLimit():
                count, offset = (f"(SELECT {name} FROM ({self.query(op.amounts)}))" for name in op.amounts.columns)
                return f"FROM ({self.query(op.child)}) LIMIT {count}{' %' * op.is_percent} OFFSET {offset}"
            case PositionalJoin():
                sides = f"({self.query(op.left)}) POSITIONAL JOIN ({self.query(op.right)})"
                return f"SELECT {select_list(op.columns)} FROM {sides}"
            case Recursion():
                return self._recursion(op)
            case Reference():
                return f"SELECT {select_list(op.names)} FROM {op.table}"
        raise TypeError(op)

    def _recursion(self, op: Recursion) -> str:
        tables = [f"{ref.table} AS MATERIALIZED (FROM ({self.query(rows)}))" for ref, rows in op.invariants.items()]
        key = ", ".join([*op.keys, *(f"{_call(c)} AS {name}" for name, c in op.calls.items())])
        columns = ", ".join(op.columns)
        seed, step = (
            f"SELECT {columns} FROM ({rows})" for rows in (self.query(op.seed), render(op.step, self._inputs))
        )
        head = f"{op.working.table}({columns}){f' USING KEY ({key})' * bool(key)}"
        tables.append(f"{head} AS NOT MATERIALIZED ({seed} UNION{' ALL' * (not op.is_distinct)} {step})")
        return f"WITH RECURSIVE {', '.join(tables)} FROM {op.working.table}"

    def _apply(self, op: Apply) -> str:
        types = by_position(DataType.parse(type_name) for _, type_name in op.call.schema)
        if self._inputs.types_only:
            return stand_in(dict(zip(op.outputs, types, strict=True)), types)
        inner = replace(self._inputs, named={})
        items = [f"{column} AS {identifier(name)}" for name, column in op.arguments]
        items += [sort_key([SortKey(key) for key in op.keys]).sql] if op.keys else []
        query = f"SELECT {', '.join(items)} FROM ({render(op.child, inner)})"
        query += f" ORDER BY {len(items)} ASC" if op.keys else ""
        table = self._inputs.add(FunctionInput(query, inner.named, op.call, shape(op.child).batch_rows()))
        values = (f"{t.cast(field)} AS {name}" for name, (field, t) in zip(op.outputs, types.items(), strict=True))
        return f"SELECT {', '.join(values)} FROM {table} AS source({', '.join(types)})"

    def _aggregate(self, op: Aggregate) -> str:
        calls = [f"{_call(c)} AS {name}" for name, c in op.calls.items()]
        groupings = [f"GROUPING({', '.join(keys)}) AS {name}" for name, keys in op.groupings.items()]
        groups = ", ".join(op.keys) or "()"
        if op.sets is not None:
            groups = f"GROUPING SETS ({', '.join('(' + ', '.join(keys) + ')' for keys in op.sets)})"
        items = select_list([*op.keys, *calls, *groupings]) if op.columns else "count(*) AS nothing"
        return f"SELECT {items} FROM ({self.query(op.child)}) GROUP BY {groups}"

    def _from_runs(self, op: Aggregate, types: Mapping[str, DataType]) -> str:
        orders = [call.order for call in op.calls.values() if call.order]
        order = max(orders, key=len, default=())  # any other has one key
        values = [name for call in op.calls.values() for name in (*(a.sql for a in call.args[:1]), call.filter) if name]
        lists = {value: fresh() for value in (*values, *(other[0].column for other in orders if other != order))}
        inner = replace(self._inputs, named={})
        items = ", ".join([*op.keys, *(f"{value} AS {name}" for value, name in lists.items())])
        query = f"SELECT {items} FROM ({render(op.child, inner)}) ORDER BY {_order([*map(SortKey, op.keys), *order])}"
        if not order and any(call.function in FOLLOWS_ORDER for call in op.calls.values()):
            query += ", row_number() OVER () ASC"
        table = self._inputs.add(RunsInput(query, inner.named, len(op.keys), shape(op.child).batch_rows()))
        typed = {value: f"CAST({name} AS {types[value]}[])" for value, name in lists.items()}
        results = {key: key for key in op.keys} | {name: _of_list(c, typed, order) for name, c in op.calls.items()}
        return f"SELECT {', '.join(f'{types[n].cast(value)} AS {n}' for n, value in results.items())} FROM {table}"

    def _join(self, op: Join) -> str:
        items = select_list(f"__mark_join_marker AS {name}" if name == op.mark else name for name in op.columns)
        left, right = self.query(op.left), self.query(op.right)
        if op.kind == "inner" and not op.conditions:
            return f"SELECT {items} FROM ({left}) CROSS JOIN ({right})"
        join = "ASOF " * bool(op.asof) + _JOINS.get(op.kind, f"JOIN BY (TYPE {op.kind})")
        condition = " AND ".join(f"({term.sql})" for term in op.conditions) or "true"
        return f"SELECT {items} FROM ({left}) {join} ({right}) ON {condition}"


def _call(call: Call) -> str:
    inside = "DISTINCT " * call.distinct + ", ".join(arg.sql for arg in call.args)
    inside += f" ORDER BY {_order(call.order)}" if call.order else ""
    inside += " IGNORE NULLS" * call.ignore_nulls
    only = f" FILTER (WHERE {call.filter})" if call.filter else ""
    return f'{call.around[0]}system.main."{call.function}"({inside}){only}{call.around[1]}'


def _of_list(call: Call, lists: Mapping[str, str], order: tuple[SortKey, ...]) -> str:
    """`lists` are sorted by `order`."""

    def ordered(name: str) -> str:
        if call.order in ((), order):
            return lists[name]
        (key,) = call.order
        direction, _, nulls = key.direction.partition(" ")
        return f"list_select({lists[name]}, list_grade_up({lists[key.column]}, '{direction}', '{nulls}'))"

    values = ordered(call.args[0].sql if call.args else next(iter(lists)))
    if call.filter:
        values = f"list_where({values}, list_transform({ordered(call.filter)}, lambda kept: kept IS TRUE))"
    if not call.args:  # count(*)
        return f"system.main.len({values})"
    if call.function == "list":
        return f"CASE WHEN list_bool_or({lists[call.filter]}) THEN {values} END" if call.filter else values
    more = "".join(f", {arg.sql}" for arg in call.args[1:])
    return f"system.main.list_aggregate({values}, '{call.function}'{more})"


def _order(keys: Iterable[SortKey]) -> str:
    return ", ".join(f"{key.column}{' COLLATE C' * key.binary} {key.direction}" for key in keys)


def _over(op: Window, call: Call) -> str:
    clauses = [f"PARTITION BY {', '.join(op.partition)}"] if op.partition else []
    clauses += [f"ORDER BY {_order(op.order)}"] if op.order else []
    if frame := call.frame:
        clauses += [f"{frame.unit} BETWEEN {_bound(frame.start, 'PRECEDING')} AND {_bound(frame.end, 'FOLLOWING')}"]
        clauses += [f"EXCLUDE {frame.exclude}"] if frame.exclude else []
    return " ".join(clauses)


def _bound(bound: Bound, side: str) -> str:
    if bound.offset:
        return f"({bound.offset.sql}) {bound.kind.upper()}"
    return "CURRENT ROW" if bound.kind == "current" else f"UNBOUNDED {side}"
