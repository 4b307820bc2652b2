"""A node's task, and what it knows of its job."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_intdigest

from millpond.errors import QueryError
from millpond.nodes import kernel
from millpond.nodes.datasets import DataSet
from millpond.tasks import Row, TaskPlace

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

DEFAULT_DIMENSION = "__data_partition__"


@dataclass(frozen=True)
class PartitionInfo:
    index: int = 0
    npartitions: int = 1
    dimension: str = DEFAULT_DIMENSION


@dataclass(frozen=True)
class RuntimeContext:
    job_id: str
    job_root: str
    sched_epoch: int = 0
    #: In an executor, the running task.
    task: "Task | None" = None

    @property
    def output_root(self) -> str:
        return os.path.join(self.job_root, "output")


class Task:
    """Made by a node's `create_task`. A subclass overrides `run`.

    `run` reads `input_datasets`, writes files into `runtime_output_abspath`, and returns False or raises if it fails.
    """

    # Whether it takes its inputs as streams of batches, and so needs no files of them.
    _streams = False

    def __init__(
        self,
        ctx: RuntimeContext,
        input_deps: Sequence["Task"],
        partition_infos: Sequence[PartitionInfo],
        output_name: str | None = None,
        output_path: str | None = None,
        cpu_limit: int | None = 1,
        gpu_limit: float = 0,
        memory_limit: int | None = None,
    ) -> None:
        self.ctx, self.input_deps, self.partition_infos = ctx, list(input_deps), list(partition_infos)
        self.output_name, self.output_root = output_name, output_path
        self.cpu_limit, self.gpu_limit, self.memory_limit = cpu_limit, gpu_limit, memory_limit
        self.node_id = 0
        #: What is put here is added to the node's figures.
        self.perf_metrics: dict[str, float] = {}
        #: Of a task in `input_deps`, its rows.
        self.output: DataSet = DataSet([])
        self._place = TaskPlace("0.0.0", "", "", 1, 0)
        self._readers: Sequence[pa.RecordBatchReader] = ()
        self._lap = 0.0

    def run(self) -> bool | None:
        raise NotImplementedError(f"{type(self).__name__} must override run")

    @property
    def input_datasets(self) -> list[DataSet]:
        return [dep.output for dep in self.input_deps]

    @property
    def partition_infos_as_dict(self) -> dict[str, int]:
        return {info.dimension: info.index for info in self.partition_infos}

    @property
    def id(self) -> int:
        return int(self._place.name.split(".")[0])

    @property
    def sched_epoch(self) -> int:
        return self.ctx.sched_epoch

    @property
    def retry_count(self) -> int:
        return int(self._place.name.split(".")[2])

    @property
    def runtime_id(self) -> str:
        return f"{self.ctx.job_id}.{self._place.name}"

    @property
    def default_output_name(self) -> str:
        return type(self).__name__

    @property
    def output_filename(self) -> str:
        """How the names of its files should start."""
        return f"{self.output_name or self.default_output_name}-{self.runtime_id}"

    @property
    def runtime_output_abspath(self) -> str:
        return self._place.folder

    @property
    def local_rank(self) -> int:
        """The number of its first GPU on the machine; 0 if it has none, or one with a name."""
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
        return int(first) if first.isdecimal() else 0

    @property
    def random_seed_long(self) -> int:
        """The same for every attempt at this partition of this node in this job."""
        return xxh3_128_intdigest(repr((self.ctx.job_id, self.node_id, self.partition_infos_as_dict)).encode())

    @property
    def random_seed_uint32(self) -> int:
        return self.random_seed_long % 2**32

    @cached_property
    def numpy_random_gen(self) -> "np.random.Generator":
        import numpy as np

        return np.random.default_rng(self.random_seed_long)

    def add_elapsed_time(self, metric_name: str | None = None) -> float:
        """Add the seconds since the last call, or since the task began, to a metric."""
        began, self._lap = self._lap, time.monotonic()
        if metric_name:
            self.perf_metrics[metric_name] = self.perf_metrics.get(metric_name, 0) + self._lap - began
        return self._lap - began


def attempt(task: Task, place: TaskPlace, readers: Sequence["pa.RecordBatchReader"]) -> list[Row]:
    """In an executor. Gives the task's metrics, then each schema that it wrote, then the number of its rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    task.ctx = replace(task.ctx, sched_epoch=int(place.name.split(".")[1]), task=task)
    task._place, task._readers, task._lap = place, readers, time.monotonic()
    with kernel.confined(place):
        if task.run() is False:
            raise QueryError(f"a task of {type(task).__name__} returned False, which says that it failed")
    facts: list[tuple[Any, ...]] = [("metric", name, float(value)) for name, value in task.perf_metrics.items()]
    schemas, rows = set(), 0
    for path in DataSet([place.folder], recursive=True).resolved_paths:
        with contextlib.suppress(pa.ArrowInvalid), pq.ParquetFile(path) as file:  # it may write any kind of file
            schemas.add(xxh3_128_intdigest(file.schema_arrow.remove_metadata().serialize()) >> 65)
            rows += file.metadata.num_rows
    return [*facts, *(("schema", schema) for schema in schemas), (rows,)]
