"""The partition nodes that Millpond runs without the user's Python."""

from collections.abc import Sequence

from millpond.api.expr import values
from millpond.api.expr.rendering import row_sql
from millpond.api.frame import DataFrame
from millpond.api.partitions import partition_count
from millpond.api.plans.flows import Flow, Place, chained
from millpond.engine.execution import Confinement
from millpond.engine.partitions import Regrouped, Shuffled, checked_bucket, hashed_bucket
from millpond.errors import QueryError
from millpond.nodes.datasets import ArrowTableDataSet, DataSet, ParquetDataSet
from millpond.nodes.partitioning import (
    EvenlyDistributedPartitionNode,
    HashPartitionNode,
    PartitionNode,
    RangePartitionNode,
)
from millpond.nodes.runtime import PartitionInfo
from millpond.plan.split.partitioning import ByRange
from millpond.sqltext import identifier

_OUTER = "__outer_partition__"


def outer(node: PartitionNode, inputs: Sequence[Flow]) -> Flow:
    """The partitions that the node divides further: those of its inputs if it is nested, and else one of all rows."""
    flow = chained(inputs)
    if not node.nested:
        return flow.regrouped([range(len(flow.places))], [()])
    if any(info.dimension == node.dimension for info in flow.places[0]):
        raise QueryError(f"{node} is nested in the dimension {node.dimension}, which its input already has")
    return flow


def places_of(node: PartitionNode, flow: Flow) -> list[Place]:
    own = [PartitionInfo(index, node.npartitions, node.dimension) for index in range(node.npartitions)]
    return [(*place, info) for place in flow.places for info in own]


def repeated(node: PartitionNode, flow: Flow) -> Flow:
    groups = [[index] for index in range(len(flow.places)) for _ in range(node.npartitions)]
    return flow.regrouped(groups, places_of(node, flow))


def evenly(node: EvenlyDistributedPartitionNode, flow: Flow, work: Confinement) -> Flow:
    places, session = places_of(node, flow), flow.session
    shares = [_dealt(node, dataset) for dataset in flow.sets or ()]
    if shares and all(shares):
        return Flow(session, places, None, [part for parts in shares for part in parts], flow.folders)
    parts = []
    for index in range(len(flow.places)):
        frame = flow.regrouped([[index]], [()]).as_frame()
        frame = frame.random_shuffle() if node.random_shuffle else frame
        parts.append(Flow(session, places[: node.npartitions], frame.repartition(node.npartitions, by_rows=True)))
    return Flow(session, places, chained(parts).as_frame(), owed=work)


def _dealt(node: EvenlyDistributedPartitionNode, dataset: DataSet) -> Sequence[DataSet]:
    """Empty if that takes reading the rows."""
    count, files = node.npartitions, dataset.resolved_paths
    by_rows = node.partition_by_rows or len(files) < count
    if isinstance(dataset, ParquetDataSet) and files and by_rows:
        if dataset._readable_files() == files:
            return dataset.partition_by_rows(count, node.random_shuffle)
    elif isinstance(dataset, ArrowTableDataSet) or (files and by_rows and type(dataset) is not DataSet):
        return []
    return dataset.partition_by_files(count, node.random_shuffle)


def by_hash(node: HashPartitionNode, flow: Flow, work: Confinement) -> Flow:
    frame, name, count = _numbered(node, flow), node.data_partition_column, node.npartitions
    if node.shuffle_only:
        ((_, bucket),) = row_sql(frame, str(node), [name])
    elif node.random_shuffle:
        bucket = f"least(floor(random() * {count}), {count - 1})"
    else:
        keys = [key for _, key in row_sql(frame, str(node), node.hash_columns)]
        types = frame._types(f"SELECT {', '.join(keys)} FROM {frame._name}")
        bucket = hashed_bucket([(f"({key})", kind) for key, (_, kind) in zip(keys, types, strict=True)], count)
    if not node.shuffle_only:
        kept = [identifier(column) for column in frame.columns if column != name]
        items = ", ".join([*kept, f"CAST({bucket} AS INTEGER) AS {identifier(name)}"])
        frame, bucket = frame._derive(f"SELECT {items} FROM {frame._name}"), identifier(name)
    result = _shuffled(node, flow, frame, bucket, work, name if node.drop_partition_column else "")
    result.parquet = node._parquet
    return result


def by_column(node: PartitionNode, name: str, flow: Flow, work: Confinement) -> Flow:
    frame = _numbered(node, flow)
    return _shuffled(node, flow, frame, row_sql(frame, str(node), [name])[0][1], work)


def by_range(node: RangePartitionNode, flow: Flow, work: Confinement) -> Flow:
    frame = _numbered(node, flow)
    ((_, key),) = row_sql(frame, str(node), [node.range_column or frame.columns[0]])
    bucket = ByRange(tuple(map(values.constant, node.split_points))).bucket(f"({key})")
    return _shuffled(node, flow, frame, bucket, work)


def _numbered(node: PartitionNode, flow: Flow) -> DataFrame:
    """For a nested partition, with a last column that says which partition each row is in."""
    frame = flow.as_frame()
    if not node.nested:
        return frame
    groups = tuple(((0, index),) for index in range(len(flow.places)))
    table = Regrouped(inputs=(frame._relation,), groups=groups, number_column=_OUTER)
    return frame._over(table, [*frame._schema, (_OUTER, "INTEGER")])


def _shuffled(
    node: PartitionNode, flow: Flow, frame: DataFrame, bucket: str, work: Confinement, dropped: str = ""
) -> Flow:
    places = places_of(node, flow)
    schema = [(name, kind) for name, kind in frame._schema if name not in (dropped, _OUTER)]
    if node.nested:
        bucket = f"{_OUTER} * {node.npartitions} + {checked_bucket(f'({bucket})', node.npartitions)}"
    items = ", ".join([*(identifier(name) for name, _ in schema), f"{bucket} AS __bucket__"])
    keyed = frame._derive(f"SELECT {items} FROM {frame._name}")
    table = Shuffled(inputs=(keyed._relation,), count=partition_count(len(places)), keys=1, is_hashed=False)
    return Flow(flow.session, places, frame._over(table, schema), owed=work)
