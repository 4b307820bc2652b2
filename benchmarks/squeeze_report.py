"""The table, the verdicts and the chart for a file of results from `squeeze.py`."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

from common import verdict


class Engine(NamedTuple):
    title: str
    program: str
    mebibytes: int
    colour: str


ENGINES = {
    "millpond": Engine("Millpond", "millpond", 1024, "#0b6fb8"),
    "duckdb": Engine("DuckDB", "duckdb", 1024, "#d98200"),
    "duckdb-16g": Engine("DuckDB, 16 GiB", "duckdb", 16384, "#e8c37d"),
    "polars": Engine("Polars", "polars", 1024, "#7a5ea8"),
    "datafusion": Engine("DataFusion", "datafusion", 1024, "#3b9668"),
    "dask": Engine("Dask", "dask", 1024, "#8a8a8a"),
    "chdb": Engine("chDB", "chdb", 1024, "#c9b400"),
    "daft": Engine("Daft", "daft", 1024, "#c2418c"),
    "sail": Engine("Sail", "sail", 1024, "#2aa6a6"),
    "millpond-256m": Engine("Millpond, 256 MiB", "millpond", 256, "#c4def2"),
    "millpond-512m": Engine("Millpond, 512 MiB", "millpond", 512, "#8fc1e6"),
}
#: For each job, each engine's latest result.
Results = dict[str, dict[str, dict[str, Any]]]


def load(path: Path) -> Results:
    results: Results = {}
    for result in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        results.setdefault(result["job"], {})[result["engine"]] = result
    return dict(sorted(results.items()))


def finished(results: Results, engine: str) -> dict[str, float]:
    return {job: by[engine]["seconds"] for job, by in results.items() if by.get(engine, {}).get("outcome") == "ok"}


def ratios(results: Results, engine: str) -> list[float]:
    """Millpond's time over the engine's, for the jobs that both finish."""
    ours = finished(results, "millpond")
    return [ours[job] / seconds for job, seconds in finished(results, engine).items() if job in ours]


def cell(result: dict[str, Any] | None) -> str:
    return "" if result is None else f"{result['seconds']:.1f}" if result["outcome"] == "ok" else result["outcome"]


def table(results: Results, engines: list[str]) -> str:
    def mean(engine: str) -> str:
        each = ratios(results, engine)
        return f"{statistics.geometric_mean(each):.2f}" if each and engine != "millpond" else ""

    rows = [["Job", *(ENGINES[engine].title for engine in engines)], ["---", *["---:"] * len(engines)]]
    rows += [[f"`{job}`", *(cell(by.get(engine)) for engine in engines)] for job, by in results.items()]
    rows += [["Finished", *(str(len(finished(results, engine))) for engine in engines)]]
    rows += [["Millpond's time over this one's, geometric mean", *map(mean, engines)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: Results, engines: list[str]) -> str:
    left, width, top, bar = 170, 520, 92, 10
    band = bar * len(engines) + 12
    longest = max((seconds for engine in engines for seconds in finished(results, engine).values()), default=1)
    step = next(s * 10**n for n in range(6) for s in (1, 2, 5) if longest / (s * 10**n) <= 8)
    ticks, bottom = range(0, math.ceil(longest / step) * step + 1, step), top + band * len(results)
    scale, shapes = width / ticks[-1], []

    def text(x: float, y: float, words: object, more: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y:.0f}" {more}>{words}</text>')

    def box(x: float, y: float, length: float, height: float, colour: str) -> None:
        shapes.append(f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{height}" fill="{colour}"/>')

    box(0, 0, left + width + 50, bottom + 10, "white")
    text(10, 18, "Seconds for each job, in 1 GiB unless named; shorter is better", 'font-weight="bold"')
    for n, engine in enumerate(engines):
        x, y = 10 + n % 4 * 170, 28 + n // 4 * 16
        box(x, y, bar, bar, ENGINES[engine].colour)
        text(x + 15, y + 9, ENGINES[engine].title)
    for tick in ticks:
        box(left + tick * scale, top, 1, bottom - top, "#e4e4e4")
        text(left + tick * scale, top - 4, tick, 'text-anchor="middle"')
    for row, (job, by) in enumerate(results.items()):
        text(left - 8, top + (row + 0.5) * band, job, 'text-anchor="end"')
        for n, engine in enumerate(engines):
            y, length = top + row * band + n * bar, finished(results, engine).get(job, 0) * scale
            box(left, y, length or 2, bar - 1, ENGINES[engine].colour)
            text(left + length + 5, y + 8, cell(by.get(engine)), 'font-size="9"')
    size = f'viewBox="0 0 {left + width + 50} {bottom + 10}" font-family="sans-serif" font-size="12" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def verdicts(results: Results, engines: list[str], against_duckdb: float) -> list[bool]:
    met, ours = [], finished(results, "millpond")
    for engine in engines:
        title, each, done = ENGINES[engine].title, ratios(results, engine), len(finished(results, engine))
        if ENGINES[engine].program == "millpond":
            met.append(verdict(f"{title}: jobs not finished", sum(engine in by for by in results.values()) - done, 0))
            if engine == "millpond-256m" and each:
                met.append(verdict(f"{title} against 1 GiB, geometric mean", 1 / statistics.geometric_mean(each), 1.6))
        elif each:
            target = against_duckdb if engine == "duckdb" else 1
            met.append(verdict(f"geometric mean against {title}", statistics.geometric_mean(each), target))
            met += [verdict("worst job against DuckDB", max(each), 1.15)] if engine == "duckdb" else []
        if ENGINES[engine].program not in ("millpond", "duckdb"):
            met.append(verdict(f"jobs that {title} finishes", done, len(ours) - 1))
    if runs := [run for by in results.values() for run in by.values() if "task_seconds" in run]:
        share = sum(run["out_of_memory_seconds"] for run in runs) / sum(run["task_seconds"] for run in runs)
        met.append(verdict("time in attempts that ran out of memory", 100 * share, 5, "%"))
    return met


def report(path: Path, chart_path: Path | None, against_duckdb: float = 0.4) -> bool:
    results = load(path)
    engines = [engine for engine in ENGINES if any(engine in by for by in results.values())]
    print(table(results, engines), end="\n\n")
    if chart_path:
        chart_path.write_text(chart(results, engines))
    return all(verdicts(results, engines, against_duckdb))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    arguments = parser.parse_args()
    sys.exit(not report(arguments.results, arguments.chart))
