"""Sources that need no files: database tables, and whatever can only be read whole."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from millpond.datatype import BIGINT, UNKNOWN, VARCHAR, DataType
from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.expressions import Expression
from millpond.plan.sources.base import Inspector, QueryInputs, Source, even_ranges, sample_ranges, select_list
from millpond.records import dataclass
from millpond.tasks import ToTypes

_MEASURED_LISTS = 32


def positional(count: int) -> list[str]:
    """Sources name their columns by position, as DuckDB's plans do; users' names can clash with virtual columns."""
    return [f"column{index}" for index in range(count)]


def by_position(types: Iterable[DataType]) -> dict[str, DataType]:
    return {f"column{index}": data_type for index, data_type in enumerate(types)}


def aliased(table: str, count: int, fields: Mapping[str, str], *conditions: str) -> str:
    items = select_list(f"source.{field} AS {name}" for name, field in fields.items())
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return f"SELECT {items} FROM {table} AS source({', '.join(positional(count))}){where}"


@dataclass(frozen=True)
class CatalogTable(Source):
    """A table of a DuckDB database, sliced by row id."""

    name: str
    columns: Mapping[str, Column]
    row_ids: range
    #: False if a column hides the row id, or the table is another system's.
    can_slice: bool
    is_slice: bool = False
    in_catalog = True
    virtual_fields = ("rowid",)

    @staticmethod
    def inspect(name: str, inspector: Inspector) -> "CatalogTable":
        names, spellings = zip(*inspector.ask(f"FROM {name}", ToTypes(), catalog=True), strict=True)
        types = list(map(DataType.parse, spellings))
        fields = positional(len(types))

        def head(rows: int) -> str:
            return f"(FROM {name} LIMIT {rows}) AS head({', '.join(fields)})"

        def measured(field: str, data_type: DataType) -> str:
            length = "0" if fixed_width(data_type) else f"system.main.avg(system.main.strlen({field}::VARCHAR))"
            if data_type.is_list:  # spelling out 2,048 long lists would take longer than most queries
                return f"(SELECT {length} FROM {head(_MEASURED_LISTS)}), system.main.count_star()"
            return f"{length}, system.main.approx_count_distinct({field})"

        measures = ", ".join(map(measured, fields, types))
        can_slice = "rowid" not in map(str.lower, names)
        count = "coalesce(system.main.add(system.main.max(rowid), 1), 0)" if can_slice else "system.main.count_star()"
        query = f"SELECT (SELECT {count} FROM {name}), {measures} FROM {head(2048)}"
        ((rows, *figures),) = inspector.ask(query, catalog=True)
        columns = {"rowid": Column(8, rows, BIGINT)}
        for field, data_type, length, seen in zip(fields, types, figures[::2], figures[1::2], strict=True):
            width = fixed_width(data_type) or text_width(length or 0)
            columns[field] = Column(width, max(1, seen if seen < 200 else rows), data_type, table_rows=rows)
        return CatalogTable(name, columns, range(rows), can_slice)

    @property
    def label(self) -> str:
        return self.name.replace('"', "").removeprefix("memory.main.")

    @property
    def rows(self) -> float:
        return len(self.row_ids)

    @property
    def schema(self) -> Mapping[str, DataType]:
        return {field: column.type for field, column in self.columns.items()}

    def statistics(self, field: str) -> Column:
        return self.columns[field]

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        within = [f"rowid >= {self.row_ids.start}", f"rowid < {self.row_ids.stop}"] if self.is_slice else []
        return aliased(self.name, len(self.columns) - 1, fields, *within)

    def slices(self, count: int) -> Sequence[Source]:
        return self._parts(even_ranges(self.row_ids, count))

    def sample(self, blocks: int, rows: int) -> Sequence[Source]:
        return self._parts(sample_ranges(self.row_ids, blocks, rows))

    def _parts(self, parts: list[range]) -> list[Source]:
        return [replace(self, row_ids=part, is_slice=True) for part in parts] if self.can_slice else [self]


@dataclass(frozen=True)
class ReadOnce(Source):
    """A table function or list of values that cannot be sliced, and may not give the same rows twice."""

    name: str
    table: Expression
    count: int
    estimated_rows: float = 1000
    is_cheap = False
    is_repeatable = False
    in_catalog = True

    @property
    def label(self) -> str:
        return self.name

    @property
    def rows(self) -> float:
        return self.estimated_rows

    @property
    def schema(self) -> Mapping[str, DataType]:
        return by_position([UNKNOWN] * self.count)

    def statistics(self, field: str) -> Column:
        return of_type(VARCHAR)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        return aliased(self.table.sql, self.count, fields)
