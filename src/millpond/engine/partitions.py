"""Partitions that the user asks for. Unlike a query's pieces, they are part of the answer."""

import re
from dataclasses import dataclass, replace

from millpond.engine.relations import Table
from millpond.engine.resolver import Resolver, Rows
from millpond.plan.expressions import fresh, sql
from millpond.plan.operators import Op, Project, Scan, extend, select, where
from millpond.plan.repeatable import is_repeatable, pipeline_scan
from millpond.plan.sources.base import even_ranges
from millpond.plan.sources.simple import Range
from millpond.plan.sources.stored import Stored
from millpond.plan.split.context import Buckets, stored_source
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
            op = scan = resolver.stages.store(op, resolver.goal)
        parts = [_over(op, replace(scan, source=part)) for part in scan.source.divide(self.count)]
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
        keys = list(zip(rows.columns[kept:], (t.name for t in rows.types[kept:]), strict=True))
        if self.is_hashed:
            # Mixed anew, or a later split by the same keys would find all rows of a partition alike.
            value = f"hash(hash({', '.join(_comparable(*key) for key in keys)}), 'partition') % {self.count}::UBIGINT"
        else:
            key, wrong = keys[0][0], f"repartition: by= must give a whole number from 0 to {self.count - 1}, not "
            failure = f"error({literal(wrong)} || coalesce({key}::VARCHAR, 'NULL'))"
            value = f"CASE WHEN {key} BETWEEN 0 AND {self.count - 1} AND {key} % 1 = 0 THEN {key} ELSE {failure} END"
        bucket, columns = fresh(), list(dict.fromkeys(rows.columns[:kept]))
        routed = extend(resolver.whole(rows), {bucket: sql(f"CAST({value} AS USMALLINT)", "hash")})
        routed = where(routed, f"{bucket} = 0", 1) if self.count == 1 else routed  # or the check would be left out
        scan = resolver.stages.store(select(routed, [*columns, bucket]), resolver.goal, Buckets(bucket, self.count))
        parts = [replace(scan, source=stored_source(scan).in_buckets(range(n, n + 1))) for n in range(self.count)]
        result = Rows(rows.names[:kept], rows.columns[:kept], rows.types[:kept], tuple(parts), scan)
        return result.over_stored(parts) if self.count <= _MOST_IN_ORDER else result


def _comparable(key: str, type_name: str) -> str:
    """A key in a form that hashes alike for all types that it can be compared with, as two frames' keys must."""
    if re.fullmatch(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|HUGEINT", type_name):
        return f"hash({key}::HUGEINT)"
    if re.fullmatch(r"FLOAT|DOUBLE|UHUGEINT|DECIMAL\(.*\)", type_name):
        whole = f"try_cast({key} AS HUGEINT)"
        return f"CASE WHEN {key} IS NULL OR {whole} = {key} THEN hash({whole}) ELSE hash({key}::DOUBLE) END"
    if re.fullmatch(r"DATE|TIMESTAMP.*(?<!\])", type_name):
        return f"hash(try_cast({key} AS TIMESTAMP))"
    return f"hash({key}::VARCHAR)" if re.fullmatch(r"UUID|ENUM\(.*\)", type_name, re.DOTALL) else f"hash({key})"


def _by_files(op: Op, count: int) -> list[Op] | None:
    scan = pipeline_scan(op)
    if scan is None or len(scan.source.stamps) < count:
        return None
    sources = [scan.source.of_files(run) for run in even_ranges(range(len(scan.source.stamps)), count)]
    return [_over(op, replace(scan, source=source)) for source in sources if source] if all(sources) else None


def _over(op: Op, scan: Scan) -> Op:
    return scan if isinstance(op, Scan) else op.with_inputs(_over(op.inputs[0], scan))
