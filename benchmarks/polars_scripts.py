"""Scripts for Polars, unchanged, under `millpond run`: TPC-H against Polars itself, and `squeeze` against its SQL."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

from common import verdict, watched

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shared", type=Path, help="the folder with workloads/squeeze and tools")
parser.add_argument("tables", type=Path)
parser.add_argument("workload", choices=["tpch", "squeeze"])
parser.add_argument("numbers", nargs="*", type=int, help="of its queries; by default all")
arguments = parser.parse_args()
shared, tables = arguments.shared.resolve(), arguments.tables.resolve()


def run(folder: str, memory: str, *python: object) -> float:
    report = watched(shared / "tools" / "capped", memory, *python, folder=folder, most=900)
    if report["outcome"] != "ok":
        sys.exit(f"{python}: {report}")
    return float(report["seconds"])


def millpond(command: str, memory: str) -> list[str]:
    return ["-m", "millpond", command, "-q", "--memory", memory, "--scratch", "scratch"]


def tpch() -> bool:
    script = [Path(__file__).resolve().with_name("tpch_in_polars.py"), tables, ".", *arguments.numbers]
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as peer:
        theirs, ours = run(peer, "16GiB", *script), run(own, "512MiB", *millpond("run", "512MiB"), *script)
        times = [json.loads(Path(folder, "seconds.json").read_text()) for folder in (own, peer)]
        for number, seconds in times[0].items():
            print(f"{number:>2}  millpond {seconds:6.2f} s  polars {times[1][number]:6.2f} s", flush=True)
            assert_frame_equal(*(pl.read_ipc(Path(folder, f"{number}.arrow")) for folder in (own, peer)))
    print(f"total  millpond {ours:.1f} s  polars {theirs:.1f} s")
    return verdict("ratio to Polars in 16 GiB", ours / theirs, 1.2)


def digest(folder: str, of_sql: str) -> object:
    """Of its rows in any order, in SQL's types. SQL's median of decimals drops a last half, which Polars' keeps."""
    rows, like = (duckdb.sql(f"FROM '{each}/out/*.parquet'") for each in (folder, of_sql))

    def value(name: str, own: duckdb.sqltypes.DuckDBPyType, wanted: duckdb.sqltypes.DuckDBPyType) -> str:
        if own.id == "double" and wanted.id == "decimal":
            return f'("{name}" - 0.1 ** ({dict(wanted.children)["scale"]} + 2))::{wanted}'
        return f'round("{name}"::DOUBLE + 1e-7, 4)' if wanted.id == "double" else f'"{name}"::{wanted}'

    values = map(value, rows.columns, rows.types, like.types)
    return rows.aggregate(f"count(*), sum(hash({', '.join(values)}))").fetchall()


def squeeze() -> bool:
    ratios = []
    for number, job in enumerate(sorted((shared / "workloads" / "squeeze").glob("*.sql")), 1):
        if number not in (arguments.numbers or [number]):
            continue
        with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as peer:
            script = shared / "tools" / "peers" / "polars_jobs.py", number, tables, 1024, "out"
            ours = run(own, "1GiB", *millpond("run", "1GiB"), *script)
            options = "-f", job, "--tables", tables, "-o", "out/", "--compression", "zstd"  # which Polars writes
            theirs = run(peer, "1GiB", *millpond("sql", "1GiB"), *options)
            is_same = digest(own, peer) == digest(peer, peer)
        print(f"{job.stem}  as Polars {ours:6.1f} s  as SQL {theirs:6.1f} s  {'' if is_same else 'WRONG'}", flush=True)
        ratios.append(ours / theirs if is_same else float("inf"))
    return verdict("geometric mean of the ratios to SQL", statistics.geometric_mean(ratios), 1.3)


for path in tables.rglob("*.parquet"):  # neither side should pay for a cold page cache
    path.read_bytes()
sys.exit(not (tpch() if arguments.workload == "tpch" else squeeze()))
