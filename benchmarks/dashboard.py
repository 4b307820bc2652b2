"""What an open dashboard costs a job, and how long a report of 100,000 tasks takes to open.

Two programs run the same job, and Chromium shows the dashboard of one. The browser shares the job's CPUs, so it counts
in the elapsed time, for which the programs take turns. It counts in neither the job's memory nor its CPU time. For
those the programs run side by side, so that a noisy machine slows both alike.
"""

import argparse
import contextlib
import os
import random
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb
import psutil

import millpond as mp
from common import seconds, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests"))

LIMIT = 384 * 2**20
SCREEN = {"width": 1366, "height": 768}
# The page draws a job's end up to four seconds later, which must not fall into the other program's turn.
SETTLE_SECONDS = 4.2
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

    def start(self) -> None:
        print(file=self.process.stdin, flush=True)

    def is_done(self) -> bool:
        return bool(select.select([self.process.stdout], [], [], 0.02)[0])

    def finish(self) -> float:
        """The job's elapsed seconds."""
        return float(self.process.stdout.readline())


def summary(name: str, ratios: list[float]) -> float:
    medians = [statistics.median(random.choices(ratios, k=len(ratios))) for _ in range(2000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    print(f"{name}, watched over plain:", *(f"{ratio:.3f}" for ratio in ratios))
    print(f"median {statistics.median(ratios):.3f}, 95% interval {low:.3f} to {high:.3f}")
    return 100 * (statistics.median(ratios) - 1)


@contextlib.contextmanager
def programs(browser, folder: str) -> Iterator[tuple[Program, Program]]:
    """The plain one and the watched one, warmed up."""
    duckdb.sql(EVENTS).write_parquet(f"{folder}/events.parquet")
    both = plain, watched = Program("plain", folder), Program("watched", folder)
    with plain.process, watched.process, browser.new_page(viewport=SCREEN) as page:
        page.goto(watched.link)
        for step in (Program.start, Program.finish):
            for program in both:
                step(program)
        page.wait_for_selector(".flame")
        yield both
        assert page.get_attribute("body", "data-state") == "live", "the page did not follow the job"


def cost(browser, folder: str, pairs: int) -> list[bool]:
    from commands import tree_bytes

    ratios, peaks = [], [0, 0]
    with programs(browser, folder) as both:
        pids = [program.process.pid for program in both]
        for pair in range(pairs):
            before = [cpu_seconds(tree(pid)) for pid in pids]
            for program in both if pair % 2 else reversed(both):
                program.start()
            while not all(program.is_done() for program in both):
                peaks = [max(peak, tree_bytes(pid)) for peak, pid in zip(peaks, pids, strict=True)]
            for program in both:
                program.finish()
            plain, watched = (cpu_seconds(tree(pid)) - known for pid, known in zip(pids, before, strict=True))
            ratios.append(watched / plain)
    return [
        verdict("added CPU time", summary("CPU time", ratios), 3, "%"),
        verdict("added memory", (peaks[1] - peaks[0]) / 2**20, 50, " MiB"),
        verdict("peak memory with the page open", peaks[1] / 2**20, LIMIT / 2**20, " MiB"),
    ]


def elapsed(browser, folder: str, pairs: int) -> list[bool]:
    with programs(browser, folder) as (plain, watched):
        browsers = [process for process in tree(os.getpid()) if "chrom" in process.name()]
        times, drawing = {plain: [], watched: []}, 0.0
        for pair in range(pairs):
            for program in (plain, watched) if pair % 2 else (watched, plain):
                before = cpu_seconds(browsers)
                program.start()
                times[program].append(program.finish())
                if program is watched:
                    drawing += cpu_seconds(browsers) - before
                    time.sleep(SETTLE_SECONDS)
            print(f"plain {times[plain][-1]:.2f} s, watched {times[watched][-1]:.2f} s", flush=True)
    typical = statistics.median(times[watched])
    print(f"the job takes {typical:.1f} s, during which the browser uses {drawing / pairs:.2f} s of CPU")
    ratios = [ours / theirs for theirs, ours in zip(*times.values(), strict=True)]
    return [verdict("added elapsed time", summary("elapsed time", ratios), 3, "%")]


def report(browser, folder: str, _pairs: int) -> list[bool]:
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
            time.sleep(SETTLE_SECONDS)  # the browser is still setting up its new window
            times.append(seconds(show, page))
            assert page.get_attribute("#task-chart", "aria-label").startswith("100,000 tasks")
    print(f"the report has {path.stat().st_size / 2**20:.1f} MiB; seconds to open:", *(f"{t:.2f}" for t in times))
    return [verdict("opening a report of 100,000 tasks, median", statistics.median(times), 3, " s")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=40, help="how often each program runs the job")
    parser.add_argument("--only", choices=["cost", "elapsed", "report"])
    parser.add_argument("--serve", choices=["plain", "watched"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(is_watched=arguments.serve == "watched")
        return
    from browser import chromium

    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        chosen = [part for part in (cost, elapsed, report) if arguments.only in (None, part.__name__)]
        met = [each for part in chosen for each in part(browser, folder, arguments.pairs)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
