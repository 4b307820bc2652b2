"""Which ranks a quantile depends on, and its answer from the values with those ranks alone.

DuckDB's own function, given only the one or two values that matter, interpolates and rounds as it would over all.
"""

import math
import sys

from millpond.datatype import DataType
from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.operators import Aggregate, Call, Op, Project, extend, one_row
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.split.planner import Planner
from millpond.records import dataclass


def can_narrow(function: str, value_type: DataType) -> bool:
    """Bounds travel as text, and `<` must order values as the aggregate does."""
    if function == "mad":
        return value_type.kind in ("FLOAT", "DOUBLE", "DATE", "TIMESTAMP", "DECIMAL")
    is_plain = not (value_type.is_nested or value_type.values or value_type.collation)
    return is_plain and value_type.kind not in ("VARIANT", "BIT", "TIME WITH TIME ZONE", "JSON")


@dataclass(frozen=True)
class _Pick:
    ranks: tuple[int, ...]
    args: tuple[Expression, ...]


class Ranks:
    """For an aggregate whose calls are quantiles of one column. Ranks count from 0."""

    @staticmethod
    async def of(planner: Planner, op: Aggregate, goal: Goal) -> "Ranks":
        return Ranks(op, {name: await _fractions(planner, quantile, goal) for name, quantile in op.calls.items()})

    def __init__(self, op: Aggregate, fractions: dict[str, tuple[list[float], bool]]) -> None:
        self._calls, self._fractions = op.calls, fractions
        #: Where the answers lie, from 0 for the least value to 1.
        self.marks = sorted({1 + q if _is_from_top(q) else q for each, _ in self._fractions.values() for q in each})

    def among(self, count: int) -> list[int]:
        return sorted({rank for name in self._calls for pick in self._picks(name, count) for rank in pick.ranks})

    def answers(self, found: Op, rank: str, counts: dict[str, int]) -> tuple[Op, list[dict[str, str]]]:
        """`found` has the values beside their ranks, and `counts` the size of the group that each condition selects.

        Returns one row, and for each group the SQL over it of each call's answer.
        """
        picked: dict[str, Expression] = {}
        calls: dict[str, Call] = {}

        def answer(name: str, condition: str, count: int) -> str:
            quantile, parts = self._calls[name], []
            for pick in self._picks(name, count):
                is_picked = f"{condition} AND {rank} IN ({', '.join(map(str, pick.ranks))})"
                picked[value := fresh()] = sql(f"CASE WHEN {is_picked} THEN {quantile.args[0].sql} END")
                calls[part := fresh()] = Call(quantile.function, (column(value), *pick.args))
                parts.append(part)
            return f"[{', '.join(parts)}]" if self._fractions[name][1] else parts[0]

        groups = [{name: answer(name, *group) for name in self._calls} for group in counts.items()]
        return Aggregate(extend(found, picked), (), calls, rows_per_group=max(1, shape(found).rows)), groups

    def _picks(self, name: str, count: int) -> list[_Pick]:
        return [_pick(self._calls[name].function, fraction, count) for fraction in self._fractions[name][0]]


def _pick(function: str, fraction: float, count: int) -> _Pick:
    descending, q = _is_from_top(fraction), abs(fraction)
    exact = (count - 1) * q
    ranks, weight = {math.floor(exact), math.ceil(exact)}, exact - math.floor(exact)
    if function == "quantile_disc":
        ranks, weight = {_discrete_rank(q, count)}, 0
    args = () if function == "median" else (sql(f"'{-weight if descending else weight!r}'::DOUBLE"),)
    return _Pick(tuple(count - 1 - rank if descending else rank for rank in ranks), args)


def _discrete_rank(fraction: float, count: int) -> int:
    """The first rank at which this share of the values has been seen.

    DuckDB could tell it only while holding `count` values, so its rule is repeated here, and a property test compares
    the two. A product within rounding error of a whole number is that number: 0.55 of 100 is 55, not 55.00000000000001.
    """
    share = count * fraction
    is_whole = abs(share - round(share)) <= 4 * count * sys.float_info.epsilon
    return max(1, round(share) if is_whole else math.ceil(share)) - 1


async def _fractions(planner: Planner, quantile: Call, goal: Goal) -> tuple[list[float], bool]:
    """The call's fractions, and whether it returns a list. If one is negative, all count from the top."""
    if len(quantile.args) == 1:
        return [0.5], False
    middle = 0.5 if quantile.args[1].constant else [0.5]
    ((given,),) = await planner.rows(Project(one_row(), {fresh(): quantile.args[1]}), goal, guess=[(middle,)])
    is_list = isinstance(given, list | tuple)
    fractions = [float(q) for q in (given if is_list else [given])]
    return [-abs(q) for q in fractions] if any(map(_is_from_top, fractions)) else fractions, is_list


def _is_from_top(fraction: float) -> bool:
    return math.copysign(1, fraction) < 0  # `percentile_cont(0) WITHIN GROUP (ORDER BY x DESC)` has -0.0
