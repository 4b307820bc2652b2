-- The share of each category that comes back.
SELECT i_category, count(sr_item_sk) / count(*) AS returned
FROM store_sales JOIN item ON ss_item_sk = i_item_sk
LEFT JOIN store_returns ON ss_item_sk = sr_item_sk AND ss_ticket_number = sr_ticket_number GROUP BY i_category
