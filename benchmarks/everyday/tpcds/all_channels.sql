-- Each customer's spending over three channels.
SELECT customer, count(DISTINCT day) AS days, sum(paid) AS paid, max(day) AS last_day
FROM (SELECT ss_customer_sk AS customer, ss_sold_date_sk AS day, ss_net_paid AS paid FROM store_sales
      UNION ALL SELECT cs_bill_customer_sk, cs_sold_date_sk, cs_net_paid FROM catalog_sales
      UNION ALL SELECT ws_bill_customer_sk, ws_sold_date_sk, ws_net_paid FROM web_sales)
GROUP BY customer
