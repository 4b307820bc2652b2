"""The work of `examples/persist.py`, from a pandas frame to its sum and means, against Dask with the same workers."""

import argparse
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

import millpond as mp
from common import seconds, verdict

WORKERS, MEMORY = 2, 8 * 10**9


def in_millpond(session: mp.Session, frame: pd.DataFrame, answers: list[object]) -> None:
    df = session.from_pandas(frame, partitions=10)
    clean = df.filter(df.v % 3 == 0).persist()
    mp.wait(clean)
    means = clean.group_by("k").agg(mean=mp.col("v").mean()).sort("k").to_pandas()["mean"]
    answers.append((clean.v.sum().compute(), means.round(1).tolist()))


def in_dask(frame: pd.DataFrame, answers: list[object]) -> None:
    df = dd.from_pandas(frame, npartitions=10)
    clean = df[df.v % 3 == 0].persist()
    wait(clean)
    means = clean.groupby("k").v.mean().compute().sort_index()
    answers.append((clean.v.sum().compute(), means.round(1).tolist()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    numbers = np.arange(arguments.rows)
    frame, answers, ours, theirs = pd.DataFrame({"k": numbers % 10, "v": numbers}), [], [], []
    options = {
        "threads_per_worker": 1,
        "memory_limit": MEMORY // WORKERS,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    for _ in range(arguments.rounds):  # starting the workers is timed for neither
        with mp.Session(memory_limit=MEMORY, workers=WORKERS, threads_per_worker=1) as session:
            session.sql("SELECT 1").to_pandas()
            ours.append(seconds(in_millpond, session, frame, answers))
        with LocalCluster(n_workers=WORKERS, **options) as cluster, Client(cluster):
            theirs.append(seconds(in_dask, frame, answers))
        print(f"Millpond {ours[-1]:.1f} s, Dask {theirs[-1]:.1f} s", flush=True)
    assert all(answer == answers[0] for answer in answers), answers
    sys.exit(not verdict("Millpond's best time over Dask's", min(ours) / min(theirs), 1 / 3))
