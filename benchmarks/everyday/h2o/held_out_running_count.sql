-- A running total within each pair of labels.
SELECT key, sum(v2) OVER (PARTITION BY id4, id5 ORDER BY key)::BIGINT AS so_far FROM x
