-- Match each line with the next later order of a customer, and keep the lines that have none.
WITH visits AS (SELECT o_custkey, o_orderdate, max(o_totalprice) AS price FROM orders GROUP BY ALL)
SELECT l_orderkey, l_linenumber, price
FROM lineitem ASOF LEFT JOIN visits ON l_partkey = o_custkey AND l_shipdate < o_orderdate
