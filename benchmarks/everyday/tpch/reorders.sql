-- Pairs of orders by one customer within a week.
SELECT a.o_orderkey AS first_order, b.o_orderkey AS second_order
FROM orders a JOIN orders b
ON a.o_custkey = b.o_custkey AND b.o_orderdate > a.o_orderdate AND b.o_orderdate <= a.o_orderdate + 7
