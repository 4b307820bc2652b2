-- Keep the two cheapest lines of each part, of those that were not returned.
SELECT * FROM lineitem WHERE l_returnflag <> 'R'
QUALIFY row_number() OVER (PARTITION BY l_partkey ORDER BY l_extendedprice, l_orderkey DESC, l_linenumber) <= 2
