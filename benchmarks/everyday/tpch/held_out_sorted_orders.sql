-- Orders for a report, by date and price.
-- ordered
SELECT * FROM orders ORDER BY o_orderdate DESC, o_totalprice DESC, o_orderkey
