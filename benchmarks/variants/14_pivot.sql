-- A pivot on a number, with two aggregates.
PIVOT (SELECT l_partkey, l_quantity::INTEGER AS quantity, l_extendedprice FROM lineitem WHERE l_linenumber <= 2)
ON quantity USING count(*) AS n, max(l_extendedprice) AS price GROUP BY l_partkey
