"""Asking DuckDB how an output's files read, be they the old ones or those that wait to be published."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence

from millpond.engine.output.widening import Columns, parsed
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import QueryError
from millpond.plan.sources.files import reader_call
from millpond.sqltext import identifier, literal, literal_list
from millpond.storage.stores import remote
from millpond.tasks import Row

# As many as DuckDB looks at to guess the types of a text file.
_SAMPLED_ROWS = 20_480
_OPTIONS = {"parquet": {"union_by_name": "true"}, "csv": {"files_to_sniff": "-1"}, "json": {}}


class StoredColumns:
    def __init__(self, engine: Engine, kind: str, paths: Sequence[str], compression: str | None = None) -> None:
        self._engine, self._paths = engine, paths
        options = _OPTIONS[kind] | ({"compression": literal(compression)} if compression else {})
        self._table = self._call(f"read_{kind}", {**options, "hive_partitioning": "false"})

    def types(self) -> Columns:
        """Of the columns in the files."""
        return self._described(self._table)

    def partition_types(self) -> Columns:
        """Those that DuckDB guesses from the folders' names. No file is opened, so any reader will do."""
        options = {"columns": "{'=': 'VARCHAR'}", "auto_detect": "false", "hive_partitioning": "true"}
        return self._described(self._call("read_csv", options))

    def is_empty(self, column: str) -> bool:
        """Whether its type was guessed from nothing but NULLs."""
        sample = f"FROM {self._table} LIMIT {_SAMPLED_ROWS}"
        return not self._ask(f"SELECT 1 FROM ({sample}) WHERE {identifier(column)} IS NOT NULL LIMIT 1")

    def fits_double(self, column: str) -> bool:
        test = f"{identifier(column)} NOT BETWEEN {-(2**53)} AND {2**53}"
        return not self._ask(f"SELECT 1 FROM {self._table} WHERE {test} LIMIT 1")

    def _call(self, function: str, options: Mapping[str, str]) -> str:
        return reader_call(function, literal_list(map(glob.escape, self._paths)), options)

    def _described(self, table: str) -> Columns:
        return parsed(dict(self._ask(f"SELECT column_name, column_type FROM (DESCRIBE FROM {table})")))

    def _ask(self, sql: str) -> Sequence[Row]:
        """An executor answers, unless the files may be in a place that only this process has."""
        path = self._paths[0]
        is_in_memory = path.startswith("memory://")
        if not is_in_memory and (remote.is_url(path) or not self._engine.runtime.is_cluster):
            self._engine.urls.note([path])
            return SnapshotInspector(self._engine).ask(sql)
        import duckdb

        try:
            with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
                if is_in_memory:
                    connection.register_filesystem(remote.filesystem(path)[0])
                return connection.execute(sql).fetchall()
        except duckdb.Error as error:
            raise QueryError(str(error)) from None


def one_for_each_value(files: Iterable[tuple[str, str]]) -> list[str]:
    """Of files' names and paths, enough paths to show every folder's name."""
    return sorted(set({folder: path for name, path in files for folder in os.path.dirname(name).split("/")}.values()))
