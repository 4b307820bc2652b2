"""Features for each purchase, in plain Polars: `millpond run --memory 512MiB polars_features.py PURCHASES OUTPUT`.

PURCHASES is Parquet with the columns user, at and amount.
"""

import sys

import polars as pl
from polars import col

purchases = pl.scan_parquet(sys.argv[1]).drop_nulls().sort("at", maintain_order=True)
habits = purchases.group_by("user").agg(usual=col("amount").median(), purchases=pl.len())
features = (
    purchases.with_columns(
        week_total=col("amount").rolling_sum_by("at", "7d").over("user"),
        trend=col("amount").ewm_mean(half_life=5).over("user"),
        hours_since=col("at").diff().over("user").dt.total_hours(),
        is_weekend=col("at").dt.weekday() > 5,
    )
    .join(habits, on="user")
    .with_columns(surprise=(col("amount") / col("usual")).log1p())
)
features.sink_parquet(sys.argv[2], maintain_order=False)
