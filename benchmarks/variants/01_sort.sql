-- Sort a whole table by a price, falling, and then by a date.
-- ordered
SELECT * FROM lineitem ORDER BY l_extendedprice DESC, l_shipdate, l_orderkey, l_linenumber
