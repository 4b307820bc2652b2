-- Distinct buyers and revenue by month.
SELECT date_trunc('month', o_orderdate) AS month, count(DISTINCT o_custkey) AS buyers, sum(o_totalprice) AS revenue
FROM orders GROUP BY month
