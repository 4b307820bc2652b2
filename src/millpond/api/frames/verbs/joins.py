"""Joins, with Polars' rules for which columns the result has."""

import datetime
from collections.abc import Sequence
from typing import Any

from millpond.api.arguments import names, values
from millpond.api.arguments.checks import chosen
from millpond.api.arguments.durations import DAY, duration
from millpond.api.expressions import kinds
from millpond.api.expressions.expand import expand
from millpond.api.expressions.public.operands import expressions, flattened, frames_of
from millpond.api.expressions.render import render_values
from millpond.api.expressions.scope import Scope
from millpond.api.expressions.select_builder import SelectBuilder, select_list
from millpond.api.expressions.sql import Sql
from millpond.datatype import DataType
from millpond.errors import QueryError
from millpond.records import dataclass
from millpond.sqltext import identifier

_KINDS = {how: how.upper() for how in ("inner", "left", "right", "full", "semi", "anti", "cross")} | {"outer": "FULL"}


@dataclass(frozen=True)
class KeyArguments:
    """As the user gave them: for both sides at once, or for each."""

    both: Any
    left: Any
    right: Any

    @property
    def are_given(self) -> bool:
        return any(keys is not None for keys in (self.both, self.left, self.right))


@dataclass(frozen=True)
class _Key:
    """A column of one side's subquery."""

    text: str
    #: None if it is computed.
    name: str | None


_Pairs = list[tuple[_Key, _Key]]


def _keys(query: SelectBuilder, given: Any, side: str) -> list[_Key]:
    try:
        found = expand(expressions([given]), query)
    except QueryError as error:
        raise QueryError(f"in the {side} frame, {error}") from None
    texts = (render_values(node, Scope(query)).text for node in found)
    columns = {identifier(name): name for name in query.schema}
    return [_Key(text, columns[text]) if text in columns else _Key(query.computed(text), None) for text in texts]


def _pairs(left: SelectBuilder, right: SelectBuilder, keys: KeyArguments, words: str) -> _Pairs:
    if (keys.both is None) == (keys.left is None) or (keys.left is None) != (keys.right is None):
        raise QueryError(f"give either {words}")
    if len({id(frame) for frame in frames_of(flattened([keys.both]))}) > 1:
        raise QueryError(f"keys are columns that must be equal, and not a condition; give either {words}")
    lefts = _keys(left, keys.left if keys.both is None else keys.both, "left")
    rights = _keys(right, keys.right if keys.both is None else keys.both, "right")
    if not lefts or len(lefts) != len(rights):
        raise QueryError(f"a join needs as many keys on each side, and has {len(lefts)} and {len(rights)}")
    return list(zip(lefts, rights, strict=True))


def _columns(left: dict[str, str], right: dict[str, str], suffix: str) -> str:
    taken = set(map(names.folded, left))
    items = [*left.items(), *((n + suffix if names.folded(n) in taken else n, text) for n, text in right.items())]
    try:
        names.check_new(name for name, _ in items)
    except QueryError as error:
        raise QueryError(f"{str(error).partition(';')[0]}; give the join another suffix") from None
    return select_list(items)


def _side(query: SelectBuilder, alias: str, without: Sequence[str | None] = ()) -> dict[str, str]:
    return {name: f"{alias}.{identifier(name)}" for name in query.schema if name not in without}


def _aliases(*queries: SelectBuilder) -> list[str]:
    """For the left side and two right ones. None is a column's name, or `l.x` could be a struct's field."""
    extra = "_" * max(
        len(name) for query in queries for name in ("", *query.schema) if name.lower().rstrip("_") in "lrf"
    )
    return [letter + extra for letter in "lrf"]


def join(
    left: SelectBuilder,
    right: SelectBuilder,
    *,
    how: str,
    keys: KeyArguments,
    suffix: str,
    nulls_equal: bool,
    coalesce: bool | None,
) -> str:
    kind = chosen("how", how, _KINDS)
    if kind == "CROSS" and keys.are_given:
        raise QueryError("a cross join takes no keys")
    pairs = [] if kind == "CROSS" else _pairs(left, right, keys, "on, or both left_on and right_on")
    merges = how != "full" if coalesce is None else coalesce
    merged = [(a.name, b.name) for a, b in pairs] if merges and all(a.name and b.name for a, b in pairs) else []
    one, two, _ = _aliases(left, right)
    lefts = _side(left, one, [name for name, _ in merged] if kind == "RIGHT" else ())
    rights = _side(right, two, () if kind == "RIGHT" else [name for _, name in merged])
    for a, b in pairs if kind == "FULL" and merged else ():
        lefts[str(a.name)] = f"coalesce({lefts[str(a.name)]}, {two}.{b.text})"
    sign = "IS NOT DISTINCT FROM" if nulls_equal else "="
    on = " AND ".join(f"({one}.{a.text} {sign} {two}.{b.text})" for a, b in pairs)
    # These only filter the left frame, so one that was sorted stays so.
    left.is_ordered &= kind in ("SEMI", "ANTI")
    order = f" ORDER BY {one}.{left.position()}" if left.is_ordered else ""
    columns = _columns(lefts, {} if kind in ("SEMI", "ANTI") else rights, suffix)
    tables = f"{left.source()} AS {one} {kind} JOIN {right.source()} AS {two}"
    return f"SELECT {columns} FROM {tables}{f' ON {on}' if on else ''}{order}"


def join_asof(
    left: SelectBuilder,
    right: SelectBuilder,
    *,
    keys: KeyArguments,
    by: KeyArguments,
    strategy: str,
    suffix: str,
    tolerance: Any,
    coalesce: bool,
    exact: bool,
) -> str:
    signs = chosen("strategy", strategy, {"backward": ">", "forward": "<", "nearest": "><"})
    (a, b), *more = _pairs(left, right, keys, "on, or both left_on and right_on")
    if more:
        raise QueryError("join_asof compares one column; name those that must be equal with by")
    equal = _pairs(left, right, by, "by, or both by_left and by_right") if by.are_given else []
    one, *aliases = _aliases(left, right)
    sides = dict(zip(aliases, signs, strict=False))
    kind = left.type_of(Sql(a.text))

    # Of right rows that tie, the last is the match, or looking forward the first. DuckDB would take any.
    ties = Scope(right, partition=(*(key.text for _, key in equal), b.text))
    place = ties.window("row_number()", order=[f"{right.position()} {'ASC' if strategy == 'forward' else 'DESC'}"])
    order = f" ORDER BY {one}.{left.position()}" if left.is_ordered else ""
    tables = f"{left.source()} AS {one}"
    for alias, sign in sides.items():
        terms = [f"{one}.{x.text} = {alias}.{y.text}" for x, y in equal]
        terms.append(f"{one}.{a.text} {sign}{'=' * exact} {alias}.{b.text}")
        tables += f" ASOF LEFT JOIN (FROM {right.source()} WHERE {place} = 1) AS {alias} ON {' AND '.join(terms)}"

    def gap(alias: str) -> str:
        ends = [f"{one}.{a.text}", f"{alias}.{b.text}"][:: 1 if sides[alias] == ">" else -1]
        return f"({' - '.join(f'epoch_us({end})' if kinds.is_time(kind) else end for end in ends)})"

    limit = None if tolerance is None else _tolerance(tolerance, kind)

    def matched(alias: str, text: str) -> str:
        return f"{alias}.{text}" if limit is None else f"CASE WHEN {gap(alias)} <= {limit} THEN {alias}.{text} END"

    def picked(text: str) -> str:
        if len(sides) == 1:
            return matched(aliases[0], text)
        before, after = aliases
        is_before = f"{after}.{b.text} IS NULL OR {gap(before)} < {gap(after)}"
        return f"CASE WHEN {is_before} THEN {matched(before, text)} ELSE {matched(after, text)} END"

    dropped = [key.name for _, key in equal] + ([b.name] if coalesce and a.name == b.name else [])
    rights = {name: picked(identifier(name)) for name in right.schema if name not in dropped}
    return f"SELECT {_columns(_side(left, one), rights, suffix)} FROM {tables}{order}"


def _tolerance(given: Any, kind: DataType) -> str:
    """For times, in microseconds."""
    is_duration = isinstance(values.plain(given), str | datetime.timedelta)
    if is_duration != kinds.is_time(kind):
        raise QueryError(f"the tolerance for a key of type {kind} must be a {'number' if is_duration else 'duration'}")
    if not is_duration:
        return values.constant(given)
    months, days, microseconds = duration(given)
    if months:
        raise QueryError("a tolerance cannot be in months or years, whose lengths vary")
    return values.constant(days * DAY + microseconds)
