"""`Expr.str`. Positions count characters from 0, and patterns are RE2's."""

import re
from typing import Any, Generic

from millpond.api.absences import shown_as
from millpond.api.arguments import types
from millpond.api.arguments.checks import whole_number
from millpond.api.expressions.operations import aggregates
from millpond.api.expressions.public.operands import E, ExprBuilder
from millpond.datatype import BIGINT, VARCHAR
from millpond.errors import QueryError

# Python's whitespace; DuckDB trims only spaces by itself.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
#: The part of a string or list `{0}` that starts at `{1}`, which counts from the end if negative, and has `{2}` items.
_START = "(CASE WHEN {1} < 0 THEN length({0}) + {1} ELSE {1} END)"
SLICE = f"array_slice({{0}}, greatest({_START}, 0) + 1, greatest({_START} + {{2}}, 0))"
REST = f"array_slice({{0}}, greatest({_START}, 0) + 1, length({{0}}))"


def _replacement(value: Any, literal: bool) -> Any:
    r"""Polars writes a group as $1 or ${1}, and RE2 as \1."""
    if not isinstance(value, str):
        return value._sql(r"replace({0}, '\', '\\')") if isinstance(value, ExprBuilder) else value
    escaped = value.replace("\\", "\\\\")
    if literal:
        return escaped
    return re.sub(r"\$(?:\$|(\d)|\{(\d)\})", lambda m: f"\\{m[1] or m[2]}" if m[1] or m[2] else "$", escaped)


@shown_as("Expr.str")
class StringMethods(Generic[E]):
    def __init__(self, expr: E) -> None:
        self._expr = expr

    def _text(self, template: str, *others: Any) -> E:
        return self._expr._sql(template, *others, type=VARCHAR)

    def len_chars(self) -> E:
        return self._expr._sql("length({0})", type=BIGINT)

    def len_bytes(self) -> E:
        return self._expr._sql("strlen({0})", type=BIGINT)

    def to_lowercase(self) -> E:
        return self._text("lower({0})")

    def to_uppercase(self) -> E:
        return self._text("upper({0})")

    def reverse(self) -> E:
        return self._text("reverse({0})")

    def contains(self, pattern: Any, *, literal: bool = False) -> E:
        return self._expr._test("contains({0}, {1})" if literal else "regexp_matches({0}, {1})", pattern)

    def starts_with(self, prefix: Any) -> E:
        return self._expr._test("starts_with({0}, {1})", prefix)

    def ends_with(self, suffix: Any) -> E:
        return self._expr._test("ends_with({0}, {1})", suffix)

    def count_matches(self, pattern: Any, *, literal: bool = False) -> E:
        return self._expr._sql(f"len(regexp_extract_all({{0}}, {'regexp_escape' * literal}({{1}})))", pattern)

    def extract(self, pattern: Any, group_index: int = 1) -> E:
        """A group of the first match, or NULL. Group 0 is the whole match."""
        group = whole_number("group_index", group_index, 0)
        return self._text(
            f"(CASE WHEN regexp_matches({{0}}, {{1}}) THEN regexp_extract({{0}}, {{1}}, {group}) END)", pattern
        )

    def extract_all(self, pattern: Any) -> E:
        return self._expr._sql("regexp_extract_all({0}, {1})", pattern)

    def replace(self, pattern: Any, value: Any, *, literal: bool = False) -> E:
        """Replace the first match. Unless `literal`, `$1` in `value` is the first group."""
        template = f"regexp_replace({{0}}, {'regexp_escape' * literal}({{1}}), {{2}})"
        return self._text(template, pattern, _replacement(value, literal))

    def replace_all(self, pattern: Any, value: Any, *, literal: bool = False) -> E:
        if literal:
            return self._text("replace({0}, {1}, {2})", pattern, value)
        return self._text("regexp_replace({0}, {1}, {2}, 'g')", pattern, _replacement(value, literal))

    def strip_chars(self, characters: Any = None) -> E:
        """From both ends; by default, whitespace."""
        return self._text("trim({0}, {1})", _WHITESPACE if characters is None else characters)

    def strip_chars_start(self, characters: Any = None) -> E:
        return self._text("ltrim({0}, {1})", _WHITESPACE if characters is None else characters)

    def strip_chars_end(self, characters: Any = None) -> E:
        return self._text("rtrim({0}, {1})", _WHITESPACE if characters is None else characters)

    def strip_prefix(self, prefix: Any) -> E:
        return self._text("(CASE WHEN starts_with({0}, {1}) THEN substring({0}, length({1}) + 1) ELSE {0} END)", prefix)

    def strip_suffix(self, suffix: Any) -> E:
        return self._text(
            "(CASE WHEN ends_with({0}, {1}) THEN left({0}, length({0}) - length({1})) ELSE {0} END)", suffix
        )

    def pad_start(self, length: Any, fill_char: str = " ") -> E:
        return self._text("(repeat({2}, {1} - length({0})) || {0})", length, fill_char)

    def pad_end(self, length: Any, fill_char: str = " ") -> E:
        return self._text("({0} || repeat({2}, {1} - length({0})))", length, fill_char)

    def zfill(self, length: Any) -> E:
        """Pad with zeros, which come after a sign."""
        return self._text(r"regexp_replace({0}, '^[-+]?', '\0' || repeat('0', {1} - length({0})))", length)

    def slice(self, offset: Any, length: Any = None) -> E:
        """A negative `offset` counts from the end."""
        return self._text(REST, offset) if length is None else self._text(SLICE, offset, length)

    def head(self, n: Any) -> E:
        """The first `n` characters; if negative, all but the last `-n`."""
        return self._text("left({0}, {1})", n)

    def tail(self, n: Any) -> E:
        return self._text("right({0}, {1})", n)

    def split(self, by: Any, *, literal: bool = True) -> E:
        return self._expr._sql(f"{'string_split' if literal else 'string_split_regex'}({{0}}, {{1}})", by)

    def join(self, delimiter: str = "") -> E:
        """An aggregate: the values that are not NULL, as one string."""
        return self._expr._aggregate(
            aggregates.call,
            delimiter,
            function="string_agg",
            template="coalesce({}, '')",
            type=VARCHAR,
            in_order=True,
        )

    def json_path_match(self, json_path: Any) -> E:
        return self._text("json_extract_string({0}, {1})", json_path)

    def to_integer(self, *, strict: bool = True) -> E:
        return self._expr._cast(int, strict=strict)

    def strptime(self, dtype: Any, format: str | None = None, *, strict: bool = True) -> E:
        """Parse by a format of DuckDB's `strptime`, or as ISO 8601. If not `strict`, what fails is NULL."""
        name = types.type_name(dtype).upper().strip('"')
        if not name.startswith(("DATE", "TIME", "INTERVAL")) or name.endswith("]"):
            raise QueryError(f"strptime makes dates and times, not {dtype!r}")
        parsed = self._expr if format is None else self._parsed(format, strict)
        return parsed._cast(dtype, strict=strict)

    def to_date(self, format: str | None = None, *, strict: bool = True) -> E:
        return self.strptime("DATE", format, strict=strict)

    def to_time(self, format: str | None = None, *, strict: bool = True) -> E:
        return self.strptime("TIME", format, strict=strict)

    def to_datetime(self, format: str | None = None, *, strict: bool = True) -> E:
        """With a time zone if the format has one."""
        return self.strptime("TIMESTAMP", strict=strict) if format is None else self._parsed(format, strict)

    def _parsed(self, format: str, strict: bool) -> E:
        return self._expr._sql(f"{'' if strict else 'try_'}strptime({{0}}, {{1}})", time_format(format))


def time_format(format: str) -> str:
    """With the shorthands of C and Polars, which DuckDB lacks, spelled out."""
    spelled = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%:z": "%z", "%.f": ".%f"}
    spelled |= {"%.3f": ".%g", "%3f": "%g", "%.6f": ".%f", "%6f": "%f", "%.9f": ".%n", "%9f": "%n"}
    return re.sub(r"%(?:\.?\d?f|:z|.)", lambda match: spelled.get(match[0], match[0]), format)
