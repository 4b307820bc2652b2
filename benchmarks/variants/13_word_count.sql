-- Explode text into words, and collect a column of a hundred values per word and key.
SELECT word, o_clerk, count(*) AS uses, count(DISTINCT date_trunc('month', o_orderdate)) AS months
FROM (SELECT unnest(regexp_extract_all(o_comment, '[a-z]+')) AS word, o_clerk, o_orderdate FROM orders WHERE o_orderstatus = 'F')
GROUP BY ALL
