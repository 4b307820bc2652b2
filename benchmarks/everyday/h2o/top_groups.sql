-- The hundred largest of thirty million groups.
SELECT id6, id5, sum(v2)::BIGINT AS total FROM x GROUP BY ALL ORDER BY total DESC, id6, id5 LIMIT 100
