"""`range` and `generate_series` of integers. DuckDB would make every one of them, whatever the filter."""

import bisect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from millpond.datatype import BIGINT, DataType
from millpond.plan.columns import Column
from millpond.plan.sources.base import Comparison, QueryInputs, Source, TableCall, even_ranges, sample_ranges
from millpond.plan.sources.simple import aliased, by_position
from millpond.records import dataclass

# Leaving out fewer rows saves less time than it takes to write the query anew.
_FEWEST_SKIPPED = 10_000_000


@dataclass(frozen=True)
class Range(Source):
    values: range
    #: What the values are a slice of.
    whole: range
    is_filtered: bool = False

    @staticmethod
    def of(call: TableCall) -> "Range | None":
        numbers = [arg.integer for arg in call.arguments if arg.op != "cast" or arg.detail == "BIGINT"]
        known = [number for number in numbers if number is not None]
        if len(known) != len(call.arguments):
            return None
        start, stop, step = (0, known[0], 1) if len(known) == 1 else (*known, 1)[:3]
        if step == 0 or abs(stop - start) >= 1 << 62:
            return None
        if call.function == "generate_series":  # it includes its end
            stop += 1 if step > 0 else -1
        return Range(range(start, stop, step), range(start, stop, step))

    @property
    def label(self) -> str:
        return "range"

    @property
    def schema(self) -> Mapping[str, DataType]:
        return by_position([BIGINT])

    @property
    def rows(self) -> float:
        return len(self.values)

    def statistics(self, field: str) -> Column:
        ends, count = (self.whole.start, self.whole.stop), max(1, len(self.whole))
        return Column(8, count, BIGINT, min(ends), max(ends), table_rows=count)

    def slices(self, count: int) -> Sequence[Source]:
        return self._parts(even_ranges(range(len(self.values)), count))

    def sample(self, blocks: int, rows: int) -> Sequence[Source]:
        return self._parts(sample_ranges(range(len(self.values)), blocks, rows))

    def _parts(self, parts: list[range]) -> list[Source]:
        return [replace(self, values=self.values[part.start : part.stop]) for part in parts]

    def filtered(self, comparisons: Sequence[Comparison]) -> Source:
        values, whole = self.values, self.whole
        for each in comparisons:
            if each.type == BIGINT and re.fullmatch(r"-?\d+", each.constant):
                values, whole = (_meeting(old, each.operator, int(each.constant)) for old in (values, whole))
        is_worthwhile = len(self.values) - len(values) >= _FEWEST_SKIPPED
        return Range(values, whole, is_filtered=True) if is_worthwhile else self

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        values = self.values
        if not values:
            return aliased("system.main.range(0)", 1, fields)
        return aliased(f"system.main.generate_series({values[0]}, {values[-1]}, {values.step})", 1, fields)

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        return self.is_filtered


def _meeting(values: range, operator: str, constant: int) -> range:
    """Those of which the comparison is true, in their order."""
    if values.step < 0:
        return _meeting(values[::-1], operator, constant)[::-1]
    first, after = bisect.bisect_left(values, constant), bisect.bisect_right(values, constant)
    start = {">": after, ">=": first, "=": first}.get(operator)
    stop = {"<": first, "<=": after, "=": after}.get(operator)
    return values[start:stop]
