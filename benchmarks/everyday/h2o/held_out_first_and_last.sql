-- Each key's first and last value.
SELECT id3, arg_min(v3, key) AS first_value, arg_max(v3, key) AS last_value, count(*) AS n FROM x GROUP BY id3
