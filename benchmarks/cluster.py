"""A folder of queries on two Ray nodes, against two local workers of the same size, query by query in turn.

Run it through `tests/cluster/run`, as root: the nodes are network namespaces.
"""

import argparse
import os
import sys
from pathlib import Path

import millpond as mp
from common import queries, seconds, verdict, views

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/cluster")]

import rig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("queries", type=Path)
parser.add_argument("tables", type=Path)
parser.add_argument("--node-mib", type=int, default=1024)
arguments = parser.parse_args()

with rig.Cluster() as cluster:
    cluster.add_nodes(2, cpus=1)
    os.environ.update(cluster.variables)
    each, scratch = arguments.node_mib << 20, cluster.private / "scratch"
    with (
        mp.Session(memory_limit=2 * each, workers=2, threads_per_worker=1, progress=False) as local,
        mp.Session(address=cluster.address, memory_limit=each, scratch=scratch, progress=False) as remote,
    ):
        sessions, totals = {"local": local, "ray": remote}, {"local": 0.0, "ray": 0.0}
        for session in sessions.values():
            session.sql(views(arguments.tables)).to_arrow()
        for path in arguments.tables.rglob("*.parquet"):  # neither side should pay for a cold page cache
            path.read_bytes()
        for name, text in queries(arguments.queries).items():
            print(name, end="")
            for side, session in sessions.items():
                tasks = session.stats()["tasks"]
                taken = seconds(lambda session, text: session.sql(text).to_arrow(), session, text)
                totals[side] += taken
                print(f"  {side} {taken:6.2f} s, {session.stats()['tasks'] - tasks:3} tasks", end="")
            print(flush=True)
        print(f"total  local {totals['local']:.1f} s  ray {totals['ray']:.1f} s")
sys.exit(not verdict("ratio to two local workers", totals["ray"] / totals["local"], 1.25))
