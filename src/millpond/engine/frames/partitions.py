"""Partitions that the user asks for. Unlike a query's pieces, they are part of the answer."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from millpond.datatype import INTEGER, SHORT_INTEGERS, DataType
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.errors import QueryError
from millpond.plan.expressions import column, fresh, sql
from millpond.plan.operators import Op, Project, Scan, extend, select, union, where
from millpond.plan.repeatable import is_cheap, is_repeatable, pipeline_scan
from millpond.plan.sources.base import even_ranges
from millpond.plan.sources.ranges import Range
from millpond.plan.sources.stored import Stored
from millpond.plan.split.needs import Buckets
from millpond.plan.split.planner import stored_source, with_scan
from millpond.records import dataclass
from millpond.sqltext import literal

#: A bucket's number is stored in two bytes.
MOST_PARTITIONS = 65_535
# Up to this many partitions are read in their order even by an operator that takes them all at once.
_MOST_IN_ORDER = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Evenly(Table):
    """Neighbouring rows, or whole files where there are enough of them."""

    count: int
    by_rows: bool

    def resolve(self, resolver: Resolver) -> Rows:
        rows = resolver.rows(self.inputs[0])
        op = resolver.whole(rows)
        if self.count == 1:
            return replace(rows, partitions=(op,), together=None)
        if not self.by_rows and (parts := _by_files(op, self.count)):
            return replace(rows, partitions=tuple(parts), together=op)
        scan = pipeline_scan(op)
        is_counted = all(isinstance(below, Scan | Project) for below in op.walk()) and is_repeatable(op)
        if not (scan and is_counted and isinstance(scan.source, Range | Stored)):
            op = scan = resolver.store(op)
        parts = [with_scan(op, replace(scan, source=part)) for part in scan.source.slices(self.count)]
        return replace(rows, partitions=(*parts, *[where(op, "false", 0)] * (self.count - len(parts))), together=op)


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffled(Table):
    """The input's last `keys` columns say where a row goes, by their hash or as a number, and are then dropped."""

    count: int
    keys: int
    is_hashed: bool

    def resolve(self, resolver: Resolver) -> Rows:
        rows = resolver.rows(self.inputs[0])
        kept = len(rows.columns) - self.keys
        keys = list(zip(rows.columns[kept:], rows.types[kept:], strict=True))
        value = hashed_bucket(keys, self.count) if self.is_hashed else checked_bucket(keys[0][0], self.count)
        bucket, columns = fresh(), list(dict.fromkeys(rows.columns[:kept]))
        routed = extend(resolver.whole(rows), {bucket: sql(f"CAST({value} AS USMALLINT)", "hash")})
        routed = where(routed, f"{bucket} = 0", 1) if self.count == 1 else routed  # or the check would be left out
        scan = resolver.store(select(routed, [*columns, bucket]), Buckets(bucket, self.count))
        parts = [replace(scan, source=stored_source(scan).in_buckets(range(n, n + 1))) for n in range(self.count)]
        result = Rows(rows.names[:kept], rows.columns[:kept], rows.types[:kept], tuple(parts), scan)
        return result.over_stored(parts) if self.count <= _MOST_IN_ORDER else result


@dataclass(frozen=True, eq=False, kw_only=True)
class ByFiles(Table):
    """A scan of Parquet files, of which each partition has this many."""

    counts: tuple[int, ...]
    #: What the files last as long as.
    keeps: tuple[object, ...] = ()

    def resolve(self, resolver: Resolver) -> Rows:
        rows = resolver.rows(self.inputs[0])
        (op,) = rows.partitions
        parts = _of_files(op, [range(*pair) for pair in itertools.pairwise([0, *itertools.accumulate(self.counts)])])
        if parts is None:
            raise QueryError(f"the files of a partition cannot be read by themselves: {op.label}")
        return replace(rows, partitions=tuple(parts), together=op)


@dataclass(frozen=True, eq=False, kw_only=True)
class Regrouped(Table):
    """Each partition is made of some of the inputs', given as the input's number and the partition's."""

    groups: tuple[tuple[tuple[int, int], ...], ...]
    #: If set, a further column with each row's new partition.
    number_column: str | None = None
    keeps: tuple[object, ...] = ()

    def resolve(self, resolver: Resolver) -> Rows:
        inputs = [resolver.rows(relation) for relation in self.inputs]
        if any([t.name for t in rows.types] != [t.name for t in inputs[0].types] for rows in inputs):
            raise QueryError("a late value has changed the type of a column in some partitions; declare the types")
        uses = Counter(pick for group in self.groups for pick in group)
        for number in {
            n for (n, index), count in uses.items() if count > 1 and not is_cheap(inputs[n].partitions[index])
        }:
            inputs[number] = resolver.stored(inputs[number])
        first, columns = inputs[0], [fresh() for _ in inputs[0].columns]

        def renamed(rows: Rows, op: Op) -> Op:
            return Project(op, {new: column(old) for new, old in zip(columns, rows.columns, strict=True)})

        def joined(group: tuple[tuple[int, int], ...]) -> Op:
            if len(inputs) == 1 and group == tuple((0, index) for index in range(len(first.partitions))):
                return renamed(first, resolver.whole(first))
            parts = [renamed(inputs[number], inputs[number].partitions[index]) for number, index in group]
            return union(parts) if parts else where(renamed(first, first.partitions[0]), "false", 0)

        result = Rows(first.names, tuple(columns), first.types, tuple(map(joined, self.groups)))
        if self.number_column is None:
            return result
        number_column = fresh()
        parts = tuple(extend(op, {number_column: sql(f"{n}::INTEGER")}) for n, op in enumerate(result.partitions))
        return Rows((*first.names, self.number_column), (*columns, number_column), (*first.types, INTEGER), parts)


def hashed_bucket(keys: Sequence[tuple[str, DataType]], count: int) -> str:
    """From each key's SQL and type. It is mixed anew, or a later split would find all rows of a partition alike."""
    return f"hash(hash({', '.join(_comparable(*key) for key in keys)}), 'partition') % {count}::UBIGINT"


def checked_bucket(key: str, count: int) -> str:
    wrong = f"a row's partition must be a whole number from 0 to {count - 1}, not "
    failure = f"error({literal(wrong)} || coalesce({key}::VARCHAR, 'NULL'))"
    return f"CASE WHEN {key} BETWEEN 0 AND {count - 1} AND {key} % 1 = 0 THEN {key} ELSE {failure} END"


def _comparable(key: str, data_type: DataType) -> str:
    """A key in a form that hashes alike for all types that it can be compared with, as two frames' keys must."""
    if data_type.kind in SHORT_INTEGERS | {"HUGEINT"}:
        return f"hash({key}::HUGEINT)"
    if data_type.kind in ("FLOAT", "DOUBLE", "UHUGEINT", "DECIMAL"):
        whole = f"try_cast({key} AS HUGEINT)"
        return f"CASE WHEN {key} IS NULL OR {whole} = {key} THEN hash({whole}) ELSE hash({key}::DOUBLE) END"
    if data_type.kind == "DATE" or data_type.is_timestamp:
        return f"hash(try_cast({key} AS TIMESTAMP))"
    return f"hash({key}::VARCHAR)" if data_type.kind in ("UUID", "ENUM") else f"hash({key})"


def _by_files(op: Op, count: int) -> list[Op] | None:
    scan = pipeline_scan(op)
    if scan is None or len(scan.source.stamps) < count:
        return None
    return _of_files(op, even_ranges(range(len(scan.source.stamps)), count))


def _of_files(op: Op, runs: Sequence[range]) -> list[Op] | None:
    if (scan := pipeline_scan(op)) is None:
        return None
    sources = [scan.source.of_files(run or range(1)) for run in runs]
    parts = [with_scan(op, replace(scan, source=source)) for source in sources if source]
    return (
        [part if run else where(part, "false", 0) for part, run in zip(parts, runs, strict=True)]
        if all(sources)
        else None
    )
