-- The five best customers of each store and year.
SELECT ss_store_sk, d_year, ss_customer_sk, sum(ss_net_paid) AS paid FROM store_sales JOIN date_dim ON ss_sold_date_sk = d_date_sk
GROUP BY ss_store_sk, d_year, ss_customer_sk
QUALIFY rank() OVER (PARTITION BY ss_store_sk, d_year ORDER BY paid DESC NULLS LAST) <= 5
