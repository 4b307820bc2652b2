"""TPC-H as a user of Polars would write it. Nothing here knows of Millpond.

`python tpch_in_polars.py TABLES OUTPUT [NUMBER...]` saves each result, and the seconds that each took.
"""

import json
import sys
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path

import polars as pl
from polars import col

QUERIES: list[Callable[[], pl.LazyFrame]] = []
query = QUERIES.append
volume = col("l_extendedprice") * (1 - col("l_discount"))


def table(name: str) -> pl.LazyFrame:
    path = Path(sys.argv[1], name)
    return pl.scan_parquet(path if path.is_dir() else path.with_suffix(".parquet"))


def within(name: str, start: date, end: date) -> pl.Expr:
    return col(name).is_between(start, end, closed="left")


def nations(region: str) -> pl.LazyFrame:
    return table("nation").join(
        table("region").filter(col("r_name") == region), left_on="n_regionkey", right_on="r_regionkey"
    )


@query
def pricing_summary() -> pl.LazyFrame:
    return (
        table("lineitem")
        .filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=volume.sum(),
            sum_charge=(volume * (1 + col("l_tax"))).sum(),
            avg_qty=col("l_quantity").mean(),
            avg_price=col("l_extendedprice").mean(),
            avg_disc=col("l_discount").mean(),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
    )


@query
def minimum_cost_supplier() -> pl.LazyFrame:
    offers = (
        table("part")
        .filter(col("p_size") == 15, col("p_type").str.ends_with("BRASS"))
        .join(table("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .join(table("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .join(nations("EUROPE"), left_on="s_nationkey", right_on="n_nationkey")
    )
    return (
        offers.filter(col("ps_supplycost") == col("ps_supplycost").min().over("p_partkey"))
        .select("s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment")
        .sort("s_acctbal", "n_name", "s_name", "p_partkey", descending=[True, False, False, False])
        .head(100)
    )


@query
def shipping_priority() -> pl.LazyFrame:
    day = date(1995, 3, 15)
    return (
        table("customer")
        .filter(col("c_mktsegment") == "BUILDING")
        .join(table("orders"), left_on="c_custkey", right_on="o_custkey")
        .join(table("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .filter(col("o_orderdate") < day, col("l_shipdate") > day)
        .group_by("o_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=volume.sum())
        .sort("revenue", "o_orderdate", descending=[True, False])
        .head(10)
    )


@query
def order_priority() -> pl.LazyFrame:
    late = table("lineitem").filter(col("l_commitdate") < col("l_receiptdate"))
    return (
        table("orders")
        .filter(within("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
        .join(late, left_on="o_orderkey", right_on="l_orderkey", how="semi")
        .group_by("o_orderpriority")
        .agg(order_count=pl.len())
        .sort("o_orderpriority")
    )


@query
def local_supplier_volume() -> pl.LazyFrame:
    return (
        nations("ASIA")
        .join(table("customer"), left_on="n_nationkey", right_on="c_nationkey")
        .join(table("orders"), left_on="c_custkey", right_on="o_custkey")
        .join(table("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .join(table("supplier"), left_on=["l_suppkey", "n_nationkey"], right_on=["s_suppkey", "s_nationkey"])
        .filter(within("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
        .group_by("n_name")
        .agg(revenue=volume.sum())
        .sort("revenue", descending=True)
    )


@query
def revenue_change() -> pl.LazyFrame:
    return (
        table("lineitem")
        .filter(within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
        .filter(col("l_discount").is_between(0.05, 0.07), col("l_quantity") < 24)
        .select(revenue=(col("l_extendedprice") * col("l_discount")).sum())
    )


@query
def volume_shipping() -> pl.LazyFrame:
    two = table("nation").filter(col("n_name").is_in(["FRANCE", "GERMANY"]))
    return (
        table("customer")
        .join(two.select("n_nationkey", cust_nation="n_name"), left_on="c_nationkey", right_on="n_nationkey")
        .join(table("orders"), left_on="c_custkey", right_on="o_custkey")
        .join(table("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .join(table("supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .join(two.select("n_nationkey", supp_nation="n_name"), left_on="s_nationkey", right_on="n_nationkey")
        .filter(col("cust_nation") != col("supp_nation"), within("l_shipdate", date(1995, 1, 1), date(1997, 1, 1)))
        .group_by("supp_nation", "cust_nation", l_year=col("l_shipdate").dt.year())
        .agg(revenue=volume.sum())
        .sort("supp_nation", "cust_nation", "l_year")
    )


@query
def market_share() -> pl.LazyFrame:
    brazil = pl.when(col("seller") == "BRAZIL").then(volume).otherwise(0)
    return (
        table("part")
        .filter(col("p_type") == "ECONOMY ANODIZED STEEL")
        .join(table("lineitem"), left_on="p_partkey", right_on="l_partkey")
        .join(table("supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .join(table("orders"), left_on="l_orderkey", right_on="o_orderkey")
        .join(table("customer"), left_on="o_custkey", right_on="c_custkey")
        .join(nations("AMERICA"), left_on="c_nationkey", right_on="n_nationkey")
        .join(table("nation").select("n_nationkey", seller="n_name"), left_on="s_nationkey", right_on="n_nationkey")
        .filter(within("o_orderdate", date(1995, 1, 1), date(1997, 1, 1)))
        .group_by(o_year=col("o_orderdate").dt.year())
        .agg(mkt_share=brazil.sum() / volume.sum())
        .sort("o_year")
    )


@query
def product_profit() -> pl.LazyFrame:
    return (
        table("part")
        .filter(col("p_name").str.contains("green"))
        .join(table("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .join(table("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .join(table("lineitem"), left_on=["p_partkey", "ps_suppkey"], right_on=["l_partkey", "l_suppkey"])
        .join(table("orders"), left_on="l_orderkey", right_on="o_orderkey")
        .join(table("nation"), left_on="s_nationkey", right_on="n_nationkey")
        .group_by(nation="n_name", o_year=col("o_orderdate").dt.year())
        .agg(sum_profit=(volume - col("ps_supplycost") * col("l_quantity")).sum())
        .sort("nation", "o_year", descending=[False, True])
    )


@query
def returned_items() -> pl.LazyFrame:
    return (
        table("customer")
        .join(table("orders"), left_on="c_custkey", right_on="o_custkey")
        .join(table("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .join(table("nation"), left_on="c_nationkey", right_on="n_nationkey")
        .filter(within("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)), col("l_returnflag") == "R")
        .group_by("c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment")
        .agg(revenue=volume.sum())
        .sort("revenue", descending=True)
        .head(20)
    )


@query
def important_stock() -> pl.LazyFrame:
    value = (col("ps_supplycost") * col("ps_availqty")).sum()
    stock = (
        table("partsupp")
        .join(table("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .join(table("nation").filter(col("n_name") == "GERMANY"), left_on="s_nationkey", right_on="n_nationkey")
    )
    return (
        stock.group_by("ps_partkey")
        .agg(value=value)
        .join(stock.select(least=value * 0.00001), how="cross")
        .filter(col("value") > col("least"))
        .select("ps_partkey", "value")
        .sort("value", "ps_partkey", descending=True)
    )


@query
def shipping_modes() -> pl.LazyFrame:
    is_high = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        table("orders")
        .join(table("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .filter(col("l_shipmode").is_in(["MAIL", "SHIP"]), within("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1)))
        .filter(col("l_commitdate") < col("l_receiptdate"), col("l_shipdate") < col("l_commitdate"))
        .group_by("l_shipmode")
        .agg(high_line_count=is_high.sum(), low_line_count=(~is_high).sum())
        .sort("l_shipmode")
    )


@query
def customer_distribution() -> pl.LazyFrame:
    usual = table("orders").filter(~col("o_comment").str.contains("special.*requests"))
    return (
        table("customer")
        .join(usual, left_on="c_custkey", right_on="o_custkey", how="left")
        .group_by("c_custkey")
        .agg(c_count=col("o_orderkey").count())
        .group_by("c_count")
        .agg(custdist=pl.len())
        .sort("custdist", "c_count", descending=True)
    )


@query
def promotion_effect() -> pl.LazyFrame:
    promoted = pl.when(col("p_type").str.starts_with("PROMO")).then(volume).otherwise(0)
    return (
        table("lineitem")
        .join(table("part"), left_on="l_partkey", right_on="p_partkey")
        .filter(within("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
        .select(promo_revenue=100.0 * promoted.sum() / volume.sum())
    )


@query
def top_supplier() -> pl.LazyFrame:
    best = (
        table("lineitem")
        .filter(within("l_shipdate", date(1996, 1, 1), date(1996, 4, 1)))
        .group_by("l_suppkey")
        .agg(total_revenue=volume.sum())
        .filter(col("total_revenue") == col("total_revenue").max())
    )
    return (
        table("supplier")
        .join(best, left_on="s_suppkey", right_on="l_suppkey")
        .select("s_suppkey", "s_name", "s_address", "s_phone", "total_revenue")
        .sort("s_suppkey")
    )


@query
def parts_and_suppliers() -> pl.LazyFrame:
    complaints = table("supplier").filter(col("s_comment").str.contains("Customer.*Complaints"))
    return (
        table("part")
        .filter(col("p_brand") != "Brand#45", ~col("p_type").str.starts_with("MEDIUM POLISHED"))
        .filter(col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9]))
        .join(table("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .join(complaints, left_on="ps_suppkey", right_on="s_suppkey", how="anti")
        .group_by("p_brand", "p_type", "p_size")
        .agg(supplier_cnt=col("ps_suppkey").n_unique())
        .sort("supplier_cnt", "p_brand", "p_type", "p_size", descending=[True, False, False, False])
    )


@query
def small_quantity_revenue() -> pl.LazyFrame:
    return (
        table("part")
        .filter(col("p_brand") == "Brand#23", col("p_container") == "MED BOX")
        .join(table("lineitem"), left_on="p_partkey", right_on="l_partkey")
        .filter(col("l_quantity") < 0.2 * col("l_quantity").mean().over("p_partkey"))
        .select(avg_yearly=col("l_extendedprice").sum() / 7.0)
    )


@query
def large_volume_customers() -> pl.LazyFrame:
    large = table("lineitem").group_by("l_orderkey").agg(quantity=col("l_quantity").sum()).filter(col("quantity") > 300)
    return (
        table("orders")
        .join(large, left_on="o_orderkey", right_on="l_orderkey")
        .join(table("customer"), left_on="o_custkey", right_on="c_custkey")
        .select("c_name", "o_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity")
        .sort("o_totalprice", "o_orderdate", descending=[True, False])
        .head(100)
    )


@query
def discounted_revenue() -> pl.LazyFrame:
    kinds = (
        (col("p_brand") == brand)
        & col("p_container").is_in([f"{size} {each}" for each in containers.split()])
        & col("l_quantity").is_between(least, least + 10)
        & col("p_size").is_between(1, most)
        for brand, size, containers, least, most in (
            ("Brand#12", "SM", "CASE BOX PACK PKG", 1, 5),
            ("Brand#23", "MED", "BAG BOX PKG PACK", 10, 10),
            ("Brand#34", "LG", "CASE BOX PACK PKG", 20, 15),
        )
    )
    return (
        table("part")
        .join(table("lineitem"), left_on="p_partkey", right_on="l_partkey")
        .filter(col("l_shipmode").is_in(["AIR", "AIR REG"]), col("l_shipinstruct") == "DELIVER IN PERSON")
        .filter(pl.any_horizontal(kinds))
        .select(revenue=volume.sum())
    )


@query
def part_promotion() -> pl.LazyFrame:
    shipped = (
        table("lineitem")
        .filter(within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
        .group_by("l_partkey", "l_suppkey")
        .agg(half=col("l_quantity").sum() * 0.5)
    )
    forest = table("part").filter(col("p_name").str.starts_with("forest"))
    excess = (
        table("partsupp")
        .join(forest, left_on="ps_partkey", right_on="p_partkey", how="semi")
        .join(shipped, left_on=["ps_partkey", "ps_suppkey"], right_on=["l_partkey", "l_suppkey"])
        .filter(col("ps_availqty") > col("half"))
    )
    return (
        table("supplier")
        .join(table("nation").filter(col("n_name") == "CANADA"), left_on="s_nationkey", right_on="n_nationkey")
        .join(excess, left_on="s_suppkey", right_on="ps_suppkey", how="semi")
        .select("s_name", "s_address")
        .sort("s_name")
    )


@query
def suppliers_who_kept_orders_waiting() -> pl.LazyFrame:
    lines, is_late = table("lineitem"), col("l_receiptdate") > col("l_commitdate")
    has_several = col("l_suppkey").min() != col("l_suppkey").max()
    shared = lines.group_by("l_orderkey").agg(keep=has_several).filter("keep")
    lone = lines.filter(is_late).group_by("l_orderkey").agg(keep=~has_several).filter("keep")
    return (
        lines.filter(is_late)
        .join(table("supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .join(table("nation").filter(col("n_name") == "SAUDI ARABIA"), left_on="s_nationkey", right_on="n_nationkey")
        .join(table("orders").filter(col("o_orderstatus") == "F"), left_on="l_orderkey", right_on="o_orderkey")
        .join(shared, on="l_orderkey", how="semi")
        .join(lone, on="l_orderkey", how="semi")
        .group_by("s_name")
        .agg(numwait=pl.len())
        .sort("numwait", "s_name", descending=[True, False])
        .head(100)
    )


@query
def sales_opportunity() -> pl.LazyFrame:
    abroad = (
        table("customer")
        .with_columns(cntrycode=col("c_phone").str.slice(0, 2))
        .filter(col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"]))
    )
    return (
        abroad.join(abroad.filter(col("c_acctbal") > 0).select(usual=col("c_acctbal").mean()), how="cross")
        .filter(col("c_acctbal") > col("usual"))
        .join(table("orders"), left_on="c_custkey", right_on="o_custkey", how="anti")
        .group_by("cntrycode")
        .agg(numcust=pl.len(), totacctbal=col("c_acctbal").sum())
        .sort("cntrycode")
    )


if __name__ == "__main__":
    times = {}
    for number in map(int, sys.argv[3:] or range(1, len(QUERIES) + 1)):
        start = time.perf_counter()
        result = QUERIES[number - 1]().collect()
        times[number] = round(time.perf_counter() - start, 2)
        result.write_ipc(Path(sys.argv[2], f"{number}.arrow"))
    Path(sys.argv[2], "seconds.json").write_text(json.dumps(times))
