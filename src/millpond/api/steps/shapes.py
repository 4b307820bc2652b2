"""Verbs that change a frame's shape without aggregating: `explode`, `unpivot` and `concat`."""

import itertools
from collections.abc import Sequence

from millpond.api.expr import names, types
from millpond.api.expr.step import Step, select_list
from millpond.errors import QueryError
from millpond.sqltext import identifier, literal, literal_list


def exploded(step: Step, columns: Sequence[str], empty_as_null: bool, keep_nulls: bool) -> str:
    if not columns:
        raise QueryError("give at least one column to explode")
    items, lengths = dict(step.unchanged()), [f"coalesce(len({identifier(name)}), 0)" for name in columns]
    for name in columns:
        if not types.is_list(kind := step.schema[name]):
            raise QueryError(f"only a list can be exploded, and {name!r} is {kind}")
        text = identifier(name) if kind.endswith("[]") else f"CAST({identifier(name)} AS {kind.rpartition('[')[0]}[])"
        cases = [f"WHEN {length} <> {lengths[0]} THEN error({_UNEVEN})" for length in lengths[1:] if name == columns[0]]
        cases += [f"WHEN {text} IS NULL THEN [NULL]"] * keep_nulls + [
            f"WHEN len({text}) = 0 THEN [NULL]"
        ] * empty_as_null
        items[name] = f"unnest(CASE {' '.join(cases)} ELSE {text} END)" if cases else f"unnest({text})"
    return step.select(list(items.items()))


_UNEVEN = literal("explode needs lists of the same length in each row")


def unpivoted(step: Step, on: Sequence[str], index: Sequence[str], variable: str, value: str) -> str:
    """Row by row, in one pass."""
    if not on:
        raise QueryError("there is no column to unpivot")
    names.check_new([*index, variable, value])
    cells = [identifier(name) for name in on]
    if len({types.is_text(step.schema[name]) for name in on}) > 1:
        cells = [f"CAST({cell} AS VARCHAR)" for cell in cells]
    kept = [(name, identifier(name)) for name in index]
    return step.select([*kept, (variable, f"unnest({literal_list(on)})"), (value, f"unnest([{', '.join(cells)}])")])


def stacked(steps: Sequence[Step], *, is_diagonal: bool, is_relaxed: bool) -> str:
    kinds: dict[str, str] = {}
    for number, step in enumerate(steps):
        if not is_diagonal and set(step.schema) != set(first := steps[0].schema):
            odd = next(name for name in (*step.schema, *first) if (name in first) != (name in step.schema))
            lacking = names.missing(odd, first if odd in step.schema else step.schema)
            where = 0 if odd in step.schema else number
            raise QueryError(f"in frame {where}, {lacking}. With how='diagonal', missing columns are NULL")
        for name, kind in step.schema.items():
            kinds[name] = kind if kinds.get(name, _NULL) == _NULL else kinds[name]
            if not is_relaxed and kind != _NULL and _family(kinds[name]) != _family(kind):
                raise QueryError(
                    f"{name!r} is {kind} in frame {number} and {kinds[name]} before it; "
                    f"cast it, or give how='{'diagonal' if is_diagonal else 'vertical'}_relaxed'"
                )
    names.check_new(kinds)
    parts = (
        step.select([(n, identifier(n) if n in step.schema else f"CAST(NULL AS {kinds[n]})") for n in kinds])
        for step in steps
    )
    return " UNION ALL ".join(parts)


_NULL = '"NULL"'


def _family(kind: str) -> str:
    """Types that differ only in width go together, since a user seldom chose the width."""
    if types.is_list(kind):
        return _family(kind.rpartition("[")[0]) + "[]"
    if kind in types.INTEGERS or kind in types.FLOATS:
        return "integer" if kind in types.INTEGERS else "float"
    return "text" if types.is_text(kind) else kind.partition("(")[0].partition("_")[0]


def side_by_side(steps: Sequence[Step]) -> str:
    """Joined by row number, which can be split where a positional join cannot."""
    names.check_new(name for step in steps for name in step.schema)
    longest = max((name for step in steps for name in step.schema), key=len)
    place = identifier(f"{longest}_row")
    tables = [f"(SELECT *, row_number() OVER () AS {place} FROM {step.source()})" for step in steps]
    joined = tables[0] + "".join(f" FULL JOIN {table} USING ({place})" for table in tables[1:])
    items = list(itertools.chain.from_iterable(step.unchanged() for step in steps))
    return f"SELECT {select_list(items)} FROM {joined} ORDER BY {place}"
