"""Numbering the values of a column that has few, and sets of such numbers as bits."""

from collections.abc import Sequence

from millpond.datatype import SHORT_INTEGERS, DataType
from millpond.plan.expressions import Expression, fresh, sql
from millpond.plan.operators import ROW_WISE, Aggregate, Join, Limit, Op, Project, Scan, Window
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.records import dataclass
from millpond.sqltext import literal

#: The values travel in the text of every task.
MOST_VALUES = 1024
WORD_BITS = 64
_LONGEST_VALUE = 200
#: Types whose values are equal only if their texts are.
EXACT = {*SHORT_INTEGERS, "BOOLEAN", "DECIMAL", "VARCHAR", "DATE", "TIMESTAMP"}
# Comparing with each in turn is quicker than making text, up to this many values.
_MOST_COMPARED = 16


@dataclass(frozen=True)
class Codes:
    """A value's code is its place among the texts, from 0. That of NULL comes after them."""

    type: DataType
    texts: tuple[str, ...]
    has_null: bool = False

    def __len__(self) -> int:
        return len(self.texts) + self.has_null

    def known(self, name: str) -> str:
        """SQL for the code of a value among the texts, which is NULL for NULL."""
        if self.type.kind in SHORT_INTEGERS and _is_run(self.texts):
            return f"({name} - {self.type.cast(literal(self.texts[0]))})::INTEGER"
        if self.texts and (self.type.kind == "VARCHAR" or len(self.texts) > _MOST_COMPARED):
            return f"enum_code(TRY_CAST({name}::VARCHAR AS ENUM({', '.join(map(literal, self.texts))})))::INTEGER"
        tests = (f"WHEN {name} = {self.type.cast(literal(text))} THEN {n}" for n, text in enumerate(self.texts))
        return f"CASE WHEN false THEN 0 {' '.join(tests)} END"

    def of(self, name: str) -> str:
        return f"coalesce({self.known(name)}, {len(self.texts)})"

    @property
    def values(self) -> str:
        """SQL for the list of all."""
        return f"[{', '.join([*map(literal, self.texts), *['NULL'] * self.has_null])}]::VARCHAR[]::{self.type}[]"


def estimated_count(rows: Op, name: str | None) -> float | None:
    """How many values the column seems to have, if they are few enough to number and can be found cheaply."""
    if name is None or (source := _source(rows, name)) is None:
        return None
    (values,) = shape(source).columns.values()
    return values.distinct if values.width <= _LONGEST_VALUE and values.distinct <= 2 * MOST_VALUES else None


async def codes_of(planner: Planner, rows: Op, name: str, goal: Goal) -> Codes | None:
    """For a column with an `estimated_count`. None if it turns out to have too many values."""
    source, value_type = _source(rows, name), (await planner.types(rows))[name]
    if source is None or value_type.kind not in EXACT or value_type.collation or planner.has_collations(source):
        return None
    (own,) = source.columns
    short_text = sql(f"left({own}::VARCHAR, {_LONGEST_VALUE + 1})")
    texts = Project(Limit(Aggregate(source, (own,), {}), MOST_VALUES + 1), {fresh(): short_text})
    guess = [(str(n),) for n in range(int(min(MOST_VALUES, shape(source).columns[own].distinct)))]
    found = {text for (text,) in await planner.rows(texts, goal, guess=guess)}
    known = sorted(found - {None}, key=int if value_type.kind in SHORT_INTEGERS else str)
    if not 0 < len(found) <= MOST_VALUES or any(len(text) > _LONGEST_VALUE or "\0" in text for text in known):
        return None
    may_be_padded = any(isinstance(below, Join) and below.kind != "inner" for below in rows.walk())
    return Codes(value_type, tuple(known), None in found or may_be_padded)


def words(code: str, count: int) -> dict[str, Expression]:
    """Columns that together have one bit set, for a column of `count` different codes. NULL sets none."""
    kind = "USMALLINT" if count <= 16 else "UBIGINT"
    bit = f"1::{kind} << ({code} & {WORD_BITS - 1})::{kind}"
    return {
        fresh(): sql(f"CASE WHEN {code} >> 6 = {word} THEN {bit} ELSE 0::{kind} END", "hash")
        for word in range(max(1, -(-count // WORD_BITS)))
    }


def has_bit(masks: Sequence[str], code: str) -> str:
    word = " ".join(f"WHEN {n} THEN {mask}" for n, mask in enumerate(masks))
    return f"((CASE ({code}) >> 6 {word} END)::UBIGINT >> (({code}) & {WORD_BITS - 1})::UBIGINT) & 1 = 1"


def _is_run(numbers: Sequence[str]) -> bool:
    """Of whole numbers in order, whose differences fit into their type."""
    is_narrow = len(numbers) <= 128 or (bool(numbers) and int(numbers[0]) >= 0)
    return bool(numbers) and is_narrow and int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1


def _source(rows: Op, name: str) -> Op | None:
    """The lowest plan that has the column, if that is cheap. Its values include all of those in `rows` but NULL."""
    below = rows.items[name].name if isinstance(rows, Project) else name
    is_passed = isinstance(rows, (*ROW_WISE, Join, Window)) or (
        isinstance(rows, Aggregate) and not rows.sets and name in rows.keys
    )
    for child in rows.inputs if is_passed else ():
        if below and below in child.columns:
            return _source(child, below)
    return prune(rows, [name]) if isinstance(rows, Scan | Project) and is_cheap(rows) else None
