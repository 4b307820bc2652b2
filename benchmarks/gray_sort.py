"""The sort of `examples/gray_sort.py` against DuckDB's, both under a watchdog that kills at the limit."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import verdict

EXAMPLE = Path(__file__).parents[1] / "examples" / "gray_sort.py"
PEER = """
import duckdb, os, sys
os.chdir(sys.argv[1])
connection = duckdb.connect(config={"memory_limit": sys.argv[2], "temp_directory": "spill"})
connection.execute("SET enable_progress_bar = false")
connection.execute("COPY (FROM 'records/*.parquet' ORDER BY key) TO 'peer.parquet' (COMPRESSION uncompressed)")
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", help="the watchdog")
parser.add_argument("--gigabytes", default="5")
parser.add_argument("--memory", default="1GiB")
parser.add_argument(
    "--peer-memory", default="750MiB", help="DuckDB's own setting, which must leave room under the limit"
)
arguments = parser.parse_args()


def capped(name: str, *command: object) -> float:
    os.sync()
    watched = [arguments.capped, "--memory", arguments.memory, "--seconds", "3000", "--", sys.executable, *command]
    done = subprocess.run(list(map(str, watched)), stderr=subprocess.PIPE, text=True)
    print(name, done.stderr.strip(), flush=True)
    if done.returncode:
        sys.exit(f"{name} did not finish")
    return float(json.loads(done.stderr.splitlines()[-1])["seconds"])


with tempfile.TemporaryDirectory() as folder:
    options = folder, "--gigabytes", arguments.gigabytes, "--memory", arguments.memory
    capped("generating", EXAMPLE, "generate", *options)
    ours = capped("Millpond", EXAMPLE, "sort", *options)
    capped("validating", EXAMPLE, "validate", *options)
    shutil.rmtree(Path(folder, "sorted"))
    theirs = capped("DuckDB", "-c", PEER, folder, arguments.peer_memory)
sys.exit(not verdict("Millpond's time over DuckDB's", ours / theirs, 1))
