"""Fit a logistic regression on more rows than fit in memory: `python training_batches.py FEATURES`.

FEATURES is what `polars_features.py` writes. Each epoch sees the rows in another order, the same in every run.
"""

import sys

import numpy as np

import millpond as mp

SCALED = """
SELECT [1, (amount - avg(amount) OVER ()) / stddev(amount) OVER (), is_weekend::INT]::FLOAT[3] AS x,
       (amount > usual)::FLOAT AS y
FROM features
"""

with mp.Session(memory_limit="512MiB") as session:
    rows = session.sql(SCALED, features=session.read_parquet(sys.argv[1])).persist()
    weights = np.zeros(3)
    for epoch in range(3):
        right = seen = 0
        for batch in rows.random_shuffle(seed=epoch).iter_batches(256, batch_format="numpy"):
            chance = 1 / (1 + np.exp(-batch["x"] @ weights))
            weights -= 0.5 * batch["x"].T @ (chance - batch["y"]) / len(chance)
            right, seen = right + ((chance > 0.5) == batch["y"]).sum(), seen + len(chance)
        print(f"epoch {epoch}: {right / seen:.0%} of {seen} right")
