-- Exact quantiles in some eighty large groups.
SELECT date_trunc('month', l_shipdate) AS month, quantile_disc(l_comment, 0.9) AS comment,
       median(l_extendedprice::DOUBLE) FILTER (l_discount > 0.02) AS price
FROM lineitem GROUP BY ALL
