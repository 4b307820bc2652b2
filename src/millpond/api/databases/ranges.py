"""Cutting a query into ranges of one column, which several connections read from the same snapshot."""

import datetime
import itertools
import math
from decimal import Decimal
from typing import Any

from millpond.api.databases.connections import DatabaseLink
from millpond.errors import QueryError
from millpond.sqltext import literal


def share_snapshot(leader: DatabaseLink) -> list[str]:
    """The statements that give another connection the leader's view of the data, where the database can."""
    if not leader.is_postgres:
        return []
    for statement in (begin := ["BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"]):
        leader.execute(statement)
    ((snapshot,),) = leader.rows("SELECT pg_export_snapshot()")
    return [*begin, f"SET TRANSACTION SNAPSHOT {literal(snapshot)}"]


def range_queries(leader: DatabaseLink, query: str, column: str, count: int) -> list[str]:
    """Each row is in exactly one, whatever the bounds prove to be."""
    rows = f"(\n{query.strip().rstrip(';')}\n) ranges"
    name = f"ranges.{leader.quoted(column)}"
    ((low, high),) = leader.rows(f"SELECT min({name}), max({name}) FROM {rows}")
    cuts = [] if low is None else _cuts(column, _parsed(low), _parsed(high), count)
    tests = [f"{name} < {cuts[0]} OR {name} IS NULL", f"{name} >= {cuts[-1]}"] if cuts else ["1 = 1"]
    tests[1:1] = (f"{name} >= {start} AND {name} < {stop}" for start, stop in itertools.pairwise(cuts))
    return [f"SELECT * FROM {rows} WHERE {test}" for test in tests]


def _parsed(value: Any) -> Any:
    """ADBC gives PostgreSQL's decimals as text."""
    is_number = isinstance(value, str) and value.lstrip("-").replace(".", "", 1).isdecimal()
    return Decimal(value) if is_number else value


def _cuts(column: str, low: Any, high: Any, count: int) -> list[str]:
    if isinstance(low, datetime.date):
        return [literal(str(cut)) for cut in sorted({low + (high - low) * n / count for n in range(1, count)})]
    if not all(isinstance(each, int | float | Decimal) and not isinstance(each, bool) for each in (low, high)):
        raise QueryError(f"partition_on needs a column of numbers or times, but {column!r} has {type(low).__name__}")
    if not math.isfinite(low) or not math.isfinite(high):
        return []
    steps = range(1, count)
    cuts = {
        low + (high - low + 1) * n // count if isinstance(low, int) else low + (high - low) * n / count for n in steps
    }
    return list(map(str, sorted(cuts)))
