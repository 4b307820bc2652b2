"""Nodes that divide rows into partitions."""

import itertools
from collections.abc import Sequence
from typing import Any

from millpond.nodes.base import Node, Path, whole_number
from millpond.nodes.compute import parquet_options
from millpond.nodes.context import Context
from millpond.nodes.datasets import DataSet
from millpond.nodes.routing import DataSourceNode
from millpond.nodes.runtime import DEFAULT_DIMENSION, RuntimeContext


class PartitionNode(Node):
    """Makes `npartitions` of all rows of its inputs; or, if `nested`, of each of their partitions.

    A partition is known by its index in each `dimension`, and a nested one needs a dimension of its own.
    """

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        dimension: str | None = None,
        nested: bool = False,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = 1,
        memory_limit: int | str | None = None,
    ) -> None:
        super().__init__(ctx, input_deps, output_name, output_path, cpu_limit, 0, memory_limit)
        if not self.input_deps:
            raise ValueError("a partition node needs an input")
        if nested and dimension is None:
            raise ValueError("a nested partition needs a dimension")
        self.npartitions = whole_number("npartitions", npartitions, 1)
        self.dimension, self.nested = dimension or DEFAULT_DIMENSION, nested

    @property
    def num_partitions(self) -> int:
        return self.npartitions * (sum(dep.num_partitions for dep in self.input_deps) if self.nested else 1)


class EvenlyDistributedPartitionNode(PartitionNode):
    """Deals out whole files; or rows, if `partition_by_rows` or if there are fewer files than partitions."""

    _task_name = "EvenlyDistributedPartitionProducerTask"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        dimension: str | None = None,
        nested: bool = False,
        *,
        partition_by_rows: bool = False,
        random_shuffle: bool = False,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int = 1,
        memory_limit: int | str | None = None,
    ) -> None:
        output = output_name, output_path
        super().__init__(ctx, input_deps, npartitions, dimension, nested, *output, cpu_limit, memory_limit)
        self.partition_by_rows, self.random_shuffle = partition_by_rows, random_shuffle


class DataSetPartitionNode(EvenlyDistributedPartitionNode):
    """With `data_partition_column`, each row goes to the partition whose number that column holds."""

    def __init__(self, *args: Any, data_partition_column: str | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.data_partition_column = data_partition_column


class RepeatPartitionNode(PartitionNode):
    """Each partition of the input `npartitions` times, in a new dimension."""

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        dimension: str,
        cpu_limit: int = 1,
        memory_limit: int | str | None = None,
    ) -> None:
        super().__init__(ctx, input_deps, npartitions, dimension, True, None, None, cpu_limit, memory_limit)


class UserDefinedPartitionNode(PartitionNode):
    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        dimension: str | None = None,
        nested: bool = False,
        cpu_limit: int = 1,
        memory_limit: int | str | None = None,
    ) -> None:
        super().__init__(ctx, input_deps, npartitions, dimension, nested, None, None, cpu_limit, memory_limit)

    def partition(self, runtime_ctx: RuntimeContext, dataset: DataSet) -> Sequence[DataSet]:
        """Called in an executor. It returns `npartitions` sets."""
        raise NotImplementedError(f"{type(self).__name__} must override partition")


class UserPartitionedDataSourceNode(UserDefinedPartitionNode):
    """A source with one partition for each of the given sets."""

    def __init__(self, ctx: Context, partitioned_datasets: Sequence[DataSet], dimension: str | None = None) -> None:
        super().__init__(ctx, (DataSourceNode(ctx, None),), len(partitioned_datasets), dimension)
        self.partitioned_datasets = list(partitioned_datasets)


class HashPartitionNode(PartitionNode):
    """By the hash of `hash_columns`, at random, or (`shuffle_only`) by the number in `data_partition_column`.

    That column holds each row's partition afterwards, unless `drop_partition_column`.
    """

    default_cpu_limit: int | None = None
    default_memory_limit: int | None = None
    default_data_partition_column = DEFAULT_DIMENSION
    default_row_group_size: int | None = None
    _task_name = "HashPartitionTask"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        hash_columns: Sequence[str] | None = None,
        data_partition_column: str | None = None,
        *,
        dimension: str | None = None,
        nested: bool = False,
        random_shuffle: bool = False,
        shuffle_only: bool = False,
        drop_partition_column: bool = False,
        hive_partitioning: bool = False,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = None,
        memory_limit: int | str | None = None,
        **options: Any,
    ) -> None:
        """`hive_partitioning` has no effect: it chose among smallpond's ways to write a shuffle."""
        cpus = self.default_cpu_limit if cpu_limit is None else cpu_limit
        memory = self.default_memory_limit if memory_limit is None else memory_limit
        super().__init__(ctx, input_deps, npartitions, dimension, nested, output_name, output_path, cpus, memory)
        if not (hash_columns or random_shuffle or shuffle_only):
            raise ValueError("a hash partition needs hash_columns, random_shuffle or shuffle_only")
        self.hash_columns = [hash_columns] if isinstance(hash_columns, str) else list(hash_columns or ())
        self.data_partition_column = data_partition_column or self.default_data_partition_column
        self.random_shuffle, self.shuffle_only = random_shuffle, shuffle_only
        self.drop_partition_column = drop_partition_column
        self._parquet = parquet_options(options, self.default_row_group_size)


class ShuffleNode(HashPartitionNode):
    """Each row goes to the partition whose number `data_partition_column` holds."""

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        npartitions: int,
        data_partition_column: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(ctx, input_deps, npartitions, None, data_partition_column, shuffle_only=True, **options)


class RangePartitionNode(PartitionNode):
    """One partition more than there are `split_points`, each of which starts one. NULLs go to the last.

    `range_column` is a column or an expression; by default, the first column.
    """

    _task_name = "RangePartitionTask"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        split_points: Sequence[Any],
        dimension: str | None = None,
        nested: bool = False,
        output_name: str | None = None,
        output_path: Path | None = None,
        cpu_limit: int | None = None,
        memory_limit: int | str | None = None,
        *,
        range_column: str | None = None,
    ) -> None:
        count, output = len(split_points) + 1, (output_name, output_path)
        super().__init__(ctx, input_deps, count, dimension, nested, *output, cpu_limit, memory_limit)
        if any(low > high for low, high in itertools.pairwise(split_points)):
            raise ValueError("split_points must be in rising order")
        self.split_points, self.range_column = list(split_points), range_column
