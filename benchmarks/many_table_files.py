"""A Delta and an Iceberg table of very many files, queried and changed under the watchdog."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import Schema
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.conversions import to_bytes
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from common import watched

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", type=Path)
parser.add_argument("--files", type=int, default=100_000)
parser.add_argument("--memory", default="512MiB")
arguments = parser.parse_args()
SCHEMA = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])


def delta(root: str, paths: list[str]) -> None:
    def statistics(n: int) -> str:
        return json.dumps({"numRecords": 1, "minValues": {"id": n}, "maxValues": {"id": n}, "nullCount": {"id": 0}})

    added = [
        AddAction(os.path.basename(p), os.path.getsize(p), {}, 0, True, statistics(n)) for n, p in enumerate(paths)
    ]
    create_table_with_add_actions(root, Schema.from_arrow(pa.schema([("id", pa.int64())])), added, "error")


def iceberg(root: str, paths: list[str]) -> None:
    catalog = SqlCatalog("own", uri="sqlite:///:memory:")
    catalog.create_namespace("n")
    with (
        catalog.create_table("n.t", SCHEMA, root).transaction() as change,
        change.update_snapshot().fast_append() as adding,
    ):
        for number, path in enumerate(paths):
            bound = {1: to_bytes(LongType(), number)}
            figures = {"record_count": 1, "file_size_in_bytes": os.path.getsize(path), "null_value_counts": {1: 0}}
            kind = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, "partition": Record()}
            adding.append_data_file(
                DataFile.from_args(file_path=path, lower_bounds=bound, upper_bounds=bound, **figures, **kind)
            )


has_held = True
with tempfile.TemporaryDirectory() as folder:
    for make in (delta, iceberg):
        os.mkdir(root := f"{folder}/{make.__name__}")
        paths = [f"{root}/{number}.parquet" for number in range(arguments.files)]
        for number, path in enumerate(paths):
            own = f"{folder}/delta/{number}.parquet"
            pq.write_table(pa.table([[number]], SCHEMA), path) if path == own else os.link(own, path)
        make(root, paths)
        whole = f"SELECT if(sum(id) = {sum(range(arguments.files))}, 1, error('wrong')) FROM t"
        runs = [("explain", whole), ("sql", whole), ("sql", "FROM t WHERE id = 77")]
        for command, text in runs + [("sql", "DELETE FROM t WHERE id = 7")] * (
            make is delta
        ):  # the other's catalog is gone
            options = "-q", "--memory", arguments.memory, "--table", f"t={root}"
            report = watched(arguments.capped, arguments.memory, "-m", "millpond", command, text, *options, most=400)
            print(make.__name__, command, text[:26], report, flush=True)
            has_held &= report["outcome"] == "ok"
sys.exit(not has_held)
