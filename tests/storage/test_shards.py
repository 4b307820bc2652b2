"""Shards with a long index, in both of its forms."""

import contextlib
import random
from pathlib import Path

import pyarrow as pa
import pytest

from millpond.storage.intermediate.shards import ShardReader, write_shard
from millpond.tasks import Cause, Grant, Segment, TaskError

BUCKETS, ROWS = 50, 40_000


def written(*, is_kept):
    """Each value's bucket. Bucket 7 is empty."""
    chance = random.Random(1)
    buckets = chance.choices([n for n in range(BUCKETS) if n != 7], k=ROWS)
    table = pa.table({"value": range(ROWS), "bucket": pa.array(buckets, pa.uint16())})
    grant = Grant(1, 1 << 30, 1 << 30, 1 << 30, ".", "shard", None, 0, {}, is_shard_kept=is_kept)
    result = write_shard(table.to_reader(max_chunksize=400), BUCKETS, grant, 1)
    assert result.bucket_rows == tuple(map(buckets.count, range(BUCKETS)))
    return buckets


def read(buckets, start, stop):
    """Each row's position and value."""
    with contextlib.closing(ShardReader(1, "shard")) as shard:
        blocks = shard.read(Segment(1, 0, buckets, start, stop))
        return [pair for first, batch in blocks for pair in enumerate(batch["value"].to_pylist(), first)]


@pytest.mark.parametrize("is_kept", [False, True])
def test_any_run_of_buckets_has_its_rows_in_order_and_in_the_same_places(is_kept):
    buckets = written(is_kept=is_kept)
    whole = read(range(BUCKETS), 0, ROWS)
    assert whole == list(enumerate(sorted(range(ROWS), key=buckets.__getitem__)))
    for run in (range(1), range(6, 9), range(7, 8), range(49, 50)):
        wanted = [pair for pair in whole if buckets[pair[1]] in run]
        assert read(run, 0, len(wanted)) == wanted
        assert read(run, len(wanted) // 3, len(wanted) // 2) == wanted[len(wanted) // 3 : len(wanted) // 2]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_damaged_index_is_lost_data(is_kept):
    written(is_kept=is_kept)
    data = bytearray(Path("shard").read_bytes())
    data[-20_000] ^= 1
    Path("shard").write_bytes(data)
    with pytest.raises(TaskError) as raised:
        read(range(BUCKETS), 0, ROWS)
    assert raised.value.failure.cause is Cause.LOST
