-- Rows above their group's average.
SELECT id2, count(*) AS n FROM x WHERE v3 > (SELECT avg(v3) FROM x y WHERE y.id6 = x.id6) GROUP BY id2
