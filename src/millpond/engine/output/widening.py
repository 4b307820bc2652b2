"""Whether files of two types can be read as one table with no value changed.

DuckDB reads them as the common type of the two, whether or not that holds them exactly.
"""

from collections.abc import Callable, Iterator, Mapping

from millpond.datatype import FLOAT_DIGITS, MOST_DECIMAL_DIGITS, NULL, SHORT_INTEGERS, DataType
from millpond.records import dataclass

Columns = Mapping[str, DataType]
#: Tells whether old and new values, of which at most one is nested, go together.
Rule = Callable[[DataType, DataType], bool]

_NESTED = ("STRUCT", "LIST", "MAP")
_KEPT_BY_PARQUET = {
    *SHORT_INTEGERS,
    *FLOAT_DIGITS,
    *("DECIMAL", "BOOLEAN", "VARCHAR", "JSON", "BLOB", "UUID", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"),
}


@dataclass(frozen=True)
class Conflict:
    #: The names that lead to the column or field, as the old files spell them.
    path: tuple[str, ...]
    old: DataType
    new: DataType
    #: The new rows' name for it, if the trouble is that this differs in case.
    spelling: str | None = None


def parsed(schema: Mapping[str, str]) -> Columns:
    return {name: DataType.parse(text) for name, text in schema.items()}


def conflicts(old: Columns, new: Columns, rule: Rule, above: tuple[str, ...] = ()) -> Iterator[Conflict]:
    """A column or field that only one side has is none: it is NULL on the other."""
    spellings = {name.lower(): name for name in new}
    for name, was in old.items():
        if (spelling := name if name in new else spellings.get(name.lower())) is None:
            continue
        now, path = new[spelling], (*above, name)
        if spelling != name:
            yield Conflict(path, was, now, spelling)
        elif was.kind == now.kind and was.kind in _NESTED:
            yield from conflicts(_children(was), _children(now), rule, path)
        elif not rule(was, now):
            yield Conflict(path, was, now)


def is_lossless(old: DataType, new: DataType) -> bool:
    kinds = {old.kind, new.kind}
    if old == new or NULL in (old, new) or kinds in ({"DATE", "TIMESTAMP"}, set(FLOAT_DIGITS)):
        return True
    if kinds <= SHORT_INTEGERS | {"HUGEINT"}:
        return True
    was, now = old.digits, new.digits
    if was and now:
        return max(was[0], now[0]) + max(was[1], now[1]) <= MOST_DECIMAL_DIGITS
    if was and new.kind in FLOAT_DIGITS:  # an old 0.1 would no longer be exactly that
        return not was[1] and was[0] <= FLOAT_DIGITS[new.kind]
    return now is not None and sum(now) <= FLOAT_DIGITS.get(old.kind, 0)


def is_kept_by_parquet(data_type: DataType) -> bool:
    """Whether it surely reads back as the same type."""
    if data_type.is_nested and data_type.kind in _NESTED:
        return all(field.name and is_kept_by_parquet(field.type) for field in data_type.fields)
    return data_type.kind in _KEPT_BY_PARQUET


def _children(nested: DataType) -> Columns:
    return {field.name: field.type for field in nested.fields}
