-- Each customer's orders, spending and latest shipment.
SELECT c_name, c_mktsegment, count(DISTINCT o_orderkey) AS orders, sum(l_extendedprice * (1 - l_discount)) AS spent, max(l_shipdate) AS latest
FROM customer JOIN orders ON c_custkey = o_custkey JOIN lineitem ON l_orderkey = o_orderkey GROUP BY ALL
