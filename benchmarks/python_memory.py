"""Python that leaks, a model, and persisting, each well past the limit and under a watchdog that kills at it."""

import subprocess
import sys

import pyarrow.compute as pc

import millpond as mp

LIMIT = "512MiB"
LEAKED: list[bytes] = []


def leak(session: mp.Session) -> bool:
    def function(table):
        LEAKED.append(b"x" * 1500 * len(table))
        return table

    return session.range(10**6).map_batches(function).range.sum().compute() == sum(range(10**6))


def model(session: mp.Session) -> bool:
    class Model:
        def __init__(self):
            self.weights = b"\x02" * 150_000_000

        def __call__(self, table):
            return {"y": pc.multiply(table["range"], self.weights[-1])}

    return session.range(10**7).repartition(8).map_batches(Model).y.sum().compute() == 2 * sum(range(10**7))


def persist(session: mp.Session) -> bool:
    rows = 1_500_000_000 // 24
    kept = session.range(rows).with_columns(a="hash(range)", b="hash(range, 1)").persist()
    mp.wait(kept)
    held = sum(worker["managed"] + worker["spilled"] for worker in session.memory().values())
    return held >= 1_500_000_000 and kept.range.sum().compute() == rows * (rows - 1) // 2


JOBS = {job.__name__: job for job in (leak, model, persist)}

if sys.argv[1] in JOBS:
    with mp.Session(memory_limit=LIMIT) as session:
        sys.exit(0 if JOBS[sys.argv[1]](session) else "the answer is wrong")
statuses = []
for name in JOBS:
    print(name, end=": ", flush=True)
    statuses.append(subprocess.run([sys.argv[1], "--memory", LIMIT, "--", sys.executable, __file__, name]).returncode)
sys.exit(any(statuses))
