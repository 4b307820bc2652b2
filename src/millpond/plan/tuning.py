"""DuckDB's settings for one task, from what the planner knows and DuckDB does not: how much memory is to spare."""

import math
from collections import Counter

from millpond.plan.functions import KEEPS_ALL
from millpond.plan.memory import group_bytes, plan_need
from millpond.plan.operators import Aggregate, Op, Scan
from millpond.plan.shapes import shape
from millpond.plan.sources.parquet.source import Parquet

_USUAL_BITS, _MOST_BITS = 12, 22
# Filling and merging an array of groups pays if there are this many rows for each place in it.
_ROWS_A_PLACE = 8
_MANY_SCANS = 4


def tuning(op: Op, room: float, threads: int) -> dict[str, str]:
    return _arrays_of_groups(op, room, threads) | _footers_kept(op)


def _arrays_of_groups(op: Op, room: float, threads: int) -> dict[str, str]:
    """Whole-number keys in a known range can index an array, which is twice as quick as a hash table.

    DuckDB does so only up to 4,096 places. The array cannot spill, and the setting holds for every aggregate.
    """
    aggregates = [each for each in op.walk() if isinstance(each, Aggregate) and each.keys]
    if plan_need(op).state > room or any(c.function in KEEPS_ALL for a in aggregates for c in a.calls.values()):
        return {}
    place = sum(map(group_bytes, aggregates)) * (threads + 1)
    wanted = (bits for each in aggregates if (bits := _key_bits(each)) and place * 2**bits <= room / 2)
    bits = max(wanted, default=0)
    return {"perfect_ht_threshold": str(bits)} if bits > _USUAL_BITS else {}


def _key_bits(op: Aggregate) -> int | None:
    rows, bits = shape(op.child), 0
    for key in (rows.columns[name] for name in op.keys):
        if not key.type.is_integer or key.low is None or key.high is None:
            return None
        bits += math.ceil(key.high - key.low + 2).bit_length()
    return bits if bits <= _MOST_BITS and rows.rows >= _ROWS_A_PLACE * 2**bits else None


def _footers_kept(op: Op) -> dict[str, str]:
    """A sample is many scans of one file, and reading its footer for each would take longer than all the rows."""
    sources = (each.source for each in op.walk() if isinstance(each, Scan))
    scans = Counter(source.shared for source in sources if isinstance(source, Parquet) and source.within)
    return {"parquet_metadata_cache": "true"} if max(scans.values(), default=0) >= _MANY_SCANS else {}
