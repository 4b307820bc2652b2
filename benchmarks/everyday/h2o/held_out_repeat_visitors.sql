-- How many keys were seen under more than sixty labels.
SELECT labels, count(*) AS n FROM (SELECT id3, count(DISTINCT id1) AS labels FROM x GROUP BY id3) WHERE labels > 60 GROUP BY labels
