-- Lines whose discount differs much from that of the part's last sale.
SELECT l_orderkey, l_linenumber, l_partkey, l_discount - lag(l_discount) OVER (PARTITION BY l_partkey ORDER BY l_shipdate, l_orderkey, l_linenumber) AS change
FROM lineitem QUALIFY abs(change) >= 0.09
