-- The change from the previous row of each key.
SELECT id6, key, v2 - lag(v2) OVER (PARTITION BY id6 ORDER BY key) AS change FROM x
