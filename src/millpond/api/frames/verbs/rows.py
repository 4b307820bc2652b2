"""Verbs that compute columns, or choose and order rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from millpond.api.arguments import names
from millpond.api.expressions.expand import expand
from millpond.api.expressions.render import render, render_values
from millpond.api.expressions.scope import Scope
from millpond.api.expressions.select_builder import SelectBuilder, select_list
from millpond.api.expressions.tree import ColumnRef, ExprNode, OrderBy
from millpond.errors import QueryError
from millpond.sqltext import identifier


def select(query: SelectBuilder, given: Sequence[ExprNode]) -> str:
    found = expand(given, query)
    names.check_new(node.name for node in found)
    if any(node.has_aggregate for node in found) and not any(node.varies_by_row for node in found):
        scope = Scope(query, is_grouped=True)
        items = [(node.name, render_values(node, scope).text) for node in found]
        return f"SELECT {select_list(items)} FROM {query.source()}"
    if len(found) > 1:
        return query.select([(node.name, render_values(node, Scope(query)).text) for node in found])
    sql = render(found[0], Scope(query))
    items = [(found[0].name, sql.text)]
    if not sql.order and not sql.is_distinct:
        return query.select(items, sql.where)
    query.is_ordered = bool(sql.order)
    only = f" WHERE {' AND '.join(sql.where)}" if sql.where else ""
    order = f" ORDER BY {', '.join(sql.order)}" if sql.order else ""
    name = query.fresh()  # under the user's name, a sort key of that name would mean the result
    inner = f"SELECT {'DISTINCT ' * sql.is_distinct}{sql} AS {name} FROM {query.source()}{only}{order}"
    return f"SELECT {name} AS {identifier(found[0].name)} FROM ({inner})"


def with_columns(query: SelectBuilder, given: Sequence[ExprNode]) -> str:
    found = expand(given, query)
    if found:
        names.check_new(node.name for node in found)
    items = dict(query.unchanged()) | {node.name: render_values(node, Scope(query)).text for node in found}
    names.check_new(items)
    return query.select(list(items.items()))


def filtered(query: SelectBuilder, condition: ExprNode) -> str:
    terms = [render_values(node, Scope(query)).text for node in expand([condition], query)]
    return query.select(query.unchanged(), terms)


def sort(query: SelectBuilder, by: OrderBy, maintain_order: bool = False) -> str:
    keys = render(expand([by], query)[0], Scope(query)).order
    return _sorted(query, (*keys, query.position()) if maintain_order else keys)


def _sorted(query: SelectBuilder, keys: Sequence[str]) -> str:
    query.is_ordered = False  # the old order need not be restored
    text = f"{query.select(query.unchanged())} ORDER BY {', '.join(keys)}"
    query.is_ordered = True
    return text


def unique(query: SelectBuilder, subset: Sequence[ExprNode] | None, keep: str, maintain_order: bool) -> str:
    query.reads_order = maintain_order
    query.is_ordered |= maintain_order
    scope = Scope(query)
    compared = list(map(ColumnRef, query.schema)) if subset is None else expand(subset, query)
    keys = tuple(render_values(node, scope).text for node in compared)
    if not keys:
        raise QueryError("unique needs at least one column to compare")
    if keep != "none" and not query.is_ordered and (subset is None or keep == "any"):
        on = "" if subset is None else f"ON ({', '.join(map(query.computed, keys))}) "
        return f"SELECT DISTINCT {on}{select_list(query.unchanged())} FROM {query.source()}"
    scope = replace(scope, partition=keys)
    if keep == "none":
        return query.select(query.unchanged(), [f"{scope.aggregate('count', '*')} = 1"])
    place = scope.window("row_number()", order=[f"{query.position()} {'DESC' if keep == 'last' else 'ASC'}"])
    return query.select(query.unchanged(), [f"{place} = 1"])


def sample_count(query: SelectBuilder, n: int, seed: int | None) -> str:
    """The seed of DuckDB's own samples holds only on one thread."""
    draw, query.is_ordered = _draw(query, seed), False
    return f"{query.select(query.unchanged())} ORDER BY {draw} LIMIT {n}"


def shuffled(query: SelectBuilder, seed: int) -> str:
    return _sorted(query, [_draw(query, seed)])


def sample_share(query: SelectBuilder, fraction: float, seed: int | None) -> str:
    return query.select(query.unchanged(), [f"{_draw(query, seed)} < CAST({fraction!r} AS DOUBLE)"])


def _draw(query: SelectBuilder, seed: int | None) -> str:
    """At least 0 and less than 1."""
    return "random()" if seed is None else f"(hash(xor(hash({query.position()}), hash('{seed}'))) >> 11) / {1 << 53}"


def sliced(query: SelectBuilder, offset: int, length: int | None) -> str:
    """A negative offset counts from the end, and a negative length leaves out that many last rows."""
    if offset >= 0 and (length is None or length >= 0):
        query.reads_order = True
        limit = "" if length is None else f" LIMIT {length}"
        return f"{query.select(query.unchanged())}{limit}" + (f" OFFSET {offset}" if offset else "")
    place, count = query.position(), Scope(query).aggregate("count", "*")
    query.is_ordered = True
    start = f"{count} - {-offset}" if offset < 0 else str(offset)
    stop = count if length is None else f"{count} - {-length}" if length < 0 else f"{start} + {length}"
    return query.select(query.unchanged(), [f"{place} > {start}", f"{place} <= {stop}"])


def renamed(query: SelectBuilder, mapping: Mapping[str, str], strict: bool) -> str:
    for old in mapping if strict else ():
        names.known(old, query.schema)
    items = [(mapping.get(name, name), text) for name, text in query.unchanged()]
    names.check_new(name for name, _ in items)
    return query.select(items)
