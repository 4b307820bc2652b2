"""Turning the tables of a plan into sources, and remembering what was learned of unchanged files."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from millpond.plan.sources.base import Inspector, Source, TableCall
from millpond.plan.sources.files import FileSet
from millpond.plan.sources.ipc import Ipc
from millpond.plan.sources.parquet.footers import ParquetFiles
from millpond.plan.sources.parquet.schemas import Alike, read_schemas, settled_options, type_options
from millpond.plan.sources.parquet.source import Parquet
from millpond.plan.sources.ranges import Range
from millpond.tasks import FileStamp
from millpond.tasks.questions import Found

#: What makes a source of a call of each table function. If it makes none, DuckDB reads the call whole, once.
TABLE_FUNCTIONS: Mapping[str, Callable[[TableCall], Source | None]] = {
    "range": Range.of,
    "generate_series": Range.of,
}
_REMEMBERED = 128
T = TypeVar("T")


class Registry:
    def __init__(self) -> None:
        self._known: OrderedDict[object, Any] = OrderedDict()
        self._lock = threading.Lock()

    def files(
        self,
        function: str,
        files: tuple[FileStamp, ...],
        options: Mapping[str, str],
        declared: frozenset[str] | None,
        inspector: Inspector,
        *,
        is_collated: bool,
    ) -> Source:
        def source() -> Source:
            file_set = FileSet(function, files, options, inspector, is_collated)
            if "parquet" in function:
                file_set = replace(file_set, known_schema=self._first_schema(file_set))
                return Parquet(ParquetFiles(file_set, functools.partial(self._schemas, file_set)), range(len(files)))
            return _text(file_set, declared)

        return self._remembered((function, files, tuple(options.items()), declared, is_collated), source)

    def settled(self, found: Found, given: Mapping[str, str], inspector: Inspector) -> Mapping[str, str]:
        """The options to add to those given. Any advice on the files is logged only the first time."""

        def options() -> Mapping[str, str]:
            if found.kind == "parquet":
                return settled_options(found, FileSet("read_parquet", found.files, given, inspector), self._schemas)
            from millpond.plan.sources.text.options import added_options

            return added_options(found, given, inspector)

        return self._remembered((found, tuple(given.items())), options)

    def arrow(self, files: tuple[FileStamp, ...], measured: Callable[[], Ipc]) -> Ipc:
        return self._remembered((Ipc, files), measured)

    def table(self, key: object, opened: Callable[[], Source]) -> Source:
        return self._remembered((Source, key), opened)

    def _schemas(self, files: FileSet) -> Sequence[Alike]:
        return self._remembered((Alike, files.files, type_options(files.options)), lambda: read_schemas(files))

    def _first_schema(self, files: FileSet) -> Sequence[tuple[str, str]]:
        """That of the set, if its first file has been described already and nothing adds to its columns."""
        groups: Sequence[Alike] = self._known.get(((Alike, files.files, ()), os.getcwd()), ())
        is_plain = not files.options and not any("=" in file.path for file in files.files)
        return groups[0].described if is_plain and groups and not groups[0].numbers[0] else ()

    def _remembered(self, key: object, make: Callable[[], T]) -> T:
        key = key, os.getcwd()
        value: T | None = self._known.pop(key, None)
        value = make() if value is None else value
        with self._lock:
            self._known[key] = value
            while len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return value


def _text(files: FileSet, declared: frozenset[str] | None) -> Source:
    """A query on Parquet need not wait for these modules."""
    from millpond.plan.sources.csv.wide_source import WideCsv
    from millpond.plan.sources.json.wrapped import WrappedJson
    from millpond.plan.sources.text.source import Text, TextFiles

    return WideCsv.of(files) or WrappedJson.of(files) or Text(TextFiles(files, declared), range(len(files.files)))
