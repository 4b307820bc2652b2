-- The weeks in which an item's stock fell under a tenth of its usual level.
SELECT inv_item_sk, inv_warehouse_sk, count(*) AS weeks
FROM (SELECT *, avg(inv_quantity_on_hand) OVER (PARTITION BY inv_item_sk, inv_warehouse_sk) AS usual FROM inventory)
WHERE inv_quantity_on_hand < usual / 10 GROUP BY ALL
