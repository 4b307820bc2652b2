-- The three best-selling parts of each supplier.
SELECT l_suppkey, l_partkey, sum(l_extendedprice) AS revenue FROM lineitem GROUP BY l_suppkey, l_partkey
QUALIFY row_number() OVER (PARTITION BY l_suppkey ORDER BY revenue DESC, l_partkey) <= 3
