-- Totals by decile.
SELECT decile, sum(v1)::BIGINT AS total
FROM (SELECT v1, ntile(10) OVER (ORDER BY v3, key) AS decile FROM x) GROUP BY decile
