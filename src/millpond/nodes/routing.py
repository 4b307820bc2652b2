"""Nodes that bring rows in and out, and pass them on with little or no work."""

import math
from collections.abc import Sequence

from millpond.nodes.base import Node, Path, checked_path, whole_number
from millpond.nodes.context import Context
from millpond.nodes.datasets import DataSet, checked_generated

_SINK_TYPES = ("link", "copy", "link_or_copy", "manifest")


class DataSourceNode(Node):
    """With no dataset it has one empty partition, to be divided among tasks that make their own rows."""

    def __init__(self, ctx: Context, dataset: DataSet | None) -> None:
        if dataset is not None and not isinstance(dataset, DataSet):
            raise TypeError(f"a source takes a DataSet or None, not {type(dataset).__name__}")
        super().__init__(ctx, ())
        self.dataset = dataset


class DataSinkNode(Node):
    """Gathers its inputs' files in a folder, in the order of their partitions, with a list of them in `.MANIFEST.txt`.

    Args:
        output_path: None for a folder named like the task, under the job's `output`.
        type: "link" and "link_or_copy" make hard links where they can, and copy elsewhere. With "manifest", files
            that already have a lasting place stay there.
        overwrite: Replace what is in the folder, which is otherwise an error unless the same job wrote it.
    """

    _task_name = "DataSinkTask"

    def __init__(
        self,
        ctx: Context,
        input_deps: Sequence[Node],
        output_path: Path | None,
        type: str = "link",
        manifest_only: bool = False,
        *,
        overwrite: bool = False,
    ) -> None:
        super().__init__(ctx, input_deps)
        if not self.input_deps:
            raise ValueError("a sink needs an input")
        if type not in _SINK_TYPES:
            raise ValueError(f"the type of a sink is one of {', '.join(_SINK_TYPES)}, not {type!r}")
        self.output_path = None if output_path is None else checked_path(output_path)
        self.type, self.overwrite = "manifest" if manifest_only else type, overwrite

    @property
    def num_partitions(self) -> int:
        return 1


class UnionNode(Node):
    """The partitions of each input in turn. Columns are matched by name."""

    def __init__(self, ctx: Context, input_deps: Sequence[Node]) -> None:
        super().__init__(ctx, input_deps)
        if not self.input_deps:
            raise ValueError("a union needs an input")

    @property
    def num_partitions(self) -> int:
        return sum(dep.num_partitions for dep in self.input_deps)


class RootNode(Node):
    """Runs several nodes as one plan, and has no rows."""

    def __init__(self, ctx: Context, input_deps: Sequence[Node]) -> None:
        super().__init__(ctx, input_deps)


class ConsolidateNode(Node):
    """Joins the partitions that agree in these dimensions."""

    def __init__(self, ctx: Context, input_dep: Node, dimensions: Sequence[str]) -> None:
        super().__init__(ctx, (input_dep,))
        self.dimensions = [dimensions] if isinstance(dimensions, str) else list(dimensions)

    @property
    def num_partitions(self) -> int:
        sizes: dict[str, int] = {}
        above = list(self.input_deps)
        while above and not set(self.dimensions) <= set(sizes):
            node = above.pop(0)
            sizes.setdefault(getattr(node, "dimension", ""), getattr(node, "npartitions", 1))
            above += node.input_deps
        return math.prod(sizes.get(dimension, 1) for dimension in self.dimensions)


class ProjectionNode(Node):
    """Keeps `columns`, which may be SQL expressions. The other two arguments are those of `ParquetDataSet`."""

    def __init__(
        self,
        ctx: Context,
        input_dep: Node,
        columns: Sequence[str] | None = None,
        generated_columns: Sequence[str] | None = None,
        union_by_name: bool | None = None,
    ) -> None:
        super().__init__(ctx, (input_dep,))
        self.columns = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
        self.generated_columns, self.union_by_name = checked_generated(generated_columns), union_by_name


class LimitNode(Node):
    """The first rows of all partitions together, as one partition."""

    _task_name = "SqlEngineTask"

    def __init__(self, ctx: Context, input_dep: Node, limit: int) -> None:
        super().__init__(ctx, (input_dep,), cpu_limit=None)
        self.limit = whole_number("limit", limit, 0)

    @property
    def num_partitions(self) -> int:
        return 1
