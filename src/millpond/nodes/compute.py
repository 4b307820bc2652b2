"""Nodes that run SQL or Python on each partition."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from millpond.nodes import tasks
from millpond.nodes.base import Node, Path, whole_number
from millpond.nodes.context import Context
from millpond.nodes.datasets import DataSet
from millpond.nodes.runtime import PartitionInfo, RuntimeContext, Task
from millpond.nodes.writer import ParquetOptions

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# smallpond's ways to tune a task by hand, which Millpond settles by itself.
_WITHOUT_EFFECT = {
    *("use_duckdb_reader", "background_io_thread", "secs_checkpoint_interval", "per_thread_output"),
    *("materialize_output", "materialize_in_memory", "relax_memory_if_oom", "batched_processing"),
    *("enable_temp_directory", "cpu_overcommit_ratio", "memory_overcommit_ratio", "engine_type", "use_parquet_writer"),
}


def parquet_options(options: dict[str, Any], row_group_size: int | None = None) -> ParquetOptions:
    """From a node's further keywords: those that start with `parquet_`, and those that have no effect."""
    fields = {name.removeprefix("parquet_"): value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    if unknown := [n for n in options if n not in _WITHOUT_EFFECT and n[8:] not in ParquetOptions.__dataclass_fields__]:
        raise TypeError(f"a node got an unexpected keyword argument {unknown[0]!r}")
    return ParquetOptions(**{**fields, "row_group_size": fields.get("row_group_size") or row_group_size})


class _ProcessNode(Node):
    """Give `process_func`, or override `process`; or override `spawn`, to return a subclass of the task."""

    default_row_group_size: int | None = None
    _task_class: type[Task]

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        *,
        process_func: Callable[..., Any] | None = None,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = 1,
        gpu_limit: float = 0,
        memory_limit: int | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(ctx, input_deps, output_name, output_path, cpu_limit or 1, gpu_limit, memory_limit)
        self.process_func, self._parquet = process_func, parquet_options(options, self.default_row_group_size)

    def spawn(self, *args: Any, **kwargs: Any) -> Task:
        return self._task_class(*args, **kwargs)

    @Node.task_factory
    def create_task(
        self, runtime_ctx: RuntimeContext, input_deps: Sequence[Task], partition_infos: Sequence[PartitionInfo]
    ) -> Task:
        function = self.process_func or getattr(self.slim_copy(), "process")  # noqa: B009
        return self.spawn(runtime_ctx, input_deps, partition_infos, function, self._parquet, **self._task_options())

    def _task_options(self) -> dict[str, Any]:
        return {}

    def _missing(self) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} needs a process_func, or must override process")


class PythonScriptNode(_ProcessNode):
    _task_class = tasks.PythonScriptTask

    def process(self, runtime_ctx: RuntimeContext, input_datasets: list[DataSet], output_path: str) -> bool | None:
        """Write files into `output_path`, which later nodes read. Return False or raise, if it fails."""
        raise self._missing()


class ArrowComputeNode(_ProcessNode):
    _task_class: type[Task] = tasks.ArrowComputeTask

    def process(self, runtime_ctx: RuntimeContext, input_tables: list["pa.Table"]) -> "pa.Table":
        """Called once for each partition, with all of its rows."""
        raise self._missing()


class PandasComputeNode(ArrowComputeNode):
    _task_class = tasks.PandasComputeTask

    def process(self, runtime_ctx: RuntimeContext, input_dfs: list["pd.DataFrame"]) -> "pd.DataFrame":
        raise self._missing()


class ArrowStreamNode(_ProcessNode):
    """A task that runs out of memory is run again with shorter batches."""

    default_batch_size: int | None = None
    _task_class: type[Task] = tasks.ArrowStreamTask

    def __init__(
        self, ctx: Context, input_deps: Sequence[Node], *, streaming_batch_size: int | None = None, **options: Any
    ) -> None:
        super().__init__(ctx, input_deps, **options)
        size = self.default_batch_size if streaming_batch_size is None else streaming_batch_size
        self.streaming_batch_size = None if size is None else whole_number("streaming_batch_size", size, 1)

    def process(self, runtime_ctx: RuntimeContext, input_readers: list[Any]) -> Any:
        """Called once for each partition, with a `RecordBatchReader` of each input. It yields tables."""
        raise self._missing()

    def _task_options(self) -> dict[str, Any]:
        return {"streaming_batch_size": self.streaming_batch_size}


class ArrowBatchNode(ArrowStreamNode):
    _task_class: type[Task] = tasks.ArrowBatchTask

    def process(self, runtime_ctx: RuntimeContext, input_tables: list["pa.Table"]) -> "pa.Table":
        """Called with the next batch of each input."""
        raise self._missing()


class PandasBatchNode(ArrowStreamNode):
    _task_class = tasks.PandasBatchTask

    def process(self, runtime_ctx: RuntimeContext, input_dfs: list["pd.DataFrame"]) -> "pd.DataFrame":
        raise self._missing()


class SqlEngineNode(Node):
    """SQL on each partition, in which `{0}`, `{1}` and on are the inputs.

    One query is planned and split like any other. A list of queries, of which the last gives the rows, runs in one
    piece; so does one that has `{rand_seed}`, or the name of a dimension for the index of its partition there.
    With neither `cpu_limit` nor `memory_limit`, Millpond sizes the tasks.
    """

    default_cpu_limit: int | None = None
    default_memory_limit: int | None = None
    default_row_group_size: int | None = None
    _task_name = "SqlEngineTask"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        sql_query: str | Sequence[str],
        *,
        udfs: Iterable[str] | None = None,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = None,
        gpu_limit: float = 0,
        memory_limit: int | str | None = None,
        **options: Any,
    ) -> None:
        cpus = self.default_cpu_limit if cpu_limit is None else cpu_limit
        memory = self.default_memory_limit if memory_limit is None else memory_limit
        super().__init__(ctx, input_deps, output_name, output_path, cpus, gpu_limit, memory)
        self.sql_queries = [sql_query] if isinstance(sql_query, str) else list(sql_query)
        if not self.sql_queries:
            raise ValueError("a SQL node needs a query")
        if unknown := [name for name in udfs or () if name not in ctx.udfs]:
            raise ValueError(f"the context has no function {unknown[0]!r}; define it with create_function")
        self._parquet = parquet_options(options, self.default_row_group_size)

    def spawn(self, *args: Any, **kwargs: Any) -> Task:
        return tasks.SqlEngineTask(*args, **kwargs)

    @Node.task_factory
    def create_task(
        self, runtime_ctx: RuntimeContext, input_deps: Sequence[Task], partition_infos: Sequence[PartitionInfo]
    ) -> Task:
        text = " ".join(self.sql_queries).lower()
        udfs = [udf for udf in self.ctx.udfs.values() if udf.name.lower() in text]
        return self.spawn(
            runtime_ctx, input_deps, partition_infos, None, self._parquet, sql_queries=self.sql_queries, udfs=udfs
        )
