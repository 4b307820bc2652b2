"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

#: What DuckDB gives itself of a container's limit.
DUCKDB_SHARE = 0.8
_DUCKDB = """
import duckdb, sys
connection = duckdb.connect(config={"memory_limit": sys.argv[1], "temp_directory": "spill"})
connection.execute(f"SET enable_progress_bar = false; {sys.argv[2]}").fetchall()
"""


def on_duckdb(memory: str, script: str) -> list[str]:
    """Python's arguments for running the script on DuckDB alone."""
    return ["-c", _DUCKDB, memory, script]


def watched(capped: Path, memory: str, *python: object, folder: str | None = None, most: int = 3000) -> dict[str, Any]:
    """Run Python under the watchdog. Its report has `outcome`, `seconds`, `peak_mib`, `orphans` and perhaps `error`."""
    command = [capped.resolve(), "--memory", memory, "--seconds", most, "--", sys.executable, *python]
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    *said, last = done.stderr.strip().splitlines()
    report: dict[str, Any] = json.loads(last)
    return report | ({"error": "\n".join(said)[-1000:]} if report["outcome"] == "failed" else {})


def views(tables: Path) -> str:
    paths = {path.stem: path / "*.parquet" if path.is_dir() else path for path in sorted(tables.iterdir())}
    return "".join(f"CREATE VIEW {name} AS FROM '{path}';" for name, path in paths.items())


def queries(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.sql"))}


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def verdict(name: str, value: float, target: float, unit: str = "") -> bool:
    print(f"{name}: {value:.2f}{unit}, target at most {target:g}{unit}: {'met' if value <= target else 'MISSED'}")
    return value <= target
