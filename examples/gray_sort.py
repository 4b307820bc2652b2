"""Sort 100-byte records by their first 10 bytes, as the GraySort benchmark does, and check the result.

python gray_sort.py all FOLDER --gigabytes 5 --memory 1GiB
"""

import argparse
import functools
import math
from pathlib import Path

import numpy as np
import pyarrow as pa

import millpond as mp
from millpond.nodes import (
    ArrowStreamNode,
    Context,
    DataSetPartitionNode,
    DataSinkNode,
    DataSourceNode,
    LogicalPlan,
    ParquetDataSet,
    RangePartitionNode,
    SqlEngineNode,
)

KEY_BYTES, VALUE_BYTES = 10, 90
FILE_RECORDS, BATCH_RECORDS = 2_500_000, 50_000
# Random bytes do not compress.
PLAIN = {"parquet_compression": None}


def records(runtime_ctx, input_readers, count):
    random = runtime_ctx.task.numpy_random_gen
    for start in range(0, count, BATCH_RECORDS):
        rows = min(BATCH_RECORDS, count - start)
        yield pa.table({"key": blobs(random, rows, KEY_BYTES), "value": blobs(random, rows, VALUE_BYTES)})


def blobs(random, rows, size):
    offsets = pa.py_buffer(np.arange(rows + 1, dtype=np.int32) * size)
    return pa.Array.from_buffers(pa.binary(), rows, [None, offsets, pa.py_buffer(random.bytes(rows * size))])


def generate(session, folder, count):
    ctx, files = Context(), math.ceil(count / FILE_RECORDS)
    empty = DataSetPartitionNode(ctx, (DataSourceNode(ctx, None),), npartitions=files)
    made = ArrowStreamNode(ctx, (empty,), process_func=functools.partial(records, count=count // files), **PLAIN)
    session.run_plan(LogicalPlan(ctx, DataSinkNode(ctx, (made,), folder / "records", overwrite=True)))


def sort(session, folder):
    ctx, dataset = Context(), ParquetDataSet(folder / "records")
    # The keys are uniform, so equal steps make equal partitions. One that is too large would be split further.
    count = max(4, math.ceil(dataset.estimated_data_size / (session.memory_limit / 12)))
    points = [(step * 2**32 // count).to_bytes(4, "big") for step in range(1, count)]
    ranges = RangePartitionNode(ctx, (DataSourceNode(ctx, dataset),), points, range_column="key", cpu_limit=1)
    ordered = SqlEngineNode(ctx, (ranges,), "FROM {0} ORDER BY key", cpu_limit=1, **PLAIN)
    session.run_plan(LogicalPlan(ctx, DataSinkNode(ctx, (ordered,), folder / "sorted", overwrite=True)))


def summary(runtime_ctx, input_readers):
    """Of one partition: its first and last keys, and whether all between them are in order."""
    first, last, is_sorted = None, b"", True
    for batch in input_readers[0]:
        keys = np.array([last, *batch["key"].to_pylist()], dtype=f"S{KEY_BYTES}")
        is_sorted &= bool((keys[:-1] <= keys[1:]).all())
        first, last = first or batch["key"][0].as_py(), batch["key"][-1].as_py()
    yield [{"first": first, "last": last, "is_sorted": is_sorted}] if first else []


def validate(session, folder):
    ctx, dataset = Context(), ParquetDataSet(folder / "sorted")
    files = DataSetPartitionNode(ctx, (DataSourceNode(ctx, dataset),), npartitions=dataset.num_files)
    parts = session.run_plan(LogicalPlan(ctx, ArrowStreamNode(ctx, (files,), process_func=summary))).take_all()
    edges = [key for part in parts for key in (part["first"], part["last"])]
    if edges != sorted(edges) or not all(part["is_sorted"] for part in parts):
        raise SystemExit("invalid: the records are out of order")
    checks = ("count(*) AS records", "sum(hash(key, value)) AS checksum")
    before, after = (session.read_parquet(folder / name).select(*checks).take_all() for name in ("records", "sorted"))
    if before != after:
        raise SystemExit(f"invalid: {before} went in, and {after} came out")
    print(f"valid: {after[0]['records']} records in order")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["generate", "sort", "validate", "all"])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--gigabytes", type=float, default=0.1)
    parser.add_argument("--memory", default="1GiB")
    arguments = parser.parse_args()
    with mp.Session(memory_limit=arguments.memory) as session:
        if arguments.step in ("generate", "all"):
            generate(session, arguments.folder, round(arguments.gigabytes * 10**9 / (KEY_BYTES + VALUE_BYTES)))
        if arguments.step in ("sort", "all"):
            sort(session, arguments.folder)
        if arguments.step in ("validate", "all"):
            validate(session, arguments.folder)
