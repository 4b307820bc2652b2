"""The sort of `examples/gray_sort.py` against DuckDB's, both under a watchdog that kills at the limit."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import on_duckdb, verdict, watched

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "gray_sort.py"
PEER = "COPY (FROM 'records/*.parquet' ORDER BY key) TO 'peer.parquet' (COMPRESSION uncompressed)"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", type=Path, help="the watchdog")
parser.add_argument("--gigabytes", default="5")
parser.add_argument("--memory", default="1GiB")
parser.add_argument(
    "--peer-memory", default="750MiB", help="DuckDB's own setting, which must leave room under the limit"
)
arguments = parser.parse_args()


def capped(name: str, folder: str, *command: object) -> float:
    os.sync()
    report = watched(arguments.capped, arguments.memory, *command, folder=folder)
    print(name, report, flush=True)
    if report["outcome"] != "ok":
        sys.exit(f"{name} did not finish")
    return float(report["seconds"])


with tempfile.TemporaryDirectory() as folder:
    options = folder, "--gigabytes", arguments.gigabytes, "--memory", arguments.memory
    capped("generating", folder, EXAMPLE, "generate", *options)
    ours = capped("Millpond", folder, EXAMPLE, "sort", *options)
    capped("validating", folder, EXAMPLE, "validate", *options)
    shutil.rmtree(Path(folder, "sorted"))
    theirs = capped("DuckDB", folder, *on_duckdb(arguments.peer_memory, PEER))
sys.exit(not verdict("Millpond's time over DuckDB's", ours / theirs, 1))
