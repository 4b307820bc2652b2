"""The rows of a table's files, which are sliced as any Parquet is."""

import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from millpond.datatype import BIGINT, VARCHAR, DataType
from millpond.plan.columns import Column, of_type
from millpond.plan.sources.base import Inspector, QueryInputs, Source, select_list, stand_in
from millpond.plan.sources.files import FileSet, reader_call
from millpond.plan.sources.parquet.footers import ParquetFiles
from millpond.plan.sources.parquet.repacked import Repacked, repacked
from millpond.plan.sources.parquet.source import Parquet
from millpond.plan.sources.simple import by_position, positional
from millpond.plan.sources.tables.fields import FileLayout, for_each_file, listed, rebuilt, schema_option, with_zone
from millpond.plan.sources.tables.view import TableRows
from millpond.records import dataclass
from millpond.storage.paths.names import base_name
from millpond.storage.paths.stamps import IMMUTABLE
from millpond.storage.tables.model import IDENTITY, ROW_BITS, DataFile
from millpond.tasks import FileStamp


def stamp_of(file: DataFile) -> FileStamp:
    return FileStamp(file.path, file.size, IMMUTABLE)


def table_files(
    table: TableRows, numbers: Sequence[int], layouts: Mapping[str, FileLayout], inspector: Inspector
) -> Source:
    """`layouts` has those of the files that are unlike what the table says."""
    if not numbers:
        return NoFiles(table)
    names = (*(each.stored_names[0] for each in table.fields), "", "", "")
    stamps = tuple(stamp_of(table.version.files[number]) for number in numbers)
    columns = tuple(zip(names, (each.name for each in table.types), strict=True))
    options = {"schema": "", "hive_partitioning": "false"}
    files = FileSet("read_parquet", stamps, options, inspector, known_schema=columns)
    footers = ParquetFiles(files, list)
    footers.rows = table.count(numbers)
    return TableFiles(footers, range(len(numbers)), table=table, numbers=numbers, layouts=layouts)


@dataclass(frozen=True)
class NoFiles(Source):
    table: TableRows
    label = "no files"
    rows = 0

    @property
    def schema(self) -> Mapping[str, DataType]:
        return by_position(self.table.types)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        return f"{stand_in(fields, self.schema)} WHERE false"

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class TableFiles(Parquet):
    table: TableRows
    #: The place in the table of each file that `files` counts.
    numbers: Sequence[int]
    layouts: Mapping[str, FileLayout]

    @property
    def label(self) -> str:
        version = self.table.version
        return f"{base_name(version.address.location)} ({len(self.numbers):,} of {len(version.files):,} files)"

    @property
    def can_slice(self) -> bool:
        return True

    def statistics(self, field: str) -> Column:
        place, fields = self._place(field), self.table.fields
        if place == len(fields):
            return Column(8, self.shared.rows, BIGINT)
        if place < len(fields) and not self.shared.footer(field):
            values = self._constants(place, [self.table.version.files[number] for number in self.numbers])
            return replace(of_type(fields[place].type), distinct=len(set(values)) if values else self.shared.rows)
        return super().statistics(field)

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return True

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        inputs.stamps.update(stamps := self.stamps)
        alike: dict[FileLayout, list[int]] = {}
        for index, file in zip(self.files, stamps, strict=True):
            alike.setdefault(self.layouts.get(file.path, FileLayout()), []).append(index)
        queries, rows = [], self.within
        where = f" WHERE file_row_number >= {rows.start} AND file_row_number < {rows.stop}" if rows is not None else ""
        for layout, indexes in alike.items():
            paths = listed([glob.escape(self.shared.set.files[index].path) for index in indexes])
            call = reader_call("read_parquet", paths, self._options(layout))
            queries.append(f"SELECT {self._items(fields, indexes, layout)} FROM {call} AS source{where}")
        return " UNION ALL ".join(queries)

    def unpacked(self, fields: Sequence[str]) -> Sequence[Source]:
        parts: list[Source] = []
        for index, file in zip(self.files, self.stamps, strict=True):
            layout = self.layouts.get(file.path, FileLayout())
            alone = ParquetFiles(
                FileSet("read_parquet", (file,), self._options(layout), self.shared.set.inspector), list
            )

            def items(wanted: Mapping[str, str], index: int = index, layout: FileLayout = layout) -> str:
                return self._items(wanted, [index], layout)

            parts += [_RepackedFile(alone, 0, part.within, self, items) for part in repacked(alone, 0, self.within)]
        return parts

    def _options(self, layout: FileLayout) -> dict[str, str]:
        schema = schema_option(self.table.fields, layout, has_ids=self.table.version.definition.has_ids)
        return {"schema": schema, "hive_partitioning": "false"}

    def _place(self, field: str) -> int:
        """Those of DuckDB's virtual columns come after all others."""
        return int(field.removeprefix("column")) if field.startswith("column") else len(self.table.types)

    def _items(self, fields: Mapping[str, str], indexes: Sequence[int], layout: FileLayout) -> str:
        return select_list(f"{self._value(field, indexes, layout)} AS {name}" for name, field in fields.items())

    def _value(self, field: str, indexes: Sequence[int], layout: FileLayout) -> str:
        numbers, columns = [self.numbers[index] for index in indexes], self.table.fields
        files, place = [self.table.version.files[number] for number in numbers], self._place(field)
        if field == "file_index":
            return f"CAST({_counted(indexes)} AS UBIGINT)"
        if place == len(columns):
            return f"({_counted(numbers)} << {ROW_BITS}) + source.file_row_number"
        if place == len(columns) + 1:
            return for_each_file([file.sequence for file in files], BIGINT)
        if place == len(columns) + 2:
            return for_each_file([repr((file.spec, file.partition)) for file in files], VARCHAR)
        if place > len(columns):
            return f"source.{field}"
        stored = rebuilt(f"source.{field}", columns[place], with_zone) if layout.is_naive else f"source.{field}"
        if not (values := self._constants(place, files)):
            return stored
        constant = for_each_file(values, columns[place].type)
        return f"coalesce({stored}, {constant})" if self.table.version.definition.stores_partitions else constant

    def _constants(self, place: int, files: Sequence[DataFile]) -> list[str | None]:
        """A column's value in each file; none, if the table has never been partitioned by it."""
        positions = {
            spec: position
            for spec, fields in self.table.version.definition.specs.items()
            for position, each in enumerate(fields)
            if each.column == place and each.transform == IDENTITY
        }
        return [f.partition[positions[f.spec]] if f.spec in positions else None for f in files] if positions else []


def _counted(numbers: Sequence[int]) -> str:
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"(source.file_index::BIGINT + {numbers[0]})"
    return for_each_file(numbers, BIGINT)


@dataclass(frozen=True)
class _RepackedFile(Repacked):
    whole: TableFiles
    items: Callable[[Mapping[str, str]], str]

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.whole.schema

    def statistics(self, field: str) -> Column:
        return self.whole.statistics(field)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        names = [*positional(len(self.whole.table.fields)), "file_index", "file_row_number"]
        return f"SELECT {self.items(fields)} FROM ({super().select({name: name for name in names}, inputs)}) AS source"
