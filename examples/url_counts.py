"""Count URLs by host, with hash partitions: python url_counts.py FOLDER [ROWS]"""

import sys
from pathlib import Path

import millpond as mp
from millpond.nodes import (
    Context,
    CsvDataSet,
    DataSetPartitionNode,
    DataSourceNode,
    HashPartitionNode,
    LogicalPlan,
    SqlEngineNode,
)

folder, rows = Path(sys.argv[1]).absolute(), int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000

with mp.Session(memory_limit="1GiB", job_root=folder / "jobs", job_id="urls") as session:
    if not (folder / "urls").exists():
        urls = "'https://host' || (range * range % 97) || '.example/page/' || range AS url"
        session.range(rows).repartition(8).select(urls).write_csv(folder / "urls")

    ctx = Context()
    source = DataSourceNode(ctx, CsvDataSet(folder / "urls", {"url": "VARCHAR"}, header=True))
    files = DataSetPartitionNode(ctx, (source,), npartitions=4)
    hosts = SqlEngineNode(ctx, (files,), "SELECT split_part(url, '/', 3) AS host FROM {0}")
    by_host = HashPartitionNode(ctx, (hosts,), npartitions=4, hash_columns=["host"])
    counts = SqlEngineNode(
        ctx, (by_host,), "SELECT host, count(*) AS urls FROM {0} GROUP BY host", output_name="counts"
    )

    result = session.run_plan(LogicalPlan(ctx, counts))
    print(f"{result.count()} hosts, {result.urls.sum().compute()} URLs")
    print("most:", result.sort("urls DESC", "host").take(1)[0])
