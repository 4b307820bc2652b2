"""How each job's time grows from a small set of tables to a larger one, under the same limit."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from common import seconds, verdict

parser = argparse.ArgumentParser(description=__doc__)
for name in ("queries", "small", "large"):
    parser.add_argument(name, type=Path)
parser.add_argument("--memory", default="1GiB")
parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="such as 01 08; by default all")
parser.add_argument("--at-most", type=float, default=25)
arguments = parser.parse_args()


def timed(job: Path, tables: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = ["sql", "-q", "-f", job, "--tables", tables, "--memory", arguments.memory, "-o", f"{folder}/out/"]
        return seconds(lambda: subprocess.run([sys.executable, "-m", "millpond", *command], check=True))


growth = []
for job in sorted(path for path in arguments.queries.glob("*.sql") if path.stem.startswith(tuple(arguments.only))):
    small, large = timed(job, arguments.small), timed(job, arguments.large)
    growth.append(large / small)
    print(f"{job.stem:24} {small:6.1f} s {large:6.1f} s {growth[-1]:5.1f} times", flush=True)
sys.exit(not verdict("largest growth", max(growth), arguments.at_most))
