"""Splitting by ranges of a key that the input is already ordered on, so that each piece reads only its row groups."""

import bisect

from millpond.plan.clustering import chunks_of
from millpond.plan.operators import Op
from millpond.plan.shapes import shape
from millpond.plan.sources.base import Chunk, balanced_ranges
from millpond.plan.split.exchange.partitioning import ByRange
from millpond.sqltext import literal

# Ranges pay while all pieces together read no more than this many times the input.
_MOST_READS = 1.5


class KeyRanges:
    """Bounds that share out the rows of some chunks evenly."""

    def __init__(self, op: Op, key: str, count: int) -> None:
        chunks = sorted(chunks_of(op, key), key=lambda chunk: chunk.low)
        runs = balanced_ranges([chunk.rows for chunk in chunks], count) if chunks else []
        self._bounds = list(dict.fromkeys(chunks[run.start].low for run in runs))[1:]
        self.type = shape(op).columns[key].type
        self.partitioner = ByRange(tuple(self.type.cast(literal(bound)) for bound in self._bounds))
        self._chunks = chunks

    def shares(self, op: Op, key: str) -> list[float]:
        """Of the rows of `op` in each range. Without statistics of its own, it is taken to lie as the first does."""
        rows = [0.0] * self.partitioner.count
        for chunk in chunks_of(op, key) if self.prunes(op, key) else self._chunks:
            for bucket in (touched := self._touched(chunk)):
                rows[bucket] += chunk.rows / len(touched)
        return [part / max(1, sum(rows)) for part in rows]

    def prunes(self, op: Op, key: str) -> bool:
        chunks = chunks_of(op, key)
        if not self._bounds or not chunks or shape(op).columns[key].type != self.type:
            return False
        reads = sum(chunk.rows * len(self._touched(chunk)) for chunk in chunks)
        return reads <= _MOST_READS * sum(chunk.rows for chunk in chunks)

    def _touched(self, chunk: Chunk) -> range:
        first, last = (bisect.bisect_right(self._bounds, value) for value in (chunk.low, chunk.high))
        return range(first, max(first, last) + 1)
