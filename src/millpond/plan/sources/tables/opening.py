"""From a placeholder for a table's files to those that its filters leave."""

from collections.abc import Iterable, Sequence

from millpond.plan.sources.base import Comparison, Inspector, Source
from millpond.plan.sources.files import path_list
from millpond.plan.sources.tables.fields import FileLayout
from millpond.plan.sources.tables.files import stamp_of, table_files
from millpond.plan.sources.tables.view import TableRows
from millpond.storage.tables.model import ColumnBound, DataFile, TableDefinition
from millpond.storage.tables.requests import KeptFiles
from millpond.storage.tables.values import ZONED

_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")
_FOOTERS_AT_ONCE = 2000
_UNUSUAL = """
SELECT file_name, CASE WHEN count(field_id) = 0 AND {has_ids} THEN list(DISTINCT name) END AS names,
       {is_local} AND NOT bool_or(coalesce(duckdb_type LIKE '%TIME ZONE' OR duckdb_type LIKE '%TZ%', false)) AS is_naive
FROM system.main.parquet_schema({paths}) GROUP BY file_name HAVING names IS NOT NULL OR is_naive
"""


def opened(
    table: TableRows, clauses: Iterable[Sequence[Comparison]], inspector: Inspector, *, is_collated: bool
) -> Source:
    version, numbers = table.version, table.numbers
    bounds = [_bounds(clause, version.definition, is_collated) for clause in clauses]
    if numbers and any(bounds):
        ((paths,),) = inspector.ask("", KeptFiles(version.address, tuple(filter(None, bounds))))
        if paths is not None:
            kept = set(paths)
            found = [number for number, file in enumerate(version.files) if file.path in kept]
            if len(found) == len(kept):  # or the library spells its paths otherwise here
                numbers = found if table.only is None else sorted(set(found).intersection(numbers))
    files = [version.files[number] for number in numbers]
    return table_files(table, numbers, _layouts(files, version.definition, inspector), inspector)


def _bounds(clause: Sequence[Comparison], definition: TableDefinition, is_collated: bool) -> tuple[ColumnBound, ...]:
    """Empty unless all of its comparisons can be put to the library."""
    bounds = []
    for each in clause:
        if (place := int(each.field.removeprefix("column"))) >= len(definition.columns):
            return ()
        column = definition.columns[place]
        if column.type != each.type or (is_collated and each.type.kind == "VARCHAR"):
            return ()
        is_partition = any(part.column == place for parts in definition.specs.values() for part in parts)
        if is_partition and each.type.kind == "DOUBLE":  # pyiceberg reads such a value as a FLOAT
            return ()
        bounds.append(ColumnBound(column, each.operator, each.constant))
    return tuple(bounds)


def _layouts(files: Sequence[DataFile], definition: TableDefinition, inspector: Inspector) -> dict[str, FileLayout]:
    """Footers are read only where there is cause: a first file without ids, imported files, or a zone that matters."""
    is_local = any(column.type.holds(ZONED.kind) for column in definition.columns)
    is_local = is_local and inspector.ask("SELECT system.main.current_setting('TimeZone')")[0][0] not in _UTC

    def unusual(some: Sequence[DataFile]) -> dict[str, FileLayout]:
        stamps = list(map(stamp_of, some))
        query = _UNUSUAL.format(has_ids=definition.has_ids, is_local=is_local, paths=path_list(stamps))
        rows = inspector.ask(query, files=stamps) if some else ()
        return {path: FileLayout(names and frozenset(names), is_naive) for path, names, is_naive in rows}

    may_differ = definition.has_name_mapping or (is_local and not definition.stores_partitions)
    if not may_differ and not (definition.has_ids and unusual(files[:1])):
        return {}
    layouts, shared = dict[str, FileLayout](), dict[FileLayout, FileLayout]()
    for start in range(0, len(files), _FOOTERS_AT_ONCE):
        found = unusual(files[start : start + _FOOTERS_AT_ONCE])
        layouts |= {path: shared.setdefault(layout, layout) for path, layout in found.items()}
    return layouts
