-- Join two large tables on keys that only one is sorted on, and keep every column.
SELECT * FROM lineitem JOIN partsupp ON l_partkey = ps_partkey AND l_suppkey = ps_suppkey WHERE l_shipdate >= DATE '1996-01-01'
