"""A folder of queries through one Session, against DuckDB under the same limit, query by query in turn."""

import argparse
import sys
import tempfile
from pathlib import Path

import duckdb

import millpond as mp
from common import queries, seconds, verdict, views

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("queries", type=Path)
parser.add_argument("tables", type=Path)
parser.add_argument("--memory", default="1GiB")
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--at-most", type=float, default=1.05)
arguments = parser.parse_args()

with (
    mp.Session(memory_limit=arguments.memory, workers=arguments.workers, progress=False) as session,
    tempfile.TemporaryDirectory() as spill,
):
    # In a container DuckDB takes 80% of the limit.
    peer = duckdb.connect(config={"memory_limit": f"{int(session.memory_limit * 0.8)}B", "temp_directory": spill})
    peer.execute(f"SET enable_progress_bar = false; {views(arguments.tables)}")
    session.sql(views(arguments.tables)).to_arrow()
    for path in arguments.tables.rglob("*.parquet"):  # neither side should pay for a cold page cache
        path.read_bytes()
    totals = {"duckdb": 0.0, "millpond": 0.0}
    for name, text in queries(arguments.queries).items():
        tasks = session.stats()["tasks"]
        theirs = seconds(lambda text: peer.sql(text).to_arrow_table(), text)
        ours = seconds(lambda text: session.sql(text).to_arrow(), text)
        totals["duckdb"] += theirs
        totals["millpond"] += ours
        print(
            f"{name}  duckdb {theirs:6.2f} s  millpond {ours:6.2f} s  {session.stats()['tasks'] - tasks} tasks",
            flush=True,
        )
    print(f"total  duckdb {totals['duckdb']:.1f} s  millpond {totals['millpond']:.1f} s")
    print(f"{session.stats()['retries']} retries")
sys.exit(not verdict("ratio to DuckDB", totals["millpond"] / totals["duckdb"], arguments.at_most))
