"""Many small Parquet files, and one large CSV file: against DuckDB in the same limit, and against a tenth of them."""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from common import DUCKDB_SHARE, on_duckdb, verdict, watched

MEBIBYTES = 512
ROWS = """
SELECT i AS id, hash(i) % 100 AS shop, DATE '2020-01-01' + (i % 1500)::INT AS day,
       (hash(i, 1) % 100000) / 100 AS amount, md5(i::VARCHAR) || ', "boxed"' AS note
FROM range({}) r(i)
"""
QUERY = "SELECT shop, count(*), max(amount), max(day), min(note) FROM '{}' GROUP BY shop ORDER BY shop"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", type=Path, help="the watchdog")
parser.add_argument("--files", type=int, default=50_000)
parser.add_argument("--csv-bytes", type=float, default=5e9)
arguments = parser.parse_args()


def small_files(folder: Path, tenths: int) -> str:
    content = io.BytesIO()
    pq.write_table(duckdb.sql(ROWS.format(1000)).to_arrow_table(), content)
    for number in range(arguments.files * tenths // 10):
        (folder / f"{number:06}.parquet").write_bytes(content.getvalue())
    return "*.parquet"


def large_csv(folder: Path, tenths: int) -> str:
    duckdb.execute(f"COPY ({ROWS.format(1_000_000)}) TO '{folder}/large.csv'")
    lines = (folder / "large.csv").read_bytes().partition(b"\n")[2]
    with (folder / "large.csv").open("ab") as file:
        while file.tell() < arguments.csv_bytes * tenths / 10:
            file.write(lines)
    return "large.csv"


def timed(folder: Path, *command: str, mebibytes: int = MEBIBYTES) -> float | None:
    report = watched(arguments.capped, f"{mebibytes}MiB", *command, folder=str(folder))
    print(f"  {'millpond' if '-m' in command else 'duckdb'}: {report}", flush=True)
    return report["seconds"] if report["outcome"] == "ok" else None


met = []
for make in (small_files, large_csv):
    ours = {}
    for tenths in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            query = QUERY.format(make(folder := Path(name), tenths))
            subprocess.run(["sync"], check=True)
            print(f"{make.__name__}, {tenths}0%")
            # Where DuckDB alone passes the limit, it is timed with more.
            peer = on_duckdb(f"{int(MEBIBYTES * DUCKDB_SHARE)}MiB", f"COPY ({query}) TO 'duckdb.csv'")
            theirs = timed(folder, *peer) or timed(folder, *peer, mebibytes=16384)
            options = "--memory", f"{MEBIBYTES}MiB", "-o", "millpond.csv"
            ours[tenths] = timed(folder, "-m", "millpond", "sql", query, *options)
            assert (folder / "millpond.csv").read_text() == (folder / "duckdb.csv").read_text()
    met.append(verdict(f"{make.__name__} against DuckDB", ours[10] / theirs, 1.5))
    met.append(verdict(f"{make.__name__} against a tenth", ours[10] / ours[1], 12))
sys.exit(not all(met))
