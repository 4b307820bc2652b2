"""A daily merge into a Delta and an Iceberg table, against each format's own library; and reading a table.

The source has a tenth as many rows as the table. Half of them change a row, all over the table, and half are new.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

import millpond as mp
from common import seconds, verdict, watched

KEYS = {"orders": ["o_orderkey"], "lineitem": ["l_orderkey", "l_linenumber"]}
PEERS = {
    "delta": """
import sys, deltalake, pyarrow.dataset
table, source, condition, memory = sys.argv[1:]
rows = pyarrow.dataset.dataset(source).scanner().to_reader()
merge = deltalake.DeltaTable(table).merge(rows, condition, "s", "t", max_spill_size=int(memory) * 2**20 // 2)
merge.when_matched_update_all().when_not_matched_insert_all().execute()
""",
    "iceberg": """
import sys, pyarrow.parquet, pyiceberg.catalog
table, source, condition, _ = sys.argv[1:]
catalog = pyiceberg.catalog.load_catalog("peer", uri=f"sqlite:///{table}/catalog.db", warehouse=table)
catalog.create_namespace("peer")
own = catalog.register_table("peer.t", f"{table}/metadata/v1.metadata.json")
own.upsert(pyarrow.parquet.read_table(source), [part.split()[0][2:] for part in condition.split(" AND ")])
""",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", type=Path)
parser.add_argument("tables", type=Path)
parser.add_argument("--only", nargs="+", default=list(KEYS), choices=KEYS)
parser.add_argument("--formats", nargs="+", default=list(PEERS), choices=PEERS)
parser.add_argument("--seconds", type=int, default=300, help="after which a peer counts as not finished")
arguments = parser.parse_args()


def make_source(name: str, source: Path) -> str:
    """Returns a query of what the table must hold afterwards."""
    files, key, note = f"'{arguments.tables.resolve() / name}/*.parquet'", KEYS[name][0], f"{name[0]}_comment"
    share = f"hash({', '.join(KEYS[name])}) % 20"
    changed = f"SELECT * REPLACE ({note} || '!' AS {note}) FROM {files} WHERE {share} = 0"
    new = f"SELECT * REPLACE (-{key} AS {key}) FROM {files} WHERE {share} = 1"
    duckdb.execute(f"COPY ({changed} UNION ALL {new}) TO '{source}'")
    return f"FROM '{source}' UNION ALL FROM {files} WHERE {share} <> 0"


def digest(name: str, rows: str) -> str:
    return f"SELECT count(*) AS n, bit_xor(hash({', '.join(KEYS[name])}, {name[0]}_comment)) AS h FROM ({rows})"


def compare_reading(session: mp.Session, table: Path) -> bool:
    def scan(rows: str) -> float:
        return seconds(lambda: session.sql(f"SELECT max(COLUMNS(*)) FROM '{rows}'").to_arrow())

    os.sync()  # the table has just been written
    times: dict[str, list[float]] = {f"{table}/": [], f"{table}/**/part-*.parquet": []}
    for turn in range(10):
        for rows in sorted(times, reverse=turn % 2 == 1):
            times[rows].append(scan(rows))
    own, plain = map(statistics.median, times.values())
    return verdict(f"  reading it, {own:.2f} s, against its files, {plain:.2f} s", own / plain, 1.1)


def compare(session: mp.Session, name: str, kind: str, folder: Path, wanted: str) -> list[bool]:
    table, source, kept = folder / "table", folder / "source.parquet", folder / "kept"
    getattr(session.read_parquet(arguments.tables / name), f"write_{kind}")(
        table, compression="snappy" if kind == "delta" else None
    )
    subprocess.run(["cp", "-al", table, kept], check=True)
    print(f"{name} in {kind}:", flush=True)
    met = [compare_reading(session, table)]
    condition = " AND ".join(f"t.{key} = s.{key}" for key in KEYS[name])
    merge = f"MERGE INTO t USING s ON {condition} WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
    ours = "-m", "millpond", "sql", "-q", "--memory", "512MiB", "--table", f"t={table}", "--table", f"s={source}", merge
    runs = {}
    for who, mebibytes in (("Millpond", 512), ("its library", 512), ("its library", 16384)):
        command = ours if who == "Millpond" else ("-c", PEERS[kind], table, source, condition, mebibytes)
        run = runs[who, mebibytes] = watched(arguments.capped, f"{mebibytes}MiB", *command, most=arguments.seconds)
        print(
            f"  {who}, {mebibytes} MiB: {run['outcome']} in {run['seconds']} s, peak {run['peak_mib']} MiB",
            run.get("error", "")[-200:],
            flush=True,
        )
        if who == "Millpond":
            got = session.sql(digest(name, f"FROM '{table}/'")).take_all()
            met.append(
                verdict("  wrong results", [tuple(got[0].values())] != duckdb.sql(digest(name, wanted)).fetchall(), 0)
            )
        shutil.rmtree(table)
        subprocess.run(["cp", "-al", kept, table], check=True)
    shutil.rmtree(table), shutil.rmtree(kept)
    if (peer := runs["its library", 16384])["outcome"] == "ok":
        met.append(verdict("  against its library in 16 GiB", runs["Millpond", 512]["seconds"] / peer["seconds"], 1))
    return met


met = []
with tempfile.TemporaryDirectory() as scratch, mp.Session(memory_limit="1GiB", progress=False) as session:
    for name in arguments.only:
        wanted = make_source(name, Path(scratch, "source.parquet"))
        for kind in arguments.formats:
            met += compare(session, name, kind, Path(scratch), wanted)
sys.exit(not all(met))
