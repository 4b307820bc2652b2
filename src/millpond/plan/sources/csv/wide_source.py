"""Wide CSV files whose dialect and columns are all given. A task cuts out the columns that it reads, for DuckDB.

DuckDB's reader maps 32 kB for each column of a file, however few of them are read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.sources.base import QueryInputs, Source, balanced_ranges, consecutive_ranges, select_list
from millpond.plan.sources.csv.dialect import TYPE_OPTIONS
from millpond.plan.sources.csv.file import DELIMITER_OPTIONS
from millpond.plan.sources.csv.wide import FEWEST_COLUMNS, FOR_VALUES, evaluated
from millpond.plan.sources.files import VIRTUAL, FileSet, reader_call
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import literal, literal_list, literal_struct
from millpond.storage.paths.names import compression_of
from millpond.tasks import CsvColumnsInput, FileStamp
from millpond.tasks.questions import FieldLengths

_COMPRESSION_RATIO = 5
_SETTLED = {"auto_detect", "columns", "header", "quote", "escape"}
_IN_SCHEMA = {"auto_detect", "columns", *TYPE_OPTIONS}


@dataclass(frozen=True, eq=False)
class WideCsv(Source):
    set: FileSet
    #: Of all files, and with no columns yet.
    cut: CsvColumnsInput
    columns: Mapping[str, Column]
    rows_per_byte: float
    files: range
    is_cheap = False
    virtual_fields = tuple(VIRTUAL)

    @staticmethod
    def of(files: FileSet) -> "WideCsv | None":
        options = files.options
        if "csv" not in files.function or not options.keys() >= _SETTLED or files.flag("auto_detect"):
            return None
        fields = [field for field in files.names if field != files.filename_field]
        if len(fields) < FEWEST_COLUMNS or files.hive_fields:
            return None
        known = evaluated({n: v for n, v in options.items() if n not in _IN_SCHEMA}, files.inspector)
        if known is None or not options.keys() & DELIMITER_OPTIONS:
            return None
        paths = tuple(file.path for file in files.files)
        cut = CsvColumnsInput(paths, known.delimiter, known.skip, bool(files.flag("header")), len(fields), ())
        ((lengths,),) = files.ask("", FieldLengths(cut))
        size = sum(f.size * (_COMPRESSION_RATIO if compression_of(f.path) else 1) for f in files.files)
        rows = size / (sum(lengths) + len(fields))
        columns = {field: of_type(data_type) for field, data_type in files.types.items()}
        for field, length in zip(fields, lengths, strict=True):
            data_type = files.types[field]
            columns[field] = Column(fixed_width(data_type) or text_width(length), rows, data_type, table_rows=rows)
        return WideCsv(files, cut, columns, rows / max(1, files.size), range(len(paths)))

    @property
    def label(self) -> str:
        return self.set.label

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return self.set.files[self.files.start : self.files.stop]

    @property
    def rows(self) -> float:
        return self.rows_per_byte * sum(file.size for file in self.stamps)

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.set.types

    def statistics(self, field: str) -> Column:
        return self.columns[field]

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        return 32 * MiB + 2 * super().buffer_bytes(fields)

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return True

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        inputs.stamps.update(self.stamps)
        paths, wanted = tuple(file.path for file in self.stamps), set(fields.values())
        path = f"{literal_list(paths)}[source.file + 1]"
        values = {"file_index": f"(source.file + {self.files.start})::UBIGINT", "filename": path}
        values |= {self.set.filename_field: path} if self.set.filename_field else {}
        places = {field: n for n, field in enumerate(self.set.names) if field in wanted and field not in values}
        places = places or {next(iter(self.set.names)): 0}
        copy = inputs.add(replace(self.cut, paths=paths, runs=tuple(consecutive_ranges(list(places.values())))))
        options = {name: value for name, value in self.set.options.items() if name in FOR_VALUES | {"max_line_size"}}
        marks = {"delim": self.cut.delimiter, "quote": '"', "escape": '"', "new_line": "\\n", "compression": "none"}
        options |= {name: literal(text) for name, text in marks.items()}
        options |= dict.fromkeys(("header", "auto_detect", "hive_partitioning"), "false")
        options["columns"] = literal_struct([("file", "INTEGER"), *((f, self.schema[f].name) for f in places)])
        items = select_list(f"{values.get(field, f'source.{field}')} AS {name}" for name, field in fields.items())
        return f"SELECT {items} FROM {reader_call('read_csv', f'getvariable({literal(copy)})', options)} AS source"

    def slices(self, count: int) -> Sequence[Source]:
        return [self.of_files(run) for run in balanced_ranges([file.size for file in self.stamps], count)]

    def of_files(self, run: range) -> Source:
        return replace(self, files=self.files[run.start : run.stop])
