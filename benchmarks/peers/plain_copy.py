"""Copy tables without Arrow's own schema, whose string views Daft cannot read: plain_copy.py TABLES COPY."""

import sys
from pathlib import Path

import duckdb

tables, copy = map(Path, sys.argv[1:])
for name in ("lineitem", "orders", "customer", "partsupp"):
    (copy / name).mkdir(parents=True)
    for file in (tables / name).glob("*.parquet"):
        duckdb.read_parquet(str(file)).write_parquet(str(copy / name / file.name), compression="snappy")
