"""Millpond runs SQL, DataFrames and Python over data of any size inside a memory limit that holds.

The public surface is the names in `__all__`, `PolarsEngine`, `millpond.nodes` and `millpond.dbapi`. Every other
submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from millpond.errors import CancelledError, ConfigError, DiskBudgetError, MillpondError, OutOfMemoryError, QueryError

if TYPE_CHECKING:
    from millpond.api.dataframe import DataFrame, concat
    from millpond.api.default import (
        create_function,
        from_arrow,
        from_items,
        from_pandas,
        from_polars,
        range,
        read_csv,
        read_database,
        read_delta,
        read_iceberg,
        read_ipc,
        read_json,
        read_parquet,
        scan_arrow,
        scan_polars,
        sql,
        wait,
    )
    from millpond.api.expressions.public.expr import Expr
    from millpond.api.expressions.public.functions import (
        all,
        all_horizontal,
        any_horizontal,
        coalesce,
        col,
        concat_list,
        concat_str,
        corr,
        count,
        element,
        exclude,
        first,
        fn,
        last,
        len,
        lit,
        max,
        max_horizontal,
        mean,
        mean_horizontal,
        median,
        min,
        min_horizontal,
        n_unique,
        row_index,
        sql_expr,
        struct,
        sum,
        sum_horizontal,
        when,
    )
    from millpond.api.group_by import GroupBy
    from millpond.api.polars_plans.engine import PolarsEngine as PolarsEngine
    from millpond.api.session import Session
    from millpond.dbapi import connect

__version__ = "0.1.0"
__all__ = [
    "CancelledError",
    "ConfigError",
    "DataFrame",
    "DiskBudgetError",
    "Expr",
    "GroupBy",
    "MillpondError",
    "OutOfMemoryError",
    "QueryError",
    "Session",
    "all",
    "all_horizontal",
    "any_horizontal",
    "coalesce",
    "col",
    "concat",
    "concat_list",
    "concat_str",
    "connect",
    "corr",
    "count",
    "create_function",
    "element",
    "exclude",
    "first",
    "fn",
    "from_arrow",
    "from_items",
    "from_pandas",
    "from_polars",
    "last",
    "len",
    "lit",
    "max",
    "max_horizontal",
    "mean",
    "mean_horizontal",
    "median",
    "min",
    "min_horizontal",
    "n_unique",
    "range",
    "read_csv",
    "read_database",
    "read_delta",
    "read_iceberg",
    "read_ipc",
    "read_json",
    "read_parquet",
    "row_index",
    "scan_arrow",
    "scan_polars",
    "sql",
    "sql_expr",
    "struct",
    "sum",
    "sum_horizontal",
    "wait",
    "when",
]

# Loaded on first use: workers and executors import this package too, and their memory comes out of the user's limit.
# A public name comes from the first of these modules that has it.
_LAZY = ("expressions.public.functions", "dataframe", "default")


def __getattr__(name: str) -> object:
    if name in ("nodes", "dbapi"):
        return import_module(f"millpond.{name}")
    if name == "connect":
        return import_module("millpond.dbapi").connect
    if name == "PolarsEngine":  # not in `__all__`, since `import *` must work without Polars
        import_module("millpond.api.arguments.extras").require("polars", name)
        import_module("polars")  # first, since `millpond run` loads the package below as that import ends
        import_module("millpond.api.polars_plans.version").check_version()
        return import_module("millpond.api.polars_plans.engine").PolarsEngine
    for module in _LAZY if name in __all__ else ():
        if name in (found := vars(import_module(f"millpond.api.{module}"))):
            return found[name]
    raise AttributeError(f"module 'millpond' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "PolarsEngine", "__version__"]
