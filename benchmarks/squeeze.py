"""Memory-hungry jobs on Millpond and its peers, each under a watchdog that kills its whole process tree at the limit.

Every engine reads the same Parquet files and writes Parquet with Snappy. Results are appended to a file as they come,
and a run that is started again skips those it finds there. `squeeze_report.py` makes the table and the chart.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from squeeze_report import ENGINES, load, report

from common import DUCKDB_SHARE, on_duckdb, views, watched

PEERS = Path(__file__).resolve().with_name("peers")
# chDB has a version of these alone.
CHDB_JOBS = ("01", "02", "03", "04", "05", "07", "08", "10")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shared", type=Path, help="the folder with workloads/squeeze and tools")
parser.add_argument("tables", type=Path)
parser.add_argument("results", type=Path, help="JSON, one line for each run")
parser.add_argument("--variants", action="store_true", help="run those of variants/, which only SQL engines have")
parser.add_argument("--jobs", nargs="+", default=[""], metavar="PREFIX", help="such as 01 08; by default all")
parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
parser.add_argument("--seconds", type=int, default=240, help="after which a job counts as not finished")
parser.add_argument("--again", action="store_true", help="also run what already has a result")
parser.add_argument("--cold", action="store_true", help="drop the tables from the page cache before each run")
parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
arguments = parser.parse_args()
shared, tables = arguments.shared.resolve(), arguments.tables.resolve()


def tables_of(engine: str) -> Path:
    """Daft reads what `peers/plain_copy.py` has made of them."""
    return tables.with_name(f"plain-{tables.name}") if engine == "daft" else tables


def command(engine: str, job: Path) -> list[object]:
    program, mebibytes, text = ENGINES[engine].program, ENGINES[engine].mebibytes, job.read_text()
    if program == "millpond":
        options = "--memory", f"{mebibytes}MiB", "--scratch", "scratch", "-o", "out/", "--stats", "stats.json"
        return ["-m", "millpond", "sql", "-q", "-f", job, "--tables", tables, "--compression", "snappy", *options]
    if program == "duckdb":
        is_ordered = bool(re.search(r"(?m)^-- ordered$", text))
        script = f"{views(tables)} COPY (\n{text}\n) TO 'out.parquet' (COMPRESSION snappy)"
        return [
            *on_duckdb(f"{int(mebibytes * DUCKDB_SHARE)}MiB", f"SET preserve_insertion_order = {is_ordered}; {script}")
        ]
    if (own := PEERS / f"{program}_jobs.py").exists():
        return [own, job, tables_of(engine), mebibytes, "out"]
    peer = shared / "tools" / "peers" / f"{program}_jobs.py"
    if program == "chdb":
        return [peer, job.stem[:2], tables, "out.parquet", mebibytes << 20]
    wrapper = [PEERS / "snappy_polars.py"] if program == "polars" else []
    return [*wrapper, peer, int(job.stem.partition("_")[0]), tables, mebibytes, "out"]


def measure(engine: str, job: Path) -> dict[str, object]:
    for path in tables_of(engine).rglob("*.parquet"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED) if arguments.cold else file.read()
    os.sync()  # no engine should pay for another's writes
    capped, memory = shared / "tools" / "capped", f"{ENGINES[engine].mebibytes}MiB"
    with tempfile.TemporaryDirectory() as folder:
        result = {"job": job.stem, "engine": engine}
        result |= watched(capped, memory, *command(engine, job), folder=folder, most=arguments.seconds)
        if result["outcome"] == "ok" and (stats := Path(folder, "stats.json")).exists():
            figures = json.loads(stats.read_text())
            result |= {name: figures[name] for name in ("retries", "task_seconds", "out_of_memory_seconds", "stages")}
            result["mebibytes"] = ENGINES[engine].mebibytes
    return result


for job in sorted((PEERS.with_name("variants") if arguments.variants else shared / "workloads/squeeze").glob("*.sql")):
    for engine in arguments.engines if job.stem.startswith(tuple(arguments.jobs)) else ():
        if engine == "chdb" and not job.stem.startswith(CHDB_JOBS):
            continue
        if arguments.again or engine not in load(arguments.results).get(job.stem, {}):
            result = measure(engine, job)
            print(*(f"{name}={value}" for name, value in result.items() if name != "stages"), flush=True)
            with arguments.results.open("a") as file:
                print(json.dumps(result), file=file)
sys.exit(not report(arguments.results, arguments.chart, 0.6 if arguments.variants else 0.4))
