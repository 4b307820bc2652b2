"""Whether rows already lie in the order of a key, by the bounds of the chunks that they are scanned from."""

import bisect
from collections.abc import Sequence

from millpond.plan.operators import Op, Project, Scan
from millpond.plan.prune import prune
from millpond.plan.repeatable import is_cheap
from millpond.plan.sources.base import Chunk


def chunks_of(op: Op, key: str) -> Sequence[Chunk]:
    """The statistics of the scanned column that `key` merely passes on, where filters on it keep any rows."""
    if not is_cheap(op):
        return []
    op = prune(op, [key])  # which offers its filters to the source
    while not isinstance(op, Scan):
        name = op.items[key].name if isinstance(op, Project) else key
        op = op.inputs[0]
        if name is None or name not in op.columns:
            return []
        key = name
    return op.source.chunks(op.fields[key])


def is_clustered(op: Op, key: str) -> bool:
    """Whether a chunk ends, on average, before a quarter of all have started after it."""
    chunks = sorted(chunks_of(op, key), key=lambda chunk: chunk.low)
    starts = [chunk.low for chunk in chunks]
    overlaps = (bisect.bisect_left(starts, chunk.high) - place for place, chunk in enumerate(chunks))
    return sum(overlaps) < len(chunks) ** 2 / 4
