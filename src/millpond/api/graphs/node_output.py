"""A node's output: partitions that are a frame, or sets of files, and become the other when that is needed."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from millpond.api.connection import Connected
from millpond.api.frames.value import FrameValue
from millpond.api.graphs import regrouping
from millpond.api.reading.tables import from_arrow
from millpond.engine.execution.tasks import NodeLimits
from millpond.engine.output.sinks import FileSink, copy_options
from millpond.engine.query import Query
from millpond.errors import QueryError
from millpond.executor import exports
from millpond.nodes.datasets import ArrowTableDataSet, DataSet, ParquetDataSet
from millpond.nodes.rearranging import merged, readable, widened, written
from millpond.nodes.runtime import PartitionInfo
from millpond.nodes.writer import ParquetOptions
from millpond.records import dataclass
from millpond.sqltext import identifier, literal_list
from millpond.tasks import Result

#: A partition's index in each dimension.
Place = tuple[PartitionInfo, ...]


class NodeFolder:
    """For files between nodes. A job's stay in its folder, and any other's last as long as this object."""

    def __init__(self, session: Connected, path: Path | None = None) -> None:
        engine = session._live().engine
        given = engine.durability.node_folder or path
        self.path = given or engine.runtime.scratch.new_folder("node")
        if not given:
            engine.runtime.scratch.tie(self.path, self)


@dataclass(eq=False)
class NodeOutput:
    session: Connected
    places: list[Place]
    frame: FrameValue | None = None
    sets: list[DataSet] | None = None
    #: What keeps the sets' files.
    folders: tuple[NodeFolder, ...] = ()
    #: Set while the frame is a node's work that has not run.
    owed: NodeLimits | None = None
    parquet: ParquetOptions = ParquetOptions()

    @property
    def has_files(self) -> bool:
        return self.sets is not None and any(dataset.paths for dataset in self.sets)

    def as_frame(self) -> FrameValue:
        if self.frame is None:
            self.frame = self._read()
        elif self.owed:
            self.frame, self.owed = regrouping.computed(self.frame, self.owed), None
        return self.frame

    def as_sets(self, near: Path | None = None) -> list[DataSet]:
        """Files that have yet to be written go into `near`, if it is given."""
        if self.sets is None:
            self.write(near)
        assert self.sets is not None
        return self.sets

    def write(self, near: Path | None = None) -> list[list[Result]]:
        """Write each partition as Parquet, and return the results of its tasks."""
        frame, folder, parquet = self.frame or self._read(), NodeFolder(self.session, near), self.parquet
        options = copy_options("parquet", parquet.codec, (), None)
        options += [f"COMPRESSION_LEVEL {int(parquet.level)}"] if parquet.level and parquet.codec == "zstd" else []
        sink = FileSink(
            str(folder.path), "rows.parquet", options, items=_exact(frame), row_group_rows=parquet.row_group_size
        )
        parts: list[list[Result]] = [[] for _ in self.places]
        for result in Query(frame.engine, frame.relation, self.owed).collect(sink):
            parts[result.part].append(result)
        parts = [[result for result in part if result.row_count] or part[:1] for part in parts]
        self.sets = [written([os.path.join(str(r.folder), sink.name) for r in part]) for part in parts]
        self.folders = (folder,)
        if self.owed:  # the work is done now, and its rows are to be read from the files
            self.frame = self.owed = None
        return parts

    def regrouped(self, groups: regrouping.Groups, places: list[Place]) -> "NodeOutput":
        if self.sets is not None:
            sets = [merged([self.sets[index] for index in group]) if group else DataSet([]) for group in groups]
            if all(sets) and (self.has_files or self.frame is None):
                return NodeOutput(
                    self.session, places, None, [s for s in sets if s], self.folders, parquet=self.parquet
                )
        return NodeOutput(self.session, places, regrouping.regrouped(self.as_frame(), groups))

    def _read(self) -> FrameValue:
        assert self.sets is not None
        sets, session = [readable(dataset) for dataset in self.sets], self.session
        if not any(dataset.paths or isinstance(dataset, ArrowTableDataSet) for dataset in sets):
            listings = (f"SELECT unnest({literal_list(s.resolved_paths)}::VARCHAR[]) AS path" for s in self.sets)
            return regrouping.stacked(
                [FrameValue.of_sql(session, listing) for listing in listings], [1] * len(sets), self.folders
            )
        whole = merged(sets)
        if isinstance(whole, ParquetDataSet) and len(sets) > 1 and len(set(whole.resolved_paths)) == whole.num_files:
            frame = FrameValue.of_sql(session, f"FROM {whole.sql_query_fragment()}")
            if not {"file_index", "file_row_number"} & set(map(str.lower, frame.columns)):
                return regrouping.by_files(frame, (dataset.num_files for dataset in sets), self.folders)
        frames = [_frame_of(session, dataset) for dataset in sets]
        blank = regrouping.limited(next(frame for frame in frames if frame is not None), 0)
        return regrouping.stacked([blank if f is None else f for f in frames], [1] * len(sets), self.folders)


def chained(outputs: Sequence[NodeOutput]) -> NodeOutput:
    """The partitions of each in turn."""
    first, places = outputs[0], [place for output in outputs for place in output.places]
    if len(outputs) == 1:
        return first
    sets = [dataset for output in outputs for dataset in output.sets or ()]
    if len(sets) == len(places) and not any(isinstance(dataset, ArrowTableDataSet) for dataset in sets):
        sets = [widened(dataset, union_by_name=True) for dataset in sets]
        return NodeOutput(
            first.session, places, None, sets, tuple(folder for output in outputs for folder in output.folders)
        )
    frames, counts = [output.as_frame() for output in outputs], [len(output.places) for output in outputs]
    return NodeOutput(first.session, places, regrouping.stacked(frames, counts))


def paired(outputs: Sequence[NodeOutput], node: object) -> list[NodeOutput]:
    """The outputs with one partition for each task. One with fewer dimensions is repeated across the others."""
    main = max(outputs, key=lambda output: (len(output.places[0]), len(output.places)))
    result = []
    for output in outputs:
        if output.places == main.places:
            result.append(output)
            continue
        index: dict[frozenset[PartitionInfo], list[int]] = {}
        for number, place in enumerate(output.places):
            index.setdefault(frozenset(info for info in place if info.npartitions > 1), []).append(number)
        names = {info.dimension for place in index for info in place}
        groups = [index.get(frozenset(i for i in place if i.dimension in names), []) for place in main.places]
        if not all(groups):
            shapes = " and ".join(_shape(each) for each in (main, output))
            raise QueryError(f"the inputs of {node} are partitioned as {shapes}, which do not match")
        result.append(output.regrouped(groups, main.places))
    return result


def _exact(frame: FrameValue) -> str | None:
    """The select list that keeps all values in Parquet, if there must be one."""
    return _replacing(frame, exports.for_parquet)


def for_python(frame: FrameValue) -> FrameValue:
    """With the types in which a function would see its columns."""
    items = _replacing(frame, lambda value, kind: exports.exported(value, kind, exports.ALTERED))
    return regrouping.selected(frame, [items]) if items else frame


def _replacing(frame: FrameValue, prepared: Callable[[str, str], str]) -> str | None:
    values = {identifier(name): prepared(identifier(name), kind) for name, kind in frame.schema}
    changed = [f"{value} AS {name}" for name, value in values.items() if value != name]
    return f"* REPLACE ({', '.join(changed)})" if changed else None


def _shape(output: NodeOutput) -> str:
    return "(" + ", ".join(f"{info.dimension}: {info.npartitions}" for info in output.places[0]) + ")"


def _frame_of(session: Connected, dataset: DataSet) -> FrameValue | None:
    if isinstance(dataset, ArrowTableDataSet):
        return from_arrow(session, dataset.table)
    return FrameValue.of_sql(session, f"FROM {dataset.sql_query_fragment()}") if dataset.paths else None
