-- Each supplier's median delay and order size.
SELECT s_name, median(l_receiptdate - l_commitdate) AS delay, quantile_cont(l_quantity::DOUBLE, 0.9) AS large
FROM lineitem JOIN supplier ON l_suppkey = s_suppkey GROUP BY s_name
