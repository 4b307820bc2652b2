"""`millpond doctor`: what is in force, and why."""

import platform
import shutil
from importlib.metadata import version

from millpond import __version__, machine
from millpond.config import Config, smallest_limit
from millpond.sizes import format_size


def run(config: Config) -> None:
    sources, thresholds = config.sources, config.thresholds
    disk = shutil.disk_usage(next(path for path in (config.scratch, *config.scratch.parents) if path.exists()))
    medium = "in memory, so spilling frees nothing" if machine.is_in_ram(config.scratch) else "on disk"
    rooms = machine.memory_rooms()
    ladder = {
        "stored data goes to disk above": thresholds.target_fraction,
        "more goes to disk above": thresholds.spill_fraction,
        "DuckDB spills by": thresholds.budget_fraction,
        "no task starts above": thresholds.pause_fraction,
        "an executor is killed above": thresholds.kill_fraction,
    }
    rows = [
        ("memory limit", format_size(config.memory_limit), sources["memory_limit"]),
        *((f"  {what}", format_size(config.worker_limit * at), f"{at:.0%} per worker") for what, at in ladder.items()),
        ("  each task has", format_size(config.capacity), "the budget, less the processes themselves"),
        ("  smallest that works", format_size(smallest_limit(config.workers)), "for this many workers"),
        *(("memory here", format_size(r.limit), f"{r.source}; {format_size(r.free)} free") for r in rooms),
        ("CPUs", str(machine.cpu_count()), "affinity and cgroup quotas"),
        ("workers", str(config.workers), sources["workers"]),
        ("threads per worker", str(config.threads_per_worker), sources["threads_per_worker"]),
        ("scratch", str(config.scratch), f"{sources['scratch']}; {medium}; {format_size(disk.free)} free"),
        ("disk budget", format_size(config.disk_budget), sources["disk_budget"]),
        ("millpond", __version__, "installed"),
        *((package, version(package), "installed") for package in ("duckdb", "pyarrow")),
        ("python", platform.python_version(), platform.system()),
    ]
    widths = [max(len(row[index]) for row in rows) for index in (0, 1)]
    for name, value, source in rows:
        print(f"{name:{widths[0]}}  {value:{widths[1]}}  {source}")
