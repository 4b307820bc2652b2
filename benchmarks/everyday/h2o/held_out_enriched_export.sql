-- Some of the rows with their names from a large table.
SELECT x.key, id1, v3, name FROM x JOIN big USING (key) WHERE v1 = 5 AND w > 20
