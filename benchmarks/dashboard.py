"""What an open dashboard costs a job, and how long a report of 100,000 tasks takes to open.

Two programs take turns at the same job, and Chromium shows the dashboard of one. The browser shares the job's CPUs,
so it counts in the elapsed time; it counts in neither the job's CPU time nor its memory.
"""

import argparse
import contextlib
import json
import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import psutil

import millpond as mp
from common import seconds, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests"))

LIMIT = 384 * 2**20
SCREEN = {"width": 1366, "height": 768}
# The page draws a job's end up to a second later, which must not fall into the other program's turn.
SETTLE_SECONDS = 1.2
EVENTS = """
SELECT hash(i) % 50000 AS customer, i AS moment, hash(i, 1) % 10000 / 100 AS amount, '/shop/item/' || hash(i, 2) AS page
FROM range(1500000) AS numbers(i)
"""


def score(table):
    return {"score": [sum(ord(letter) for letter in page) for page in table["page"].to_pylist()]}


def job(session: mp.Session) -> None:
    """A split aggregate, a join, a Python function, and a run of short queries."""
    trails = "SELECT list(page) AS pages, median(amount) AS typical FROM 'events.parquet' GROUP BY customer"
    session.sql(f"SELECT max(len(pages)), max(typical) FROM ({trails})").to_arrow()
    session.sql(
        "SELECT max(a.page), sum(b.amount) FROM 'events.parquet' a JOIN 'events.parquet' b USING (moment)"
    ).to_arrow()
    session.sql("FROM 'events.parquet' WHERE moment % 5 = 0").map_batches(score, schema={"score": "BIGINT"}).count()
    for remainder in range(10):
        session.sql(f"SELECT sum(amount) FROM 'events.parquet' WHERE moment % 10 = {remainder}").to_arrow()


def serve(*, is_watched: bool) -> None:
    """Run the job once for each line of input."""
    with mp.Session(memory_limit=LIMIT, progress=False) as session:
        print(session.dashboard_link if is_watched else "", flush=True)
        for _ in sys.stdin:
            print(seconds(job, session), flush=True)


def tree(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """With that of their children that have ended."""
    result = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            result += sum(process.cpu_times()[:4])
    return result


class Program:
    def __init__(self, role: str, folder: str) -> None:
        command = [sys.executable, os.path.abspath(__file__), "--serve", role]
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.link = self.process.stdout.readline().strip()

    def timed(self) -> tuple[float, float]:
        """The job's elapsed and CPU seconds."""
        before = cpu_seconds(tree(self.process.pid))
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline()), cpu_seconds(tree(self.process.pid)) - before

    def peak_bytes(self) -> float:
        """In a run of its own, since watching costs time."""
        from commands import tree_bytes

        print(file=self.process.stdin, flush=True)
        peak = 0.0
        while not select.select([self.process.stdout], [], [], 0.01)[0]:
            peak = max(peak, tree_bytes(self.process.pid))
        self.process.stdout.readline()
        return peak


def summary(name: str, ratios: list[float]) -> float:
    medians = [statistics.median(random.choices(ratios, k=len(ratios))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    print(f"{name}, watched over plain: median {statistics.median(ratios):.3f}, 95% interval {low:.3f} to {high:.3f}")
    return statistics.median(ratios)


def live(browser, folder: str, pairs: int) -> list[bool]:
    duckdb.sql(EVENTS).write_parquet(f"{folder}/events.parquet")
    plain, watched = Program("plain", folder), Program("watched", folder)
    with plain.process, watched.process, browser.new_page(viewport=SCREEN) as page:
        page.goto(watched.link)
        page.wait_for_selector("body[data-state=live]")
        browsers = [process for process in tree(os.getpid()) if "chrom" in process.name()]
        peaks = [max(program.peak_bytes() for _ in range(2)) for program in (plain, watched)]
        time.sleep(SETTLE_SECONDS)
        runs, drawing = {plain: [], watched: []}, cpu_seconds(browsers)
        for pair in range(pairs):
            for program in (plain, watched) if pair % 2 else (watched, plain):
                runs[program].append(program.timed())
                time.sleep(SETTLE_SECONDS if program is watched else 0)
        drawing = cpu_seconds(browsers) - drawing
        assert page.locator("tr.stage").count() and page.locator(".flame").count(), "the page did not follow the job"
    print(
        "elapsed and CPU seconds:", json.dumps([[[round(x, 2) for x in run] for run in each] for each in runs.values()])
    )
    elapsed, cpu = ([w[at] / p[at] for p, w in zip(*runs.values(), strict=True)] for at in (0, 1))
    typical = statistics.median(run[0] for run in runs[watched])
    print(f"the browser used {drawing / pairs:.2f} s of CPU for each job of {typical:.1f} s")
    summary("the job's CPU time", cpu)
    return [
        verdict("added time", 100 * (summary("elapsed time", elapsed) - 1), 3, "%"),
        verdict("added memory", (peaks[1] - peaks[0]) / 2**20, 50, " MiB"),
        verdict("peak memory with the page open", peaks[1] / 2**20, LIMIT / 2**20, " MiB"),
    ]


def saved(browser, folder: str) -> list[bool]:
    from histories import long_history

    from millpond.dashboard.report import Report

    path = Path(folder, "report.html")
    Report(path).write(long_history(100_000))

    def show(page) -> None:
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state=saved]")
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")  # until it is painted

    times = []
    for _ in range(5):
        with browser.new_page(viewport=SCREEN, offline=True) as page:
            times.append(seconds(show, page))
            assert page.get_attribute("#task-chart", "aria-label").startswith("100,000 tasks")
    print(f"the report has {path.stat().st_size / 2**20:.1f} MiB; seconds to open:", *(f"{t:.2f}" for t in times))
    return [verdict("opening a report of 100,000 tasks, median", statistics.median(times), 3, " s")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=40, help="how often each program runs the job")
    parser.add_argument("--only", choices=["live", "saved"])
    parser.add_argument("--serve", choices=["plain", "watched"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(is_watched=arguments.serve == "watched")
        return
    from browser import chromium

    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        met = live(browser, folder, arguments.pairs) if arguments.only != "saved" else []
        met += saved(browser, folder) if arguments.only != "live" else []
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
