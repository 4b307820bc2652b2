"""`millpond demo`: a job whose state is several times its memory limit, on data made for the occasion."""

import argparse
import time

from millpond.api.connection import Connection
from millpond.api.printing import print_result
from millpond.cluster.runtime import Runtime
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import ConfigError
from millpond.sizes import format_size
from millpond.sqltext import literal

_EVENTS = """
COPY (
    SELECT hash(i) % {customers} AS customer, TIMESTAMP '2026-01-01' + to_seconds(i) AS moment,
           (hash(i, 1) % 10000 / 100)::DECIMAL(9, 2) AS amount, '/shop/item/' || hash(i, 2) AS page
    FROM range({rows}) AS numbers(i)
) TO {path};
CREATE VIEW events AS FROM {path}
"""
_JOB = """SELECT count(*) AS customers, max(typical) AS highest_median, max(length(trail)) AS longest_trail
FROM (
    SELECT customer, median(amount) AS typical, string_agg(page, ' > ' ORDER BY moment) AS trail
    FROM events GROUP BY customer
)"""
_SIZE = "SELECT sum(8 + 8 + 4 + 16 + strlen(page))::BIGINT FROM events"


def run(runtime: Runtime, arguments: argparse.Namespace) -> None:
    if arguments.rows < 1:
        raise ConfigError(f"--rows: {arguments.rows} is not a whole number of at least 1")
    connection, limit = Connection(runtime, progress=True), runtime.config.memory_limit
    path = literal(str(runtime.scratch.path / "events.parquet"))
    with connection.working():
        print(f"Generating {arguments.rows:,} events ...", flush=True)
        events = _EVENTS.format(rows=arguments.rows, customers=arguments.rows // 20 + 1, path=path)
        *_, last = connection.scripts.run(events, None)
        ((size,),) = SnapshotInspector(last.query.engine).ask(_SIZE, catalog=True)
        connection.progress.clear()
        print(f"This query holds all {format_size(size)} of them, {size / limit:.1f} times the limit:\n\n{_JOB}\n")
        started, tasks = time.monotonic(), connection.statistics.as_dict()["tasks"]
        (step,) = connection.scripts.run(_JOB, None)
        print_result(step.query, "table", connection.progress)
    figures = connection.statistics.as_dict()
    print(f"\nTime: {time.monotonic() - started:.1f} s, in {figures['tasks'] - tasks} tasks")
    print(f"Peak memory of all processes: {format_size(figures['peak_bytes'])}, under a limit of {format_size(limit)}")
