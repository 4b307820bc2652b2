"""What every node has: its inputs, its limits, the name of its output, and the figures of its tasks."""

import copy
import functools
import math
import os
import re
import statistics
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeVar, cast

from millpond.errors import ConfigError
from millpond.nodes.context import Context
from millpond.nodes.runtime import PartitionInfo, RuntimeContext, Task
from millpond.sizes import parse_size

_Builder = TypeVar("_Builder", bound=Callable[..., Task])
Path = str | os.PathLike[str]


class PerfStats(NamedTuple):
    cnt: int
    total: float
    min: float
    max: float
    avg: float
    p50: float
    p75: float
    p95: float
    p99: float


class Node:
    """A step of a plan, which runs as one task for each partition of its inputs.

    Args:
        output_name: If this or `output_path` is given, the node's output is kept, as Parquet files.
        output_path: The folder or URL for that. By default, `output` under the job root.
        cpu_limit: The threads and cores of each task.
        gpu_limit: Its GPUs, or its share of one. It sees no others.
        memory_limit: The most that it may use. By default, `cpu_limit` times a worker's memory for each CPU.
    """

    #: Whether its tasks may also use the CPUs and memory that are idle.
    enable_resource_boost = False
    # The class of its tasks, for a node that Millpond runs without Python.
    _task_name = "Task"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence["Node"],
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = 1,
        gpu_limit: float = 0,
        memory_limit: int | str | None = None,
    ) -> None:
        if isinstance(input_deps, Node) or not all(isinstance(dep, Node) for dep in input_deps):
            raise TypeError("input_deps is a tuple of nodes, such as (node,)")
        if output_name is not None and not (
            isinstance(output_name, str) and re.fullmatch("[a-zA-Z0-9_]+", output_name)
        ):
            raise ValueError(f"output_name may hold only letters, digits and underscores, unlike {output_name!r}")
        if cpu_limit is not None:
            cpu_limit = whole_number("cpu_limit", cpu_limit, 1)
        if not isinstance(gpu_limit, Real) or not 0 <= gpu_limit < math.inf:
            raise ValueError(f"gpu_limit must be a number of at least 0, not {gpu_limit!r}")
        self.ctx: Context = ctx
        self.id: int = ctx._next_id()
        self.input_deps: tuple[Node, ...] = tuple(input_deps)
        self.output_name: str | None = output_name
        self.output_path: str | None = None if output_path is None else checked_path(output_path)
        self.cpu_limit: int | None = cpu_limit
        self.gpu_limit: float = gpu_limit
        self.memory_limit: int | None = _bytes(memory_limit)
        self.perf_metrics: dict[str, list[float]] = {}

    def __str__(self) -> str:
        return f"{type(self).__name__}-{self.id}"

    def __repr__(self) -> str:
        return f"<{self}>"

    @staticmethod
    def task_factory(task_builder: _Builder) -> _Builder:
        """Decorates `create_task`, so that the task knows its node and takes the node's output name and limits."""

        @functools.wraps(task_builder)
        def build(node: "Node", *args: Any, **kwargs: Any) -> Task:
            return node._adopted(task_builder(node, *args, **kwargs))

        return cast(_Builder, build)

    def _adopted(self, task: object) -> Task:
        if not isinstance(task, Task):
            raise TypeError(f"create_task of {self} returned {type(task).__name__}, where a Task was expected")
        task.node_id, task.output_name = self.id, self.output_name or task.output_name
        task.cpu_limit, task.gpu_limit, task.memory_limit = self.cpu_limit or 1, self.gpu_limit, self.memory_limit
        return task

    def create_task(
        self, runtime_ctx: RuntimeContext, input_deps: Sequence[Task], partition_infos: Sequence[PartitionInfo]
    ) -> Task:
        """The task for one partition. A subclass that overrides this has the task's `run` called in an executor."""
        raise NotImplementedError(f"{self} has no Python task: a subclass of Node must override create_task")

    def slim_copy(self) -> Self:
        """A copy without the plan around it, as is sent to executors."""
        slim = copy.copy(self)
        slim.ctx, slim.input_deps, slim.perf_metrics = Context(), (), {}
        return slim

    @property
    def num_partitions(self) -> int:
        return max((dep.num_partitions for dep in self.input_deps), default=1)

    def add_perf_metrics(self, name: str, value: float | Sequence[float]) -> None:
        self.perf_metrics.setdefault(name, []).extend(value if isinstance(value, Sequence) else [value])

    def get_perf_stats(self, name: str) -> PerfStats | None:
        """None for a name that has no values. Percentiles are interpolated."""
        if not (values := self.perf_metrics.get(name)):
            return None
        cuts = statistics.quantiles(values, n=100, method="inclusive") if len(values) > 1 else values * 99
        extremes, percentiles = (min(values), max(values)), (cuts[rank - 1] for rank in (50, 75, 95, 99))
        return PerfStats(len(values), sum(values), *extremes, sum(values) / len(values), *percentiles)


def checked_path(path: Path) -> str:
    text = os.fspath(path)
    if not os.path.isabs(text) and not re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://.", text):
        raise ValueError(f"output_path must be an absolute path or a URL, unlike {text!r}")
    return text


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _bytes(size: int | str | None) -> int | None:
    try:
        return None if size is None else parse_size(int(size) if isinstance(size, float) else size, "memory_limit")
    except ConfigError as error:
        raise ValueError(str(error)) from None
