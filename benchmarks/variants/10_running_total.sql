-- A rank and a running maximum over the whole table, ordered by a decimal.
SELECT l_orderkey, l_linenumber, row_number() OVER w AS place, max(l_shipdate) OVER w AS latest
FROM lineitem WINDOW w AS (ORDER BY l_extendedprice, l_orderkey, l_linenumber ROWS UNBOUNDED PRECEDING)
