-- Half of the rows share one window partition, whose order the table is not sorted on.
SELECT l_orderkey, l_linenumber,
       lead(l_comment) OVER (PARTITION BY CASE WHEN l_returnflag <> 'N' THEN l_suppkey END ORDER BY l_shipdate, l_orderkey, l_linenumber) AS next
FROM lineitem
