-- Exact distinct counts, one of them filtered, over two keys with 28 groups.
SELECT l_shipmode, l_shipinstruct, count(DISTINCT l_partkey) AS parts,
       count(DISTINCT l_orderkey) FILTER (l_quantity > 25) AS orders, count(DISTINCT l_comment) AS comments, sum(l_tax) AS tax
FROM lineitem GROUP BY ALL
