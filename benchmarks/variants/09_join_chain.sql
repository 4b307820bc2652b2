-- An aggregate, a window and three joins in one query.
WITH best AS (SELECT ps_partkey, ps_suppkey, ps_comment FROM partsupp
              QUALIFY dense_rank() OVER (PARTITION BY ps_partkey ORDER BY ps_supplycost) = 1)
SELECT p_name, ps_comment, o_orderpriority, count(*) AS lines, sum(l_quantity) AS quantity
FROM lineitem
JOIN best ON l_partkey = ps_partkey AND l_suppkey = ps_suppkey
JOIN part ON p_partkey = l_partkey
JOIN orders ON o_orderkey = l_orderkey
GROUP BY ALL
