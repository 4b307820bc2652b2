"""Sessions: the processes and the memory limit that queries run in."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from millpond.api.arguments.extras import require
from millpond.api.arguments.names import check_new, known
from millpond.api.arguments.paths import Paths
from millpond.api.connection import Connection
from millpond.api.dataframe import DataFrame
from millpond.api.frames.messages import with_lines_in
from millpond.api.frames.partitions import filled_query
from millpond.api.frames.value import FrameValue
from millpond.api.observing import workers as on_workers
from millpond.api.observing.methods import Observing
from millpond.api.observing.monitor import Monitor
from millpond.api.reading import files, tables
from millpond.api.sql_functions import create_function
from millpond.cluster.runtime import Runtime
from millpond.config import resolve
from millpond.engine.frames.persisted import Keeper, Persisted
from millpond.engine.frames.relations import Relation
from millpond.engine.output.writing import discard
from millpond.errors import CancelledError, MillpondError, QueryError
from millpond.sqltext import identifier
from millpond.storage.jobs.journal import ending_for

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from millpond.nodes import LogicalPlan, RuntimeContext


class Session(Observing):
    """Workers that run queries inside a memory limit. It may be used from several threads.

    A setting that is not given here comes from a `MILLPOND_*` variable, else from the file, else from its default.

    Each reader, such as `read_parquet`, takes a file, a folder, a glob, a URL or a list of them, and reads no rows
    until they are asked for. It keeps only the given `columns`, and reads a folder's subfolders if `recursive`; names
    that start with `.` or `_` are passed over. Further options are those of DuckDB's reader, such as
    `union_by_name=True`, `filename=True` or `delim="|"`.

    Args:
        memory_limit: What all of Millpond's processes may use together, as bytes or as text such as "2GB". The
            program's own objects are extra. By default, 80% of what is free in the tightest cgroup or the machine.
        workers: How many workers share the limit.
        threads_per_worker: By default the CPUs are shared out, as far as the memory limit can feed them.
        partitions: Force every operator that can be split into this many pieces. For testing; never needed.
        scratch: The folder for intermediate data. By default, a temporary folder on real disk.
        disk_budget: The most that may be written there. By default, 64 GB.
        progress: Whether to draw a progress bar when standard error is a terminal.
        gpus: The devices that nodes may ask for, as a count or a list of ids. By default, those that are visible.
        job_root: A folder in which finished work is kept, so that running the job again does only what is missing.
        job_id: The job's name there. By default, a new one.
        config: A TOML file of settings. By default, the one that `MILLPOND_CONFIG` names.
        address: The Ray cluster to run on, such as "auto" or "host:6379". The limits are then those of each node.
        cluster_id: Sessions that give the same id share one scheduler and its workers there.
        shuffle_path: Where a cluster keeps shuffle data: a shared folder, or a URL. By default, on the workers.
        database: A DuckDB file that keeps the session's tables and views, and is made if there is none.
    """

    def __init__(
        self,
        *,
        memory_limit: int | str | None = None,
        workers: int | None = None,
        threads_per_worker: int | None = None,
        partitions: int | None = None,
        scratch: str | os.PathLike[str] | None = None,
        disk_budget: int | str | None = None,
        progress: bool = True,
        gpus: int | Sequence[int | str] | None = None,
        job_root: str | os.PathLike[str] | None = None,
        job_id: str | None = None,
        config: str | os.PathLike[str] | None = None,
        address: str | None = None,
        cluster_id: str | None = None,
        shuffle_path: str | os.PathLike[str] | None = None,
        database: str | os.PathLike[str] | None = None,
    ) -> None:
        settings = resolve(
            config=config,
            memory_limit=memory_limit,
            workers=workers,
            threads_per_worker=threads_per_worker,
            partitions=partitions,
            scratch=scratch,
            disk_budget=disk_budget,
            gpus=gpus,
            job_root=job_root,
            job_id=job_id,
            address=address,
            cluster_id=cluster_id,
            shuffle_path=shuffle_path,
        )
        self._start(Runtime(settings), progress)
        try:
            self._connection.open_database(database)
        except BaseException:
            self.close()
            raise

    @classmethod
    def _of(cls, runtime: Runtime, *, progress: bool) -> Self:
        """For a command, which closes the runtime itself."""
        session = cls.__new__(cls)
        session._start(runtime, progress)
        session._close.atexit = False
        return session

    def _start(self, runtime: Runtime, progress: bool) -> None:
        self._connection = Connection(runtime, progress=progress)
        self._node_context: RuntimeContext | None = None
        self._process = os.getpid()
        #: By their names in lower case. A frame would hold the session, and so keep it from closing.
        self._registered: dict[str, Relation] = {}
        self._close = weakref.finalize(self, _close, self._connection.runtime, self._connection.monitor, self._process)

    @property
    def memory_limit(self) -> int:
        """The limit in force, in bytes. On a cluster, that of its smallest node."""
        runtime = self._connection.runtime
        return runtime.config.worker_limit if runtime.is_cluster else runtime.config.memory_limit

    @property
    def job_id(self) -> str | None:
        """None without a job root."""
        return self._connection.runtime.config.job_id

    @property
    def sched_epoch(self) -> int:
        """How many times the job has been started before."""
        journal = self._connection.runtime.journal
        return journal.epoch if journal else 0

    def sql(self, text: str, /, params: Mapping[str, Any] | Sequence[Any] | None = None, **frames: Any) -> DataFrame:
        """Run a script in DuckDB's SQL, and return its last statement's result.

        A last statement that is a query is checked now, and runs when its result is asked for. One that returns no
        rows gives a `Count` of those it changed. `params` binds `$name`, or `?` and `$1`. Each further keyword names a
        frame, or a table of pandas, Polars or Arrow, or a pyarrow dataset, that the script may read.
        """
        return DataFrame._of(self._run(text, params, frames)[0])

    def _run(self, text: str, params: Any, frames: Mapping[str, Any]) -> tuple[FrameValue, bool]:
        """The last statement's result, and whether that is a query."""
        connection, hidden = self._live(), {name.lower() for name in frames}
        with connection.working(), with_lines_in(text):
            relations = {name: relation for name, relation in self._registered.items() if name not in hidden}
            relations |= {name: self._table(name, given).relation_in(self) for name, given in frames.items()}
            for step in connection.scripts.run(text, params, relations):
                if step.has_rows:
                    step.query.check() if step.is_last else discard(step.query)
        return FrameValue.of(self, step.query.root, query=step.query), step.has_rows

    def register(self, name: str, frame: Any) -> None:
        """Let every later `sql` read this frame or table by the name, unless a keyword of its own has that name."""
        check_new([name])
        self._registered[name.lower()] = self._table(name, frame).relation_in(self)

    def unregister(self, name: str) -> None:
        del self._registered[known(name.lower(), self._registered, "registered frame")]

    def table(self, name: str) -> DataFrame:
        """A registered frame, or else a table or view, whose name may have its schema and a dot before it."""
        parts = [name] if name.lower() in self._registered else name.split(".")
        return self.sql(f"FROM {'.'.join(map(identifier, parts))}")

    def partial_sql(self, query: str, *frames: DataFrame) -> DataFrame:
        """Run a query on each partition of the frames by itself; `{0}`, `{1}` and on stand for them.

        With no frame it runs once.
        """
        if not isinstance(query, str) or not all(isinstance(frame, DataFrame) for frame in frames):
            raise QueryError("partial_sql takes a query and then its frames")
        return frames[0].partial_sql(query, *frames[1:]) if frames else self.sql(filled_query(query, ()))

    def read_parquet(
        self, paths: Paths, *, columns: Sequence[str] | None = None, recursive: bool = True, **options: Any
    ) -> DataFrame:
        """Parquet files. Hive folders such as `year=2026/` give columns."""
        return DataFrame._of(files.read(self, "parquet", paths, columns, options, recursive=recursive))

    def read_csv(
        self,
        paths: Paths,
        schema: Any = None,
        *,
        columns: Sequence[str] | Mapping[str, Any] | None = None,
        recursive: bool = True,
        **options: Any,
    ) -> DataFrame:
        """Delimited text. `schema` gives every column's name and type, in order; without it they are detected."""
        kept, given = files.with_schema(schema, columns, options)
        return DataFrame._of(files.read(self, "csv", paths, kept, given, recursive=recursive))

    def read_json(
        self,
        paths: Paths,
        schema: Any = None,
        *,
        columns: Sequence[str] | Mapping[str, Any] | None = None,
        recursive: bool = True,
        **options: Any,
    ) -> DataFrame:
        """JSON, with one object on each line or as one array. `schema` gives the keys to read, and their types."""
        kept, given = files.with_schema(schema, columns, options)
        return DataFrame._of(files.read(self, "json", paths, kept, given, recursive=recursive))

    def read_ipc(
        self, paths: Paths, *, columns: Sequence[str] | None = None, recursive: bool = True, union_by_name: bool = False
    ) -> DataFrame:
        """Arrow IPC files or streams, whose names end in .arrow, .arrows, .ipc or .feather."""
        return DataFrame._of(files.read_ipc(self, paths, columns, recursive=recursive, union_by_name=union_by_name))

    def read_delta(
        self, path: str | os.PathLike[str], version: int | None = None, timestamp: str | datetime | None = None
    ) -> DataFrame:
        """A Delta table as it is now, at a version, or at a time, which is in UTC unless it has a zone.

        The frame keeps to that version, until a statement of `sql` changes the table through it.
        """
        from millpond.api import lake

        return DataFrame._of(lake.read(self, lake.delta_handle(path, version, timestamp)))

    def read_iceberg(self, table: Any, snapshot_id: int | None = None) -> DataFrame:
        """The same for a pyiceberg `Table`, a metadata file, a table's folder, or `catalog.namespace.table`."""
        from millpond.api import lake

        return DataFrame._of(lake.read(self, lake.iceberg_handle(table, snapshot_id)))

    def read_database(
        self, query: str, connection: Any, *, partition_on: str | None = None, partitions: int | None = None
    ) -> DataFrame:
        """The rows of a query to another database, streamed into scratch files now.

        Args:
            connection: An ADBC or DB-API connection, which is left open; a URI; or a function that makes a connection.
            partition_on: With a URI or a function, a column of numbers or times whose ranges are read side by side.
            partitions: How many ranges. By default, one for each thread.
        """
        from millpond.api.databases.reading import read

        return DataFrame._of(read(self, query, connection, partition_on, partitions))

    def range(self, start: int, stop: int | None = None, step: int = 1, *, name: str = "range") -> DataFrame:
        """One BIGINT column, with the numbers of Python's `range`."""
        first, end = (0, start) if stop is None else (start, stop)
        return DataFrame._of(files.numbers(self, first, end, step, name))

    def from_arrow(self, table: Any, partitions: int = 1) -> DataFrame:
        """From a table, a batch, a dataset, or anything that gives an Arrow stream. It is copied at once."""
        return DataFrame._of(tables.from_arrow(self, table, partitions))

    def scan_arrow(self, dataset: Any) -> DataFrame:
        """A pyarrow dataset of files. Only the fragments, row groups and columns that a query needs are read."""
        return DataFrame._of(tables.scan_arrow(self, dataset))

    def from_pandas(self, frame: "pd.DataFrame", partitions: int = 1) -> DataFrame:
        """NaN becomes NULL. An index with a name becomes a column, and one without is dropped."""
        return DataFrame._of(tables.from_pandas(self, frame, partitions))

    def from_polars(self, frame: "pl.DataFrame | pl.LazyFrame", partitions: int = 1) -> DataFrame:
        """A lazy frame is collected first."""
        return DataFrame._of(tables.from_polars(self, frame, partitions))

    def scan_polars(self, frame: "pl.LazyFrame") -> DataFrame:
        """A lazy frame of Polars', whose plan runs inside the limit whenever the rows are asked for."""
        require("polars", "scan_polars")
        import polars  # noqa: F401  # first, since `millpond run` loads the package below as that import ends

        from millpond.api.polars_plans.running import scanned

        return DataFrame._of(scanned(self, frame))

    def from_items(self, items: Iterable[Any], partitions: int = 1) -> DataFrame:
        """From dicts, which need not all have the same keys; or from other values, as the column `item`."""
        return DataFrame._of(tables.from_items(self, items, partitions))

    def create_function(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Sequence[Any] | None = None,
        return_type: Any = None,
        *,
        type: Literal["native", "arrow"] = "native",
        null_handling: Literal["default", "special"] = "default",
    ) -> None:
        """Let this session's SQL and expressions call a Python function, or the one instance of a class.

        Args:
            parameters: Their types. By default those of the annotations, or else any.
            return_type: By default that of the annotation.
            type: With "arrow" it is given arrays of up to 2,048 values, and returns one as long.
            null_handling: With "special" it is called for NULL arguments too, which otherwise give NULL.
        """
        create_function(self._live().engine, name, function, parameters, return_type, type, null_handling)

    def run_plan(self, plan: "LogicalPlan") -> DataFrame:
        """Run a graph of `millpond.nodes`, and return the rows of its last node."""
        from millpond.api.graphs import driver

        with self._live().working():
            self._node_context = self._node_context or driver.new_context(self._live().runtime)
            return DataFrame._of(driver.run_graph(self, plan, self._node_context, self.sched_epoch))

    def cancel(self, *frames: DataFrame | Iterable[DataFrame]) -> None:
        """Stop computing persisted frames, and delete their rows. Using one afterwards raises `CancelledError`."""
        for keeper in keepers(frames, only_own=True):
            keeper.cancel()
            keeper.future.exception()

    def memory(self) -> dict[str, dict[str, int]]:
        """For each worker: its `managed`, `unmanaged` and `spilled` bytes, its number of `pieces`, and its `limit`."""
        return on_workers.memory(self._live().engine)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Call a function in an executor of each worker. A parameter named `worker` gets a view of that worker."""
        return on_workers.run(self._live().engine, function, args, kwargs)

    def stats(self) -> dict[str, Any]:
        """Totals since the session began, as `millpond sql --stats` writes them."""
        return self._connection.statistics.as_dict()

    def close(self) -> None:
        """End the session's queries and processes, and delete its scratch files."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        self._connection.runtime.ending = ending_for(kind)
        self.close()

    def _table(self, name: str, value: Any) -> FrameValue:
        library = type(value).__module__.partition(".")[0]
        if isinstance(value, DataFrame):
            return value._frame
        if library in ("pandas", "polars"):
            return tables.from_pandas(self, value) if library == "pandas" else tables.from_polars(self, value)
        if library in ("deltalake", "pyiceberg") and hasattr(value, "metadata"):
            return (self.read_delta(value) if library == "deltalake" else self.read_iceberg(value))._frame
        if tables.is_dataset(value):
            return tables.scan_arrow(self, value)
        if hasattr(value, "__arrow_c_stream__") or hasattr(value, "projected_schema"):
            return tables.from_arrow(self, value)
        raise QueryError(f"{name}= must be a frame or a table, not {type(value).__name__}; values go into params=")

    def _live(self) -> Connection:
        if os.getpid() != self._process:
            raise MillpondError("a session cannot be used after a fork; start a new one in this process")
        if not self._close.alive:
            raise CancelledError("the session is closed")
        return self._connection


def _close(runtime: Runtime, monitor: Monitor, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's workers and files alone
        if not threading.main_thread().is_alive() and hasattr(sys, "last_type"):  # an uncaught exception ended it
            runtime.ending = ending_for(sys.last_type)
        runtime.close()
        monitor.close()


def keepers(frames: Iterable[DataFrame | Iterable[DataFrame]], *, only_own: bool) -> Iterator[Keeper]:
    """Of persisted frames; and of those that other frames read, unless `only_own`."""
    for given in frames:
        for frame in given if isinstance(given, Sequence | Set | ValuesView | Iterator) else [given]:
            if not isinstance(frame, DataFrame):
                raise QueryError(f"a frame was expected, not {type(frame).__name__}")
            relations = [frame._frame.relation] if only_own else frame._frame.relation.walk()
            yield from (relation.keeper for relation in relations if isinstance(relation, Persisted))
