"""Arrow to pandas in DuckDB's way, which differs from pyarrow's for decimals, dates and integers with NULLs."""

import duckdb
import pandas as pd
import pyarrow as pa

from millpond.engine.query import Query


def as_pandas(table: pa.Table, query: Query) -> pd.DataFrame:
    fields = [f"column{index}" for index in range(table.num_columns)]
    types = (type_name for _, type_name in query.schema())
    items = ", ".join(f"CAST({field} AS {type_name})" for field, type_name in zip(fields, types, strict=True))
    ((zone,),) = query.state.ask("SELECT current_setting('TimeZone')")
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = $1", [zone])
        connection.register("rows", table.rename_columns(fields))
        frame = connection.sql(f"SELECT {items} FROM rows").df()
    frame.columns = table.column_names
    return frame
