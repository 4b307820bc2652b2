"""How far the planner's predictions of time and memory are from what stages then take.

Stages of under a quarter of a second are left out, and for memory those that are predicted to spill. The rates of
`plan/cost.py` are those of one machine, so the spread about the median says more than the median.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from millpond.config import EXECUTOR_BYTES
from millpond.sizes import MiB, parse_size

LEAST_SECONDS = 0.25

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--run", nargs=3, action="append", default=[], metavar=("QUERIES", "TABLES", "MEMORY"))
parser.add_argument("--results", nargs="+", type=Path, default=[], help="files from squeeze.py, whose runs count too")
arguments = parser.parse_args()


def runs() -> Iterator[tuple[int, list[dict[str, Any]]]]:
    """The limit and the stages of each."""
    for folder, tables, memory in arguments.run:
        for query in sorted(Path(folder).glob("*.sql")):
            with tempfile.TemporaryDirectory() as work:
                options = ["--tables", tables, "--memory", memory, "-o", f"{work}/out/", "--stats", f"{work}/stats"]
                subprocess.run([sys.executable, "-m", "millpond", "sql", "-q", "-f", query, *options], check=True)
                yield parse_size(memory, "MEMORY"), json.loads(Path(work, "stats").read_text())["stages"]
    for result in (json.loads(line) for path in arguments.results for line in path.read_text().splitlines()):
        yield result.get("mebibytes", 0) * MiB, result.get("stages", [])


def report(what: str, ratios: list[float]) -> None:
    low, *_, high = statistics.quantiles(ratios, n=10)
    near = sum(0.5 <= ratio <= 2 for ratio in ratios) / len(ratios)
    print(
        f"{what}, predicted over real, of {len(ratios)} stages: median {statistics.median(ratios):.2f}; "
        f"four fifths from {low:.2f} to {high:.2f}; {near:.0%} within a factor of two; "
        f"all from {min(ratios):.2f} to {max(ratios):.2f}"
    )


stages = [(limit, stage) for limit, some in runs() for stage in some if stage["task_seconds"] >= LEAST_SECONDS]
report("time", [stage["predicted_seconds"] / stage["task_seconds"] for _, stage in stages])
fitting = (stage for limit, stage in stages if stage["predicted_bytes"] + EXECUTOR_BYTES < limit * 0.8)
report("memory", [(stage["predicted_bytes"] + EXECUTOR_BYTES) / stage["peak_bytes"] for stage in fitting])
