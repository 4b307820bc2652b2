"""Turning the tables of a plan into sources, and remembering what was learned of unchanged files."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence

from millpond.plan.sources.base import Inspector, Source
from millpond.plan.sources.files import FileSet, list_files
from millpond.plan.sources.parquet import Parquet, ParquetFiles
from millpond.plan.sources.text import Text, TextFiles

_SUFFIXES = {
    **dict.fromkeys(("parquet_scan", "read_parquet"), ".parquet"),
    **dict.fromkeys(("read_csv", "read_csv_auto"), ".csv"),
    **dict.fromkeys(("read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"), ".json"),
}
_REMEMBERED = 64


class Registry:
    def __init__(self) -> None:
        self._known: OrderedDict[object, Source] = OrderedDict()
        self._lock = threading.Lock()

    def files(
        self,
        function: str,
        patterns: Sequence[str],
        options: Mapping[str, str],
        declared: frozenset[str] | None,
        inspector: Inspector,
    ) -> Source | None:
        """None unless the call reads local files in a format that can be sliced."""
        if function not in _SUFFIXES or not (files := list_files(patterns, _SUFFIXES[function], inspector)):
            return None
        key = function, files, tuple(options.items()), declared, os.getcwd()
        source = self._known.pop(key, None)
        if source is None:
            file_set = FileSet(function, files, options, inspector)
            if _SUFFIXES[function] == ".parquet":
                source = Parquet(ParquetFiles(file_set), range(len(files)))
            else:
                source = Text(TextFiles(file_set, declared), range(len(files)))
        with self._lock:
            self._known[key] = source
            while len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return source

    def forget(self) -> None:
        """Settings such as the time zone change how files are read."""
        self._known.clear()
