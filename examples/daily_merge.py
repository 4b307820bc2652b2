"""Merge a day's exports into a Delta table of orders: `python daily_merge.py EXPORTS TABLE`.

The files disagree on their columns, repeat orders, and have stray spaces and unreadable amounts.
"""

import os
import sys

import millpond as mp

exports, table = sys.argv[1:]
CLEAN = """
SELECT trim(id)::BIGINT AS id, nullif(lower(trim(customer)), '') AS customer,
       try_cast(replace(amount, ',', '') AS DECIMAL(12, 2)) AS amount, changed::TIMESTAMP AS changed
FROM raw WHERE try_cast(trim(id) AS BIGINT) IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY trim(id)::BIGINT ORDER BY changed::TIMESTAMP DESC) = 1
"""
MERGE = """
MERGE INTO orders USING today ON orders.id = today.id
WHEN MATCHED AND today.changed > orders.changed THEN UPDATE
WHEN NOT MATCHED THEN INSERT
"""

with mp.Session(memory_limit="512MiB") as session:
    today = session.sql(CLEAN, raw=session.read_csv(exports, all_varchar=True, union_by_name=True))
    if not os.path.exists(table):
        today.head(0).write_delta(table)
    (merged,) = session.sql(MERGE, orders=session.read_delta(table), today=today).take_all()
    print(f"{merged['Count']} orders merged, {session.read_delta(table).count()} in all")
