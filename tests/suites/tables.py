"""Reads other projects' Delta and Iceberg tables, whole and split, and compares them with their own libraries' rows.

    python -m suites.tables DELTA_TABLES ICEBERG_TABLES

Where a library cannot read one, Millpond must refuse it too, or give as many rows as its metadata promises.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import StaticTable

import millpond as mp
import oracle
from millpond.storage.paths.table_formats import iceberg_head
from millpond.storage.tables.iceberg import catalogs, reading


def as_duckdb_gives(table):
    with oracle.connect() as connection:
        return connection.from_arrow(table).to_arrow_table()


def delta_rows(folder):
    return pa.RecordBatchReader.from_stream(DeltaTable(folder).scan()).read_all()


def iceberg_rows(path):
    return StaticTable.from_metadata(path).scan().to_arrow()


def listed_files(path):
    table = catalogs.table_at(path)
    manifests = snapshot.manifests(table.io) if (snapshot := table.current_snapshot()) else []
    return table, [file for manifest in manifests for file, _ in reading.entries(table, manifest)]


def verdict(sessions, read, library, promised=None):
    try:
        got = [read(session).to_arrow() for session in sessions]
    except mp.QueryError as error:
        got = str(error)
    try:
        want = as_duckdb_gives(library())
    except Exception as error:
        cause = f"the library fails ({str(error)[:60]})"
        if isinstance(got, str):
            return "refused", f"{cause}; {got[-170:]}"
        problem = oracle.difference(*got) or (promised not in (None, len(got[0])) and f"not {promised} rows")
        return (
            ("WRONG", problem)
            if problem
            else ("read", f"{cause}; {len(got[0])} rows, as {got[0].slice(0, 2).to_pylist()}"[:400])
        )
    problem = got if isinstance(got, str) else next(filter(None, (oracle.difference(each, want) for each in got)), None)
    return ("WRONG", problem) if problem else ("same", "")


def no_library():
    raise OSError("its paths are on a store")


def verdicts(delta, iceberg, sessions):
    for folder in sorted(log.parent for log in delta.rglob("_delta_log")):
        yield (
            folder.name,
            verdict(sessions, lambda s, folder=folder: s.read_delta(folder), lambda folder=folder: delta_rows(folder)),
        )
    os.chdir(iceberg)  # their paths start there
    for folder in sorted(metadata.parent for metadata in Path().rglob("metadata")):
        try:
            path = iceberg_head(str(folder)).path
        except mp.QueryError:
            path = str(max(folder.glob("metadata/*.metadata.json")))
        try:
            table, files = listed_files(os.path.abspath(path))
        except TypeError:  # pyiceberg cannot decode its manifests
            yield folder.name, verdict(sessions, lambda s, path=path: s.read_iceberg(path), no_library)
            continue
        if any("://" in table.io.path(file.file_path) for file in files):
            yield folder.name, ("left out", "its files are in a bucket")
            continue
        promised = (
            sum(file.record_count for file in files)
            if all(file.content == DataFileContent.DATA for file in files)
            else None
        )
        library = no_library if "://" in table.location() else lambda path=path: iceberg_rows(path)
        yield folder.name, verdict(sessions, lambda s, path=path: s.read_iceberg(path), library, promised)


if __name__ == "__main__":
    counts = Counter()
    with mp.Session(memory_limit="1GiB") as whole, mp.Session(memory_limit="1GiB", partitions=3, workers=2) as split:
        for name, (outcome, detail) in verdicts(*(Path(each).resolve() for each in sys.argv[1:]), (whole, split)):
            counts[outcome] += 1
            print(*[f"{name}: {outcome}: {detail}"] * bool(detail), end="\n" * bool(detail))
    print(dict(counts))
    sys.exit(bool(counts["WRONG"]))
