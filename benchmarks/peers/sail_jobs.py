"""The squeeze jobs on Sail: sail_jobs.py JOB_FILE TABLES MEMORY_MIB OUT. Its results are not checked."""

import os
import sys
from pathlib import Path

# Those that Spark spells as DuckDB does are read from their file.
JOBS = {
    2: """SELECT l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice, l_discount, l_tax,
        l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode, l_comment
        FROM (SELECT *, row_number() OVER (PARTITION BY l_partkey, l_suppkey
        ORDER BY l_shipdate DESC, l_orderkey, l_linenumber) AS place FROM lineitem) WHERE place = 1""",
    3: """SELECT l_orderkey, array_join(transform(array_sort(collect_list(struct(l_linenumber, l_comment))),
        x -> x.l_comment), '|') AS comments FROM lineitem GROUP BY l_orderkey""",
    4: """SELECT o_custkey, array_sort(collect_list(struct(o_orderkey, o_orderdate, o_totalprice, o_comment)))
        AS history FROM orders GROUP BY o_custkey""",
    5: """SELECT * FROM (SELECT l_partkey, median(l_extendedprice) AS median_price,
        percentile_disc(0.9) WITHIN GROUP (ORDER BY l_quantity) AS p90 FROM lineitem GROUP BY l_partkey)
        JOIN (SELECT l_partkey, log2(sum(n)) - sum(n * log2(n)) / sum(n) AS variety
        FROM (SELECT l_partkey, count(*) AS n FROM lineitem GROUP BY l_partkey, l_shipmode) GROUP BY l_partkey)
        USING (l_partkey)""",
    6: """SELECT l_linestatus, element_at(array_sort(collect_list(l_comment)), CAST((count(*) + 1) DIV 2 AS INT)),
        median(CAST(l_extendedprice AS DOUBLE)) AS median_price FROM lineitem GROUP BY l_linestatus""",
    9: """WITH spend AS (SELECT o_custkey, o_orderkey, o_comment,
        rank() OVER (PARTITION BY o_custkey ORDER BY o_totalprice DESC) AS place FROM orders)
        SELECT c_name, c_address, ps_comment, o_comment, place, sum(l_extendedprice) AS revenue
        FROM lineitem JOIN spend ON l_orderkey = o_orderkey JOIN customer ON c_custkey = o_custkey
        JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
        WHERE place <= 2 GROUP BY c_name, c_address, ps_comment, o_comment, place""",
    12: """SELECT l_orderkey, l_linenumber, price FROM (SELECT l_orderkey, l_linenumber,
        last(price, true) OVER (PARTITION BY part ORDER BY day, side ROWS UNBOUNDED PRECEDING) AS price
        FROM (SELECT l_partkey AS part, l_shipdate AS day, 0 AS side, NULL AS l_orderkey, NULL AS l_linenumber,
        max(l_extendedprice) AS price FROM lineitem WHERE l_linenumber <= 2 GROUP BY l_partkey, l_shipdate
        UNION ALL SELECT l_partkey, l_receiptdate, 1, l_orderkey, l_linenumber, NULL FROM lineitem))
        WHERE l_orderkey IS NOT NULL AND price IS NOT NULL""",
    13: """SELECT word, l_suppkey, count(*) AS uses, array_sort(collect_set(l_shipmode)) AS modes
        FROM (SELECT explode(split(l_comment, ' ')) AS word, l_suppkey, l_shipmode FROM lineitem
        WHERE l_linenumber = 1) GROUP BY word, l_suppkey""",
    14: "SELECT o_custkey, {} FROM (SELECT *, year(o_orderdate) * 12 + month(o_orderdate) - 1 AS m FROM orders) "
    "GROUP BY o_custkey".format(
        ", ".join(f"sum(CASE WHEN m = {m} THEN o_totalprice END) AS m{m}" for m in range(1992 * 12, 1998 * 12 + 8))
    ),
}

job, tables, mebibytes, out = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
os.mkdir("spill")
os.environ.update(
    SAIL_RUNTIME__MEMORY_POOL__TYPE="fair",
    SAIL_RUNTIME__MEMORY_POOL__FAIR__MAX_SIZE=str(mebibytes * 2 // 5 << 20),  # it counts only its operators' state
    TMPDIR=os.path.abspath("spill"),
    SAIL_OPTIMIZER__PREFER_HASH_JOIN="false",  # its hash join cannot spill
)

from pysail.spark import SparkConnectServer  # noqa: E402
from pyspark.sql import SparkSession  # noqa: E402

(server := SparkConnectServer("127.0.0.1")).start()
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
for name in ("lineitem", "orders", "customer", "partsupp"):
    spark.read.parquet(f"{tables / name}/").createOrReplaceTempView(name)
query = JOBS.get(int(job.stem[:2])) or job.read_text()
spark.sql(query).write.parquet(os.path.abspath(out), compression="snappy")
os._exit(0)  # the client would wait for ever to say goodbye
