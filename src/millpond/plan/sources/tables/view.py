"""A table as DuckDB sees it: a view over the rows of its files, less those that have been deleted.

While a query is planned, a placeholder stands for the files and gathers the filters. Only files that pass are opened.
"""

import glob
from collections.abc import Sequence
from dataclasses import field, replace

from millpond.datatype import BIGINT, VARCHAR, DataType
from millpond.plan.columns import of_type
from millpond.plan.sources.base import Comparison, Source
from millpond.plan.sources.placeholder import Placeholder
from millpond.plan.sources.simple import positional
from millpond.plan.sources.tables.fields import FileLayout, for_each_file, schema_option
from millpond.records import dataclass
from millpond.sqltext import identifier, literal, literal_list
from millpond.storage.tables.model import EqualityDeletes, TableField, TableVersion

#: What follows a table's columns in the rows of its files: the row's id, and its file's sequence number and partition.
HIDDEN = (BIGINT, BIGINT, VARCHAR)
ROW_ID = "row_id_mp_"
# For a file that its table has no count for.
_BYTES_PER_ROW = 50


@dataclass(frozen=True, eq=False)
class TableRows:
    """What a name in a query stands for."""

    version: TableVersion
    #: The numbers of its files, if not all.
    only: tuple[int, ...] | None = None
    has_row_id: bool = False

    @property
    def fields(self) -> tuple[TableField, ...]:
        return (*self.version.definition.columns, *self.version.dropped)

    @property
    def types(self) -> list[DataType]:
        return [*(each.type for each in self.fields), *HIDDEN]

    @property
    def numbers(self) -> Sequence[int]:
        return range(len(self.version.files)) if self.only is None else self.only

    def count(self, numbers: Sequence[int]) -> int:
        files = map(self.version.files.__getitem__, numbers)
        return sum(file.size // _BYTES_PER_ROW if file.rows is None else file.rows for file in files)

    def placeholder(self, name: str) -> "UnopenedFiles":
        types = self.types
        return UnopenedFiles(
            name, positional(len(types)), types, [*map(of_type, types)], self.count(self.numbers), self
        )

    def view(self, files: str) -> str:
        """Given the query of its files' rows, whose columns are named by position."""
        version, (*names, row_id, sequence, scope) = self.version, positional(len(self.types))
        items = [
            f"data.{name} AS {identifier(c.name)}" for name, c in zip(names, version.definition.columns, strict=False)
        ]
        items += [f"data.{row_id} AS {ROW_ID}"] * self.has_row_id
        query = f"SELECT {', '.join(items)} FROM ({files}) AS data"
        if version.deleted_rows and any(version.files[number].deleted for number in self.numbers):
            deleted = f"system.main.read_parquet({literal(version.deleted_rows)}, hive_partitioning := false)"
            query += f" ANTI JOIN {deleted} AS deleted ON data.{row_id} = deleted.id"
        places = {each.id: place for place, each in enumerate(self.fields)}
        for number, ids in enumerate(dict.fromkeys(each.ids for each in version.equality_deletes)):
            deletes, own = [each for each in version.equality_deletes if each.ids == ids], f"deletes{number}"
            tests = [f"data.{names[places[key]]} IS NOT DISTINCT FROM {own}.column{n}" for n, key in enumerate(ids)]
            tests += [f"data.{sequence} < {own}.sequence", f"({own}.scope IS NULL OR {own}.scope = data.{scope})"]
            rows = _equality_rows(deletes, [self.fields[places[key]] for key in ids])
            query += f" ANTI JOIN ({rows}) AS {own} ON {' AND '.join(tests)}"
        return query


def _equality_rows(deletes: Sequence[EqualityDeletes], keys: Sequence[TableField]) -> str:
    schema, paths = schema_option(keys, FileLayout(), has_ids=True), literal_list(glob.escape(d.path) for d in deletes)
    sequence = for_each_file([each.sequence for each in deletes], BIGINT)
    scope = for_each_file([each.scope and repr(each.scope) for each in deletes], VARCHAR)
    call = f"system.main.read_parquet({paths}, schema := {schema}, hive_partitioning := false)"
    return f"SELECT *, {sequence} AS sequence, {scope} AS scope FROM {call} AS source"


@dataclass(frozen=True, eq=False)
class UnopenedFiles(Placeholder):
    table: TableRows
    #: A wanted row meets a comparison of each.
    clauses: frozenset[tuple[Comparison, ...]] = field(default_factory=frozenset)

    def filtered(self, comparisons: Sequence[Comparison]) -> Source:
        return self.filtered_by_any([(each,) for each in comparisons])

    def filtered_by_any(self, clauses: Sequence[tuple[Comparison, ...]]) -> Source:
        return self if self.clauses.issuperset(clauses) else replace(self, clauses=self.clauses.union(clauses))
