"""Verbs that compute columns, or choose and order rows. Each returns the text of a query."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from millpond.api.expr import names, nodes
from millpond.api.expr.core import Flags, chosen, flattened, ordering, resolved
from millpond.api.expr.expression import Expr
from millpond.api.expr.nodes import Node
from millpond.api.expr.scope import Scope
from millpond.api.expr.step import Step, select_list
from millpond.errors import QueryError
from millpond.sqltext import identifier


def column_names(step: Step, given: Iterable[Any]) -> list[str]:
    """For arguments that must be columns: names, or an expression such as `col("a", "b")`."""
    found = []
    for item in flattened(given):
        listed = [node.name for node in resolved(step, [item])] if isinstance(item, Expr) else [item]
        found += [names.known(name, step.schema) for name in listed]
    return list(dict.fromkeys(found))


def select(step: Step, found: Sequence[Node]) -> str:
    names.check_new(node.name for node in found)
    if any(node.has_aggregate for node in found) and not any(node.varies_by_row for node in found):
        scope = Scope(step, is_grouped=True)
        items = [(node.name, scope.values(node).text) for node in found]
        return f"SELECT {select_list(items)} FROM {step.source()}"
    if len(found) > 1:
        return step.select([(node.name, Scope(step).values(node).text) for node in found])
    sql = Scope(step).render(found[0])
    items = [(found[0].name, sql.text)]
    if not sql.order and not sql.is_distinct:
        return step.select(items, sql.where)
    step.is_ordered = bool(sql.order)
    only = f" WHERE {' AND '.join(sql.where)}" if sql.where else ""
    order = f" ORDER BY {', '.join(sql.order)}" if sql.order else ""
    name = step.fresh()  # under the user's name, a sort key of that name would mean the result
    inner = f"SELECT {'DISTINCT ' * sql.is_distinct}{sql} AS {name} FROM {step.source()}{only}{order}"
    return f"SELECT {name} AS {identifier(found[0].name)} FROM ({inner})"


def with_columns(step: Step, found: Sequence[Node]) -> str:
    if found:
        names.check_new(node.name for node in found)
    items = dict(step.unchanged()) | {node.name: Scope(step).values(node).text for node in found}
    names.check_new(items)
    return step.select(list(items.items()))


def filtered(step: Step, condition: Expr) -> str:
    return step.select(step.unchanged(), [Scope(step).values(node).text for node in resolved(step, [condition])])


def sort(step: Step, by: Iterable[Any], descending: Flags, nulls_last: Flags, maintain_order: bool) -> str:
    keys = Scope(step).render(nodes.resolve(ordering(by, descending, nulls_last), step)[0]).order
    keys += (step.position(),) if maintain_order else ()
    step.is_ordered = False  # the old order need not be restored
    text = f"{step.select(step.unchanged())} ORDER BY {', '.join(keys)}"
    step.is_ordered = True
    return text


def unique(step: Step, subset: Any, keep: str, maintain_order: bool) -> str:
    chosen("keep", keep, dict.fromkeys(("any", "first", "last", "none")))
    step.reads_order = maintain_order
    step.is_ordered |= maintain_order
    scope = Scope(step)
    keys = tuple(scope.values(node).text for node in resolved(step, [list(step.schema) if subset is None else subset]))
    if not keys:
        raise QueryError("unique needs at least one column to compare")
    if keep != "none" and not step.is_ordered and (subset is None or keep == "any"):
        on = "" if subset is None else f"ON ({', '.join(map(step.computed, keys))}) "
        return f"SELECT DISTINCT {on}{select_list(step.unchanged())} FROM {step.source()}"
    scope = replace(scope, partition=keys)
    if keep == "none":
        return step.select(step.unchanged(), [f"{scope.aggregate('count', '*')} = 1"])
    place = scope.window("row_number()", order=[f"{step.position()} {'DESC' if keep == 'last' else 'ASC'}"])
    return step.select(step.unchanged(), [f"{place} = 1"])


def sample_count(step: Step, n: int, seed: int | None) -> str:
    """The seed of DuckDB's own samples holds only on one thread."""
    draw, step.is_ordered = _draw(step, seed), False
    return f"{step.select(step.unchanged())} ORDER BY {draw} LIMIT {n}"


def sample_share(step: Step, fraction: float, seed: int | None) -> str:
    return step.select(step.unchanged(), [f"{_draw(step, seed)} < CAST({fraction!r} AS DOUBLE)"])


def _draw(step: Step, seed: int | None) -> str:
    """At least 0 and less than 1."""
    return "random()" if seed is None else f"(hash(xor(hash({step.position()}), hash('{seed}'))) >> 11) / {1 << 53}"


def sliced(step: Step, offset: int, length: int | None) -> str:
    """A negative offset counts from the end, and a negative length leaves out that many last rows."""
    if offset >= 0 and (length is None or length >= 0):
        step.reads_order = True
        limit = "" if length is None else f" LIMIT {length}"
        return f"{step.select(step.unchanged())}{limit}" + (f" OFFSET {offset}" if offset else "")
    place, count = step.position(), Scope(step).aggregate("count", "*")
    step.is_ordered = True
    start = f"{count} - {-offset}" if offset < 0 else str(offset)
    stop = count if length is None else f"{count} - {-length}" if length < 0 else f"{start} + {length}"
    return step.select(step.unchanged(), [f"{place} > {start}", f"{place} <= {stop}"])


def renamed(step: Step, mapping: Mapping[str, str], strict: bool) -> str:
    for old in mapping if strict else ():
        names.known(old, step.schema)
    items = [(mapping.get(name, name), text) for name, text in step.unchanged()]
    names.check_new(name for name, _ in items)
    return step.select(items)
