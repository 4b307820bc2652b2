"""`Expr.dt`. The parts of an instant are those in the session's `TimeZone`."""

import datetime
from typing import Generic

from millpond.api.absences import shown_as
from millpond.api.arguments import values
from millpond.api.arguments.checks import chosen
from millpond.api.arguments.durations import DAY, MICROSECONDS, duration
from millpond.api.expressions.kinds import DATE, TIMESTAMP
from millpond.api.expressions.operations import operators, times
from millpond.api.expressions.public.operands import E
from millpond.api.expressions.public.strings import time_format
from millpond.datatype import BIGINT, DataType
from millpond.errors import QueryError


@shown_as("Expr.dt")
class TimeMethods(Generic[E]):
    def __init__(self, expr: E) -> None:
        self._expr, self._coarse = expr, expr._call(times.in_microseconds)

    def _number(self, template: str) -> E:
        return self._coarse._sql(template, type=BIGINT)

    def _same_type(self, template: str) -> E:
        return self._expr._call(times.of_same_type, template=template)

    def year(self) -> E:
        return self._number("year({0})")

    def iso_year(self) -> E:
        return self._number("isoyear({0})")

    def quarter(self) -> E:
        return self._number("quarter({0})")

    def month(self) -> E:
        return self._number("month({0})")

    def week(self) -> E:
        """The ISO week."""
        return self._number("week({0})")

    def day(self) -> E:
        return self._number("day({0})")

    def weekday(self) -> E:
        """Monday is 1, and Sunday 7."""
        return self._number("isodow({0})")

    def ordinal_day(self) -> E:
        return self._number("dayofyear({0})")

    def hour(self) -> E:
        return self._number("hour({0})")

    def minute(self) -> E:
        return self._number("minute({0})")

    def second(self) -> E:
        return self._number("second({0})")

    def millisecond(self) -> E:
        """Within the second."""
        return self._number("(millisecond({0}) % 1000)")

    def microsecond(self) -> E:
        return self._number("(microsecond({0}) % 1000000)")

    def date(self) -> E:
        return self._coarse._sql("CAST({0} AS DATE)", type=DATE)

    def time(self) -> E:
        return self._coarse._sql("CAST(CAST({0} AS TIMESTAMP) AS TIME)", type=DataType("TIME"))

    def epoch(self, time_unit: str = "us") -> E:
        """Whole units since 1970: ns, us, ms, s or d."""
        size = chosen("time_unit", time_unit, {"ns": 0, "us": 1, "ms": 1000, "s": 10**6, "d": DAY})
        count = self._number("epoch_us({0})") if size else self._expr._sql("epoch_ns({0})", type=BIGINT)
        return count._call(operators.floor_divide, size) if size > 1 else count

    def to_string(self, format: str | None = None) -> E:
        """By a format of DuckDB's `strftime`."""
        if format is None:
            return self._expr._cast(str)
        return self._expr._call(times.formatted, time_format(format))

    def strftime(self, format: str) -> E:
        return self.to_string(format)

    def truncate(self, every: str | datetime.timedelta) -> E:
        """Down to a multiple of a duration, counted from 1970. Weeks start on Monday."""
        months, days, rest = duration(every)
        if min(months, days, rest) < 0 or not (months or days or rest):
            raise QueryError(f"cannot truncate to {every!r}, which is not positive")
        origin = "1970-01-05" if isinstance(every, str) and every.endswith("w") else "1970-01-01"
        width = values.interval(months, days, rest)
        # On the wall clock, as Polars does. An offset is taken off the instant, since a wall time can be ambiguous.
        wall = "CAST({1} AS TIMESTAMP)"
        bucket = f"time_bucket({width}, {wall}, TIMESTAMP '{origin}')"
        return self._same_type(
            bucket if months or days else f"{{1}} - to_microseconds(epoch_us({wall}) - epoch_us({bucket}))"
        )

    def offset_by(self, by: str | datetime.timedelta) -> E:
        """Add a duration by the calendar: a month after January 31 is the last day of February."""
        return self._same_type(f"{{0}} + {values.interval(*duration(by))}")

    def month_start(self) -> E:
        """The same time on the first day of the month."""
        return self._same_type("{0} - to_days(CAST(day({1}) - 1 AS INTEGER))")

    def month_end(self) -> E:
        return self._same_type("{0} + to_days(CAST(day(last_day({1})) - day({1}) AS INTEGER))")

    def replace_time_zone(self, time_zone: str | None) -> E:
        """The instant at which a zone's clocks show this time. With None, the time without a zone."""
        wall = self._coarse._sql("CAST({0} AS TIMESTAMP)", type=TIMESTAMP)
        return wall if time_zone is None else wall._sql("timezone({1}, {0})", time_zone)

    def convert_time_zone(self, time_zone: str) -> E:
        """What a zone's clocks show at this instant, as a time without a zone. Such a time is taken to be UTC."""
        return self._coarse._sql("timezone({1}, timezone('UTC', make_timestamp(epoch_us({0}))))", time_zone)

    def _total(self, size: int) -> E:
        return self._number(f"(epoch_us({{0}}) // {size})")

    def total_days(self) -> E:
        """The whole days in a duration."""
        return self._total(DAY)

    def total_hours(self) -> E:
        return self._total(MICROSECONDS["h"])

    def total_minutes(self) -> E:
        return self._total(MICROSECONDS["m"])

    def total_seconds(self) -> E:
        return self._total(MICROSECONDS["s"])

    def total_milliseconds(self) -> E:
        return self._total(MICROSECONDS["ms"])

    def total_microseconds(self) -> E:
        return self._total(1)
