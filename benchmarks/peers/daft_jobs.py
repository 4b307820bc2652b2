"""The squeeze jobs on Daft: daft_jobs.py JOB_FILE TABLES MEMORY_MIB OUT. Its results are not checked."""

import os
import sys
from pathlib import Path

job, tables, mebibytes, out = int(Path(sys.argv[1]).stem[:2]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
os.environ.update(DAFT_MEMORY_LIMIT=str(mebibytes << 19), DAFT_PROGRESS_BAR="0", DO_NOT_TRACK="true")
os.environ.update(DAFT_ANALYTICS_ENABLED="0", SCARF_NO_ANALYTICS="true")

import daft  # noqa: E402
from daft import Window, col  # noqa: E402
from daft import functions as f  # noqa: E402

daft.set_execution_config(default_morsel_size=16_384, scantask_max_parallel=2)
lineitem, orders, customer, partsupp = (
    daft.read_parquet(f"{tables / name}/*.parquet") for name in ("lineitem", "orders", "customer", "partsupp")
)
line, price = ["l_orderkey", "l_linenumber"], col("l_extendedprice").cast("float64")


def query() -> daft.DataFrame:
    match job:
        case 1:
            return lineitem.sort(["l_comment", *line])
        case 2:
            newest = Window().partition_by("l_partkey", "l_suppkey")
            newest = newest.order_by("l_shipdate", *line, desc=[True, False, False])
            return lineitem.with_column("place", f.row_number().over(newest)).where(col("place") == 1).exclude("place")
        case 3:
            return lineitem.sort(line).groupby("l_orderkey").agg(col("l_comment").list_agg().list_join("|"))
        case 4:
            entry = f.to_struct(col("o_orderdate"), col("o_totalprice"), col("o_comment")).alias("history")
            return orders.sort("o_orderkey").groupby("o_custkey").agg(entry.list_agg())
        case 5:
            p90, modes = col("l_quantity").cast("float64").percentile(0.9), col("l_shipmode").list_agg().value_counts()
            return lineitem.groupby("l_partkey").agg(price.percentile(0.5), p90, modes)
        case 6:
            middle = col("l_comment").list_agg().list_sort().get((col("l_comment").count() // 2).cast("int64"))
            return lineitem.groupby("l_linestatus").agg(middle, price.percentile(0.5))
        case 7:
            counted = col("l_comment"), col("l_orderkey"), price
            return lineitem.groupby("l_shipmode").agg(*(values.count_distinct() for values in counted))
        case 8:
            return lineitem.join(orders, left_on="l_orderkey", right_on="o_orderkey")
        case 9:
            place = f.rank().over(Window().partition_by("o_custkey").order_by("o_totalprice", desc=True))
            spend = orders.with_column("place", place).where(col("place") <= 2)
            return (
                lineitem.join(spend, left_on="l_orderkey", right_on="o_orderkey")
                .join(customer, left_on="o_custkey", right_on="c_custkey")
                .join(partsupp, left_on=["l_partkey", "l_suppkey"], right_on=["ps_partkey", "ps_suppkey"])
                .groupby("c_name", "c_address", "ps_comment", "o_comment", "place")
                .agg(col("l_extendedprice").sum())
            )
        case 10:
            so_far = Window().partition_by("all").order_by("l_shipdate", *line)
            so_far = so_far.rows_between(Window.unbounded_preceding, Window.current_row)
            return lineitem.with_column("all", daft.lit(0)).select(
                *line, col("l_quantity").cast("float64").sum().over(so_far)
            )
        case 11:
            keyed = lineitem.with_column("key", f.when(col("l_suppkey") % 10 == 0, col("l_suppkey")).otherwise(0))
            previous = col("l_comment").lag(1).over(Window().partition_by("key").order_by(*line))
            return keyed.select(*line, "l_comment", previous.alias("previous"))
        case 12:
            early = lineitem.where(col("l_linenumber") <= 2).with_column_renamed("l_shipdate", "day")
            quotes = early.groupby("l_partkey", "day").agg(col("l_extendedprice").max().alias("price"))
            rows = lineitem.select(*line, "l_partkey", "l_receiptdate")
            matched = rows.join_asof(quotes, left_on="l_receiptdate", right_on="day", by="l_partkey")
            return matched.select(*line, "price").drop_null("price")
        case 13:
            words = lineitem.where(col("l_linenumber") == 1).with_column("word", col("l_comment").split(" "))
            found = col("word").count().alias("uses"), col("l_shipmode").list_agg_distinct().list_sort()
            return (
                words.select("word", "l_suppkey", "l_shipmode").explode("word").groupby("word", "l_suppkey").agg(*found)
            )
    months = orders.with_column("month", col("o_orderdate").strftime("%Y-%m"))
    return months.pivot("o_custkey", "month", "o_totalprice", "sum")


query().write_parquet(out, compression="snappy")
