"""What Millpond costs before it does anything: start-up, time added to a warm query, and idle memory."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import psutil

import millpond as mp
from common import queries, seconds, verdict, views

IDLE = "import millpond, sys; millpond.sql('SELECT 1').to_arrow(); print(flush=True); sys.stdin.read()"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("queries", type=Path)
parser.add_argument("tables", type=Path, help="small ones, or the queries' own noise drowns the difference")
arguments = parser.parse_args()


def start_up() -> float:
    """Against a Python that imports DuckDB and runs the same, by turns."""

    def run(*arguments: str) -> float:
        return seconds(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))

    peer = "import duckdb; print(duckdb.sql('SELECT 1'))"
    rounds = [(run("-m", "millpond", "sql", "SELECT 1"), run("-c", peer)) for _ in range(21)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"SELECT 1: millpond {ours:.3f} s, duckdb {theirs:.3f} s")
    return ours / theirs


def idle_mebibytes() -> float:
    """Of a whole Python program that has run one query, its own interpreter included."""
    with subprocess.Popen([sys.executable, "-c", IDLE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        time.sleep(1)
        tree = [psutil.Process(program.pid), *psutil.Process(program.pid).children(recursive=True)]
        return sum(memory.rss - memory.shared for memory in (process.memory_info() for process in tree)) / 2**20


def added_milliseconds(*, repeated: bool) -> dict[str, float]:
    """A repeated query is planned once; otherwise each round's text is new."""
    with mp.Session(memory_limit="1GiB", progress=False) as session:
        peer = duckdb.connect()
        peer.execute(views(arguments.tables))
        session.sql(views(arguments.tables))
        added = {}
        for name, text in {"SELECT 1": "SELECT 1", **queries(arguments.queries)}.items():
            texts = [f"-- {0 if repeated else n}\n{text}" for n in range(8)]
            theirs = [seconds(lambda text: peer.sql(text).to_arrow_table(), text) for text in texts]
            ours = [seconds(lambda text: session.sql(text).to_arrow(), text) for text in texts]
            added[name] = 1000 * (statistics.median(ours[1:]) - statistics.median(theirs[1:]))
    return added


met = []
for kind in ("repeated", "new"):
    added = added_milliseconds(repeated=kind == "repeated")
    print("added ms: " + ", ".join(f"{name} {value:.0f}" for name, value in added.items()))
    met.append(
        verdict(f"added to a {kind} query in a warm session, median", statistics.median(added.values()), 30, " ms")
    )
met += [
    verdict("millpond sql 'SELECT 1' against DuckDB, medians", start_up(), 2),
    verdict("all processes, idle", idle_mebibytes(), 130, " MiB"),
]
sys.exit(not all(met))
