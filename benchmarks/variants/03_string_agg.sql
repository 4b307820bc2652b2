-- Two strings per group, in different orders, by a key that the table is not sorted on.
SELECT l_partkey, string_agg(l_shipinstruct, ', ' ORDER BY l_shipdate, l_orderkey, l_linenumber) AS instructions,
       string_agg(l_shipmode, '' ORDER BY l_orderkey DESC, l_linenumber) AS modes
FROM lineitem GROUP BY l_partkey
