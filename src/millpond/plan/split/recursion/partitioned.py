"""Rows that stay in the buckets of one hash for as long as a recursion runs, and that its rounds add to or replace."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from millpond.datatype import DataType
from millpond.plan.operators import Op, Scan
from millpond.plan.sources.base import balanced_ranges, consecutive_ranges
from millpond.plan.sources.stored import Stored
from millpond.plan.split.exchange.partitioning import ByHash, Side
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner, stored_source
from millpond.records import dataclass

# Each layer is at least one file, which every reader must open.
_MOST_LAYERS = 16


@dataclass(frozen=True)
class _Layer:
    rows: Stored
    #: Those that have rows, and that no later layer has replaced.
    buckets: frozenset[int]

    def within(self, buckets: Collection[int]) -> list[Stored]:
        """Neighbours are read as one."""
        return [self.rows.in_buckets(run) for run in consecutive_ranges(sorted(self.buckets.intersection(buckets)))]


@dataclass(frozen=True)
class Partitioned:
    #: With no keys, all rows are in the first bucket.
    keys: tuple[str, ...]
    partitioner: ByHash
    types: Mapping[str, DataType]
    #: The oldest first. Within a bucket, rows keep the order in which they came.
    layers: tuple[_Layer, ...]

    @staticmethod
    async def of(planner: Planner, op: Op, keys: tuple[str, ...], partitioner: ByHash, goal: Goal) -> "Partitioned":
        if keys:
            await (side := Side(op, f"hash({', '.join(keys)})", partitioner)).shuffle(planner, goal, may_narrow=False)
        scan = side.rows if keys else await planner.store(op, goal)
        assert isinstance(scan, Scan)
        source = stored_source(scan)
        filled = frozenset(bucket for bucket, rows in enumerate(source.bucket_rows()) if rows)
        return Partitioned(keys, partitioner, source.types, (_Layer(source, filled),))

    @property
    def buckets(self) -> frozenset[int]:
        return frozenset().union(*(layer.buckets for layer in self.layers))

    def scan(self, buckets: Iterable[int] | None = None) -> Scan:
        """A row's position is greater than that of any older row in its bucket."""
        wanted = self.buckets if buckets is None else set(buckets)
        sources = [source for layer in self.layers for source in layer.within(wanted)]
        chained = Stored.chained(sources) if sources else self.layers[0].rows.sliced(range(0))
        return Scan(chained, {name: name for name in self.types})

    def groups(self, count: int, buckets: Collection[int], *others: "Partitioned") -> list[list[int]]:
        """Those buckets as at least about `count` runs, which have equal shares of these rows and of the others."""
        ordered = sorted(buckets)
        if count < len(ordered) < 2 * count:  # a run of two would not fit
            count = len(ordered)
        layers = [(layer.buckets, layer.rows.bucket_rows()) for each in (self, *others) for layer in each.layers]
        weights = [sum(rows[bucket] for live, rows in layers if bucket in live) for bucket in ordered]
        return [ordered[run.start : run.stop] for run in balanced_ranges(weights, count)]

    def plus(self, newer: "Partitioned") -> "Partitioned":
        layers = (*self.layers, *newer.layers)
        return replace(self, layers=tuple(layer for layer in layers if layer.buckets) or layers[:1])

    def updated(self, newer: "Partitioned") -> "Partitioned":
        """With the buckets that `newer` has in place of its own."""
        kept = tuple(replace(layer, buckets=layer.buckets - newer.buckets) for layer in self.layers)
        return replace(self, layers=kept).plus(newer)

    async def compacted(self, planner: Planner, goal: Goal) -> "Partitioned":
        """Late layers are stored again as one. A layer is left while it outweighs all later ones, so few rows move."""
        if len(self.layers) <= _MOST_LAYERS:
            return self
        first = _first_to_merge([layer.rows.rows for layer in self.layers])
        late = replace(self, layers=self.layers[first:]).scan()
        merged = await Partitioned.of(planner, late, self.keys, self.partitioner, goal)
        return replace(self, layers=(*self.layers[:first], *merged.layers))


def _first_to_merge(rows: Sequence[int]) -> int:
    return next((n for n in range(len(rows) - 2) if rows[n] <= sum(rows[n + 1 :])), len(rows) - 2)
