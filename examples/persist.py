"""Persist a filtered frame on two workers, use it twice, and let it go."""

import sys

import numpy as np
import pandas as pd

import millpond as mp

rows = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
numbers = np.arange(rows)
frame = pd.DataFrame({"k": numbers % 10, "v": numbers})


def pieces(session: mp.Session) -> int:
    return sum(session.run(lambda worker: len(worker.data)).values())


with mp.Session(memory_limit="2GB", workers=2, threads_per_worker=1) as session:
    df = session.from_pandas(frame, partitions=10)
    clean = df.filter(df.v % 3 == 0).persist()
    mp.wait(clean)
    print("pieces held:", pieces(session))

    print("sum of v:", clean.v.sum().compute())
    means = clean.group_by("k").agg(mean=mp.col("v").mean()).sort("k").to_pandas()
    print("mean for k = 0:", round(means["mean"][0], 1))

    del clean
    print("pieces held after del:", pieces(session))
