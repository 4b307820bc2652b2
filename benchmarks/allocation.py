"""Tasks that allocate as fast as they can, under a watchdog that kills the whole tree at the limit."""

import argparse
import itertools
import sys
from pathlib import Path

from common import watched

GREEDY = [
    "SELECT max(length(repeat('x', 300000000 + i))) FROM range(100000) r(i)",
    "SELECT list_sum(range(2000000000))",
    "SELECT length(string_agg(repeat('x', 4000 + i % 2), '')) FROM range(100000000) r(i)",
    "WITH RECURSIVE r(s) AS (SELECT 'x' UNION ALL SELECT s || s FROM r) SELECT max(length(s)) FROM r",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capped", type=Path, help="the watchdog")
parser.add_argument("--memory", default="512MiB")
parser.add_argument("--runs", type=int, default=20)
arguments = parser.parse_args()

held, peak = 0, 0
for query in itertools.islice(itertools.cycle(GREEDY), arguments.runs):
    report = watched(arguments.capped, arguments.memory, "-m", "millpond", "sql", query, "--memory", arguments.memory)
    is_held = report["outcome"] in ("ok", "failed") and not report["orphans"]
    is_held &= report["outcome"] == "ok" or "out of memory" in report.get("error", "")
    held, peak = held + is_held, max(peak, report["peak_mib"])
    if not is_held:
        print(query, report)
print(f"{held} of {arguments.runs} stayed under {arguments.memory}; highest peak {peak} MiB")
sys.exit(held < arguments.runs)
