"""Parquet that DuckDB cannot read in the limit, which a task first copies into small row groups.

The copy is listed after the files that give the set its columns, and read with the user's options. So DuckDB gives it
the same types and values as the original. Only what comes from the original's path is put in as constants.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from millpond.datatype import DataType
from millpond.plan.columns import Column
from millpond.plan.sources.base import QueryInputs, Source, balanced_ranges, select_list
from millpond.plan.sources.files import path_list, reader_call
from millpond.plan.sources.parquet.footers import ParquetFiles
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import identifier, literal
from millpond.tasks import RepackedInput

_PATH = "millpond path"
_GROUP_BYTES = 4 * MiB
# A task copies one row group, or smaller ones up to about this much of the file, which bounds its use of the disk.
_TASK_BYTES = 64 * MiB


def repacked(shared: ParquetFiles, file: int, within: range | None) -> Iterator["Repacked"]:
    """The rows of one file of a set, or those of them `within` a range."""
    starts = shared.group_starts(file)
    rows = range(starts[-1]) if within is None else within
    cuts = sorted({rows.start, rows.stop, *(start for start in starts if start in rows)})
    if lengths := [stop - start for start, stop in itertools.pairwise(cuts)]:
        count = 1 + shared.set.files[file].size * len(rows) // starts[-1] // _TASK_BYTES
        for run in balanced_ranges(lengths, count) if shared.can_slice else [range(len(lengths))]:
            yield Repacked(shared, file, range(cuts[run.start], cuts[run.stop]))


@dataclass(frozen=True)
class Repacked(Source):
    shared: ParquetFiles
    file: int
    within: range
    is_cheap = False
    # As from Arrow, its rows enter in batches as short as is asked for.
    is_arrow = True

    @property
    def label(self) -> str:
        return f"{self.shared.set.label}, column by column"

    @property
    def rows(self) -> float:
        return len(self.within)

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.shared.set.types

    def statistics(self, field: str) -> Column:
        return self.shared.column(field)

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        return 0

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        files = self.shared.set
        self.shared.check(fields.values())
        original, leaders = files.files[self.file], [files.files[n] for n in self.shared.leaders]
        inputs.stamps.update((original, *leaders))
        constants = self._constants(list(fields.values()))
        names = {field: files.names.get(field, field) for field in fields.values() if field not in constants}
        # With `schema`, a column may go by another name in the file.
        columns = None if "schema" in files.options else tuple(names.values())
        copy = f"getvariable({literal(inputs.add(RepackedInput(original.path, self.within, columns, _GROUP_BYTES)))})"
        path = f"source.{identifier(_PATH)}"
        values = {field: f"source.{identifier(name)}" for field, name in names.items()}
        for field, name in names.items():
            if name == "file_row_number" and (field == name or files.flag(name)):
                values[field] += f" + {copy}['firsts'][list_position({copy}['paths'], {path})]"
        options = {name: value for name, value in files.options.items() if not name.startswith("hive_")}
        options |= {"hive_partitioning": "false", "filename": literal(_PATH)}
        call = reader_call(files.function, f"{path_list(leaders)} || {copy}['patterns']", options)
        items = select_list(f"{(values | constants)[field]} AS {name}" for name, field in fields.items())
        tests = [f"{path} <> {literal(leader.path)}" for leader in leaders]
        if self.shared.can_slice:
            tests.append(f"source.file_row_number >= {copy}['start'] AND source.file_row_number < {copy}['stop']")
        return f"SELECT {items} FROM {call} AS source WHERE {' AND '.join(tests)}"

    def _constants(self, fields: Sequence[str]) -> dict[str, str]:
        files, original = self.shared.set, self.shared.set.files[self.file]
        texts = {field: literal(original.path) for field in ("filename", files.filename_field) if field}
        texts["file_index"] = literal(self.file)
        if keys := sorted(files.hive_fields.intersection(fields)):
            items = ", ".join(f"{identifier(files.names[key])}::VARCHAR" for key in keys)
            call = files.call_for([original], files.options)
            (found,) = files.ask(f"SELECT {items} FROM {call} LIMIT 1", files=[original])
            texts |= {key: "NULL" if text is None else literal(text) for key, text in zip(keys, found, strict=True)}
        return {field: files.types[field].cast(text) for field, text in texts.items()}
