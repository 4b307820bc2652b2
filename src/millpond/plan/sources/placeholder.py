"""Tables that DuckDB cannot see while it plans.

Such a table is then a view that repeats one row of NULLs as often as it has rows. DuckDB orders joins by its true
size, and the plan reader knows the view by the tag in its last column.
"""

from collections.abc import Mapping, Sequence

from millpond.datatype import DataType
from millpond.plan.columns import Column
from millpond.plan.sources.base import QueryInputs, Source, select_list
from millpond.plan.sources.simple import by_position, positional
from millpond.records import dataclass
from millpond.sqltext import identifier, literal

TAG = "millpond source: "


def view(name: str, names: Sequence[str], types: Sequence[DataType], rows: float) -> str:
    fields = positional(len(names))
    nulls = ", ".join(column_type.cast("NULL") for column_type in types)
    items = select_list(f"{field} AS {identifier(column)}" for field, column in zip(fields, names, strict=True))
    table = f"system.main.repeat_row({nulls}, {literal(TAG + name)}, num_rows := {int(min(max(1, rows), 1 << 60))})"
    return f"SELECT {items} FROM {table} AS source({', '.join(fields)})"


@dataclass(frozen=True, eq=False)
class Placeholder(Source):
    """Stands in a plan for a frame's rows, until their own plan is put in its place."""

    name: str
    names: Sequence[str]
    types: Sequence[DataType]
    columns: Sequence[Column]
    estimated_rows: float

    @property
    def label(self) -> str:
        return "frame"

    @property
    def rows(self) -> float:
        return self.estimated_rows

    @property
    def view(self) -> str:
        return view(self.name, self.names, self.types, self.rows)

    def index(self, field: str) -> int:
        return int(field.removeprefix("column"))

    @property
    def schema(self) -> Mapping[str, DataType]:
        return by_position(self.types)

    def statistics(self, field: str) -> Column:
        return self.columns[self.index(field)]

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        raise AssertionError("only its types can be asked for")
