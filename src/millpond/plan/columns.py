"""What is known or guessed about the values of a column or an expression, and how many rows a condition keeps."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import replace

from millpond.datatype import BOOLEAN, UNKNOWN, DataType
from millpond.plan.expressions import Expression, conjuncts
from millpond.records import dataclass

#: DuckDB's handle for a string or list; a string of up to 12 bytes lies inside it.
HANDLE = 16
#: DuckDB works on this many rows at a time.
VECTOR_ROWS = 2048
UNKNOWN_LENGTH = 24
UNKNOWN_ELEMENTS = 8

_WIDTHS = {
    **dict.fromkeys(("BOOLEAN", "TINYINT", "UTINYINT", "ENUM"), 1),
    **dict.fromkeys(("SMALLINT", "USMALLINT"), 2),
    **dict.fromkeys(("INTEGER", "UINTEGER", "FLOAT", "DATE"), 4),
    **dict.fromkeys(("BIGINT", "UBIGINT", "DOUBLE", "TIME", "TIME_NS", "TIME WITH TIME ZONE", "TIMETZ"), 8),
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "UUID", "INTERVAL"), 16),
}
_INTEGER_BITS = {"TINYINT": 7, "SMALLINT": 15, "INTEGER": 31, "BIGINT": 63}
_COMPARISONS = {"<", "<=", ">", ">=", "=", "!=", "IS NOT DISTINCT FROM", "IS DISTINCT FROM"}
_MATCHES = {"~~", "~~*", "prefix", "suffix", "contains", "regexp_matches", "regexp_full_match"}
_TESTS = _COMPARISONS | _MATCHES | {"and", "or", "not", "in", "not in", "between", "is null", "is not null"}
_NUMBERS = {"len", "length", "strlen", "hash", "list_sum", "list_position", "array_length", "instr", "strpos"}
_JOINS_ARGS = {"||", "concat", "concat_ws", "list_value", "struct_pack", "row", "list_concat"}
_DAYS = {"year": 365, "quarter": 91, "month": 30, "week": 7, "day": 1, "hour": 1 / 24}
_PERIODS = {"year": 50, "quarter": 4, "month": 12, "day": 31, "hour": 24, "dayofweek": 7, "week": 53}


@dataclass(frozen=True)
class Column:
    #: Bytes of one value in DuckDB's memory.
    width: float = 8
    #: How many different values it draws from. Filters leave this alone, which carries their effect through joins.
    distinct: float = math.inf
    type: DataType = UNKNOWN
    low: float | None = None
    high: float | None = None
    #: The length of a list.
    elements: float = 1
    #: The rows of the table it came from: a bound on the combinations of several such columns.
    table_rows: float = math.inf
    #: Equal for the columns of one scan, and for what is computed from them alone.
    origin: str | None = None

    @property
    def magnitude(self) -> float:
        return math.inf if self.low is None or self.high is None else max(-self.low, self.high)


def fixed_width(data_type: DataType) -> int | None:
    if data_type.kind == "DECIMAL":
        return 4 if data_type.precision <= 9 else 8 if data_type.precision <= 18 else 16
    return 8 if data_type.is_timestamp else _WIDTHS.get(data_type.kind)


def smaller_type(data_type: DataType, magnitude: float) -> DataType | None:
    """The smallest type with room for numbers of this size, if it is smaller."""
    options: dict[DataType, float] = {}
    if data_type.kind == "DECIMAL" and (scale := data_type.scale) <= 9:
        options = {DataType.decimal(digits, scale): 0.99 * 10 ** (digits - scale) for digits in (9, 18)}
    elif data_type.is_integer:
        options = {DataType(kind): 0.99 * 2**bits for kind, bits in _INTEGER_BITS.items()}
    best = next((option for option, room in options.items() if magnitude < room), data_type)
    return best if (fixed_width(best) or 0) < (fixed_width(data_type) or 0) else None


def text_width(length: float) -> float:
    return HANDLE + (length if length > 12 else 0)


def of_type(data_type: DataType) -> Column:
    """A column of which only the type is known."""
    if data_type.is_list:
        return Column(HANDLE + UNKNOWN_ELEMENTS * HANDLE, type=data_type, elements=UNKNOWN_ELEMENTS)
    distinct = 3 if data_type == BOOLEAN else math.inf
    return Column(fixed_width(data_type) or text_width(UNKNOWN_LENGTH), distinct, data_type)


def as_number(text: str | None) -> float | None:
    """A number, or a date or time in days."""
    try:
        return float(text or "") if math.isfinite(float(text or "")) else None
    except ValueError:
        try:
            moment = datetime.datetime.fromisoformat(text or "")
        except ValueError:
            return None
        return moment.toordinal() + (moment.hour * 3600 + moment.minute * 60 + moment.second) / 86_400


def describe(expr: Expression, columns: Mapping[str, Column]) -> Column:
    if expr.name:
        return columns.get(expr.name, Column())
    if expr.op == "constant":
        number = as_number(expr.detail)
        return Column(text_width(len(expr.detail)) if number is None else 8, 1, low=number, high=number)
    args = [describe(arg, columns) for arg in expr.args]
    if expr.op == "cast":
        target = DataType.parse(expr.detail)
        width = fixed_width(target) or (args[0].width if args[0].width >= HANDLE else HANDLE + 4)
        return replace(args[0], width=width, type=target)
    if expr.op in _TESTS:
        return Column(1, 3, BOOLEAN)
    distinct = math.inf if expr.is_volatile else math.prod(arg.distinct for arg in args)
    width, elements = max((arg.width for arg in args), default=8), max((arg.elements for arg in args), default=1)
    second = args[1].high if len(args) > 1 else None
    match expr.op:
        case "%" | "mod" if second:
            return Column(8, min(distinct, abs(second)), low=0, high=abs(second))
        case "+" if second is not None and args[0].high is not None:
            return Column(width, distinct, high=args[0].high + second)
        case "//" if second:
            distinct /= abs(second)
        case "repeat" if second:
            width = text_width(second * max(len(expr.args[0].constant or ""), args[0].width - HANDLE, 1))
        case "lpad" | "rpad" | "left" | "right" if second:
            width = text_width(abs(second))
        case "md5" | "sha1" | "sha256":
            width = text_width(64 if expr.op == "sha256" else 36)
        case "range" | "generate_series":
            elements = max((abs(arg.high) for arg in args[:2] if arg.high is not None), default=UNKNOWN_ELEMENTS)
            width = HANDLE + 8 * elements
        case "string_split" | "str_split" | "regexp_split_to_array" | "string_split_regex" | "regexp_extract_all":
            elements = max(2, (args[0].width - HANDLE) / 6)
            width += HANDLE * elements
        case "list_extract" | "array_extract" if elements > 1:
            width, elements = max(8, (width - HANDLE) / elements), 1
        case "create_sort_key":
            length = sum(arg.width + 1 for arg in args if arg.distinct != 1)
            width = 8 if length <= 8 else text_width(length)
        case name if name in _JOINS_ARGS:
            width = sum(arg.width for arg in args)
            elements = len(args) if name == "list_value" else elements
        case name if name in _NUMBERS:
            width, elements = 8, 1
        case "date_trunc" | "datetrunc" if days := _DAYS.get(expr.args[0].constant or ""):
            width, value = 8, args[1]
            if value.low is not None and value.high is not None:
                distinct = min(distinct, (value.high - value.low) / days + 1)
        case name if name in _PERIODS:
            distinct = min(distinct, _PERIODS[name])
    table_rows = max((arg.table_rows for arg in args if arg.distinct > 1), default=math.inf)
    origins = {arg.origin for arg in args if arg.distinct > 1}
    origin = origins.pop() if len(origins) == 1 and not expr.is_volatile else None
    return Column(width, max(1, distinct), elements=elements, table_rows=table_rows, origin=origin)


def working_width(expr: Expression, columns: Mapping[str, Column]) -> float:
    """The bytes that evaluating it takes for one row, intermediate values included."""
    if not expr.args or expr.constant is not None:
        return 0
    return describe(expr, columns).width + sum(working_width(arg, columns) for arg in expr.args)


def selectivity(condition: Expression, columns: Mapping[str, Column]) -> float:
    """The share of rows that pass. Bounds on one column narrow it in turn, so that they make a range."""
    narrowed, share = dict(columns), 1.0
    for term in conjuncts(condition):
        share *= _term_selectivity(term, narrowed)
    return min(1.0, share)


def _term_selectivity(term: Expression, columns: dict[str, Column]) -> float:
    match term.op, term.args:
        case "or", args:
            return min(1.0, sum(selectivity(arg, columns) for arg in args))
        case "not", (arg,):
            return max(0.1, 1 - selectivity(arg, columns))
        case (("=" | "IS NOT DISTINCT FROM"), (left, right)) if left.columns and right.columns:
            return 0.1  # two values of one row are seldom independent
        case (("=" | "IS NOT DISTINCT FROM" | "in"), (_, *options)):
            distinct = max(describe(arg, columns).distinct for arg in term.args)
            return min(1.0, len(options) / (10 if math.isinf(distinct) else max(1, distinct)))
        case "between", (value, low, high):
            return _bound(value, ">=", low, columns) * _bound(value, "<=", high, columns)
        case (("<" | "<=" | ">" | ">="), (value, limit)):
            return _bound(value, term.op, limit, columns)
        case (("is not null" | "!=" | "not in" | "IS DISTINCT FROM" | "!~~"), _):
            return 1.0
    return 0.2 if term.op in _MATCHES else 0.5


def _bound(value: Expression, comparison: str, limit: Expression, columns: dict[str, Column]) -> float:
    while value.op == "cast":
        value = value.args[0]
    known, at = describe(value, columns), as_number(limit.constant)
    if not value.name or at is None or known.low is None or known.high is None or known.high <= known.low:
        return 0.5
    at = min(max(at, known.low), known.high)
    low, high = (known.low, at) if comparison.startswith("<") else (at, known.high)
    columns[value.name] = replace(known, low=low, high=high)
    return max((high - low) / (known.high - known.low), 1 / min(known.distinct, 1000))
