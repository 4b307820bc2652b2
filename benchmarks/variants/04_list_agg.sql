-- Lists of some of a group's rows.
SELECT o_custkey, list(o_comment ORDER BY o_orderkey) FILTER (o_orderstatus = 'F') AS finished,
       list(o_totalprice ORDER BY o_orderkey) AS prices, count(*) AS n
FROM orders GROUP BY o_custkey
