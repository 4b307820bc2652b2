"""A query's result, not yet computed."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from millpond.engine import writing
from millpond.engine.query import Query
from millpond.engine.sinks import ArrowSink
from millpond.errors import ConfigError
from millpond.sizes import parse_size
from millpond.storage.publish import Mode
from millpond.tasks import Result

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from millpond.api.session import Session


class DataFrame:
    """Made by `sql`. Each method that asks for rows runs the query."""

    def __init__(self, session: "Session", query: Query) -> None:
        self._session, self._query = session, query

    @property
    def columns(self) -> list[str]:
        with self._session._live().working():
            return [name for name, _ in self._query.schema()]

    def explain(self) -> str:
        """The stages, their pieces and their predicted memory."""
        with self._session._live().working():
            return self._query.explain()

    def iter_batches(self) -> Iterator["pa.RecordBatch"]:
        """The rows in order, a few megabytes at a time. Closing the iterator ends the query."""
        connection = self._session._live()
        with (
            connection.working(),
            writing.results_folder(self._query) as folder,
            contextlib.closing(self._query.stream(ArrowSink(folder))) as results,
        ):
            for reader in _readers(results):
                connection.progress.clear()
                yield from reader

    def to_arrow(self) -> "pa.Table":
        """All rows, with the Arrow types that DuckDB gives them. The table is the program's, outside the limit."""
        import pyarrow as pa

        with self._session._live().working(), writing.results_folder(self._query) as folder:
            return pa.concat_tables(reader.read_all() for reader in _readers(self._query.collect(ArrowSink(folder))))

    def to_pandas(self) -> "pd.DataFrame":
        """All rows, with the pandas types that DuckDB gives them."""
        if find_spec("pandas") is None:
            raise ConfigError("to_pandas needs pandas, which is not installed: pip install pandas")
        from millpond.api.pandas import as_pandas

        return as_pandas(self.to_arrow(), self._query)

    def write_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
    ) -> None:
        """Write one file if `path` ends in `.parquet`; else a folder of parts, whose name order is the row order.

        Nothing appears under `path` until all of it is there. Existing output is an error, unless it is to be
        replaced (`overwrite`), added to (`append`), or replaced only in the Hive folders that are written
        (`overwrite_partitions`).
        """
        mode = output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        self._write(path, "parquet", mode, partition_by, compression, file_size)

    def write_csv(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
    ) -> None:
        """As `write_parquet`, for `.csv` with a header."""
        mode = output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        self._write(path, "csv", mode, partition_by, compression, file_size)

    def write_json(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
    ) -> None:
        """As `write_parquet`, for `.jsonl`: one object on each line."""
        mode = output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        self._write(path, "json", mode, partition_by, compression, file_size)

    def __repr__(self) -> str:
        return "<millpond.DataFrame, not yet computed>"

    def _write(
        self,
        path: str | os.PathLike[str],
        file_format: str,
        mode: Mode,
        partition_by: str | Sequence[str],
        compression: str | None,
        file_size: int | str | None,
    ) -> None:
        with self._session._live().working():
            writing.write(
                self._query,
                os.fspath(path),
                file_format,
                mode,
                partition_by=[partition_by] if isinstance(partition_by, str) else partition_by,
                compression=compression,
                file_size=None if file_size is None else parse_size(file_size, "file size"),
            )


def output_mode(**flags: bool) -> Mode:
    chosen = [name for name, is_set in flags.items() if is_set]
    if len(chosen) > 1:
        raise ConfigError(f"{' and '.join(chosen)} exclude each other")
    return Mode(chosen[0]) if chosen else Mode.CREATE


def _readers(results: Iterable[Result]) -> Iterator["pa.RecordBatchReader"]:
    import pyarrow as pa

    for result in results:
        with pa.OSFile(os.path.join(str(result.folder), "rows.arrow")) as file:
            yield pa.ipc.open_stream(file)
        shutil.rmtree(str(result.folder))
