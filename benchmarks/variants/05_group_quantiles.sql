-- Quartiles and a spread for each supplier and year.
SELECT l_suppkey, year(l_shipdate) AS year, quantile_cont(l_extendedprice, [0.25, 0.75]) AS quartiles,
       mad(l_quantity) AS spread, avg(l_discount) AS discount
FROM lineitem GROUP BY ALL
