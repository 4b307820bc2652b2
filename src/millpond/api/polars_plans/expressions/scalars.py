"""Row-wise expressions as SQL. Each form here has a property test against Polars.

SQL may raise where Polars has a value, as on an overflow. The query then runs again with all of this left to Polars.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from millpond.api.polars_plans import carriers, dsl
from millpond.api.polars_plans.carriers import Dtype, sql_type
from millpond.api.polars_plans.dsl import Tree, parts
from millpond.api.polars_plans.expressions import trees
from millpond.api.polars_plans.graph import PlanColumn
from millpond.sqltext import identifier, literal

_COMPARISONS = {
    "Eq": "=",
    "NotEq": "<>",
    "Lt": "<",
    "LtEq": "<=",
    "Gt": ">",
    "GtEq": ">=",
    "EqValidity": "IS NOT DISTINCT FROM",
    "NotEqValidity": "IS DISTINCT FROM",
}
_LOGIC = {"And": "AND", "Or": "OR", "LogicalAnd": "AND", "LogicalOr": "OR", "Xor": "<>"}
_ARITHMETIC = {"Plus": "+", "Minus": "-", "Multiply": "*"}
_OF_TEXT = {"String.StartsWith": "starts_with", "String.EndsWith": "ends_with"}
_OF_DATES = {"Temporal.Year": "year", "Temporal.Month": "month", "Temporal.Day": "day"}
# Patterns that Rust's regular expressions and DuckDB's read alike.
_PLAIN_PATTERN = re.compile(r"(?:[A-Za-z0-9 #_|^$-]|\.\*?)*")
_PLAIN_FORMAT = re.compile(r"[ ./_-]*(?:%[Ymd][ ./_-]*)+")
_MOST_MEMBERS = 2000


class NoSql(Exception):
    """SQL has no form that is known to be equal."""


def need(condition: object) -> None:
    if not condition:
        raise NoSql


def is_whole(dtype: Dtype) -> bool:
    return bool(dtype.is_integer()) and carriers.is_native(dtype)


def is_float(dtype: Dtype) -> bool:
    return dtype in (pl.Float32, pl.Float64)


def is_exact(dtype: Dtype) -> bool:
    return is_whole(dtype) or dtype == pl.Decimal


def is_number(dtype: Dtype) -> bool:
    return is_exact(dtype) or is_float(dtype)


def is_plain(dtype: Dtype) -> bool:
    """Whether its carrier sorts as it does. SQL puts a NULL inside a list or a struct elsewhere."""
    return not carriers.carrier(dtype).is_nested()


def constant(tree: Tree) -> pl.Series:
    need(trees.is_constant(tree))
    try:
        return carriers.collected(pl.LazyFrame().select(dsl.expression(tree))).to_series()
    except pl.exceptions.PolarsError:
        raise NoSql from None


def _spelled(values: pl.Series) -> list[str]:
    dtype = values.dtype
    need(is_plain(dtype))
    own = carriers.collected(values.to_frame("v").lazy().select(carriers.encoded(pl.col("v"), dtype))).to_series()
    form = {"DATE": "(DATE '1970-01-01' + {})", "TIMESTAMP": "make_timestamp({}::BIGINT)"}
    form |= {
        "TIMESTAMP WITH TIME ZONE": "make_timestamptz({}::BIGINT)",
        "TIMESTAMP_NS": "make_timestamp_ns({}::BIGINT)",
    }
    kind = sql_type(dtype)

    def spelled(value: Any) -> str:
        if value is None:
            return f"CAST(NULL AS {kind})"
        if kind in form:
            return form[kind].format(f"({value})")
        if dtype == pl.Decimal:  # as narrow as it is, since one of 38 digits would make all arithmetic slow
            return f"({value:f})" if "." in f"{value:f}" else f"CAST({value:f} AS DECIMAL(38, 0))"
        return f"CAST({literal(value if isinstance(value, str | bytes) else str(value))} AS {kind})"

    return list(map(spelled, (own.to_physical() if kind in form else own).to_list()))


class ScalarSql:
    def __init__(self, scope: Mapping[str, PlanColumn], named: Callable[[str, Dtype], str]) -> None:
        """`named` gives a column of its own to SQL that is used several times."""
        self._scope, self._named = scope, named

    def dtype(self, tree: Tree) -> Dtype:
        return trees.dtype_of(tree, {name: each.dtype for name, each in self._scope.items()})

    def sql(self, tree: Tree) -> str:
        tree = trees.bare(tree)
        name, options = trees.called(tree)
        if name == "Column":
            return self._scope[options].name
        if trees.is_constant(tree):
            return _spelled(constant(tree))[0]
        given, dtype = trees.operands(tree), self.dtype(tree)
        if name == "BinaryExpr":
            return f"({self._binary(options['op'], given, dtype)})"
        if name.startswith("Boolean."):
            return f"({self._test(name.removeprefix('Boolean.'), options, given)})"
        if name.startswith("String."):
            return self._text(name, options, given)
        return self._other(name, options, given, dtype)

    def as_type(self, tree: Tree, wanted: Dtype) -> str:
        """As Polars would widen it."""
        own = self.dtype(tree)
        if own == wanted:
            return self.sql(tree)
        if own == pl.Null:
            return f"CAST(NULL AS {sql_type(wanted)})"
        need(is_number(own) and (is_float(wanted) or (is_exact(own) and is_exact(wanted))))
        need(wanted != pl.Float32 or not (own == pl.Decimal or (own == pl.Float64 and not trees.is_constant(tree))))
        scale = getattr(own, "scale", 0)
        need(is_float(wanted) or scale <= getattr(wanted, "scale", 0))
        is_alike = own == pl.Decimal and wanted == pl.Decimal and scale == wanted.scale and wanted.precision == 38
        kind = (
            f"DECIMAL(18, {wanted.scale})"
            if wanted == pl.Decimal and wanted.precision == 38 and wanted.scale < 10
            else sql_type(wanted)
        )
        return self.sql(tree) if is_alike else f"CAST({self.sql(tree)} AS {kind})"

    def _compared(self, operator: str, left: Tree, right: Tree) -> str:
        one, other = self.dtype(left), self.dtype(right)
        if is_number(one) and is_number(other) and not (is_exact(one) and is_exact(other)):
            common = self.dtype({"BinaryExpr": {"left": left, "op": "Plus", "right": right}})
            need(common == pl.Float64 or is_float(one) == is_float(other))
            return f"{self.as_type(left, common)} {operator} {self.as_type(right, common)}"
        is_text = {one.base_type(), other.base_type()} <= {pl.String, pl.Categorical} and pl.String in (one, other)
        need(is_text or (is_exact(one) and is_exact(other)) or (one == other and is_plain(one) and one != pl.Null))
        return f"{self.sql(left)} {operator} {self.sql(right)}"

    def _binary(self, operator: str, given: Sequence[Tree], dtype: Dtype) -> str:
        if operator in _COMPARISONS:
            return self._compared(_COMPARISONS[operator], *given)
        types = list(map(self.dtype, given))
        if operator in _LOGIC or dtype == pl.String:
            need(types == [dtype] * 2 and (dtype == pl.Boolean if operator in _LOGIC else operator == "Plus"))
            return f" {_LOGIC.get(operator, '||')} ".join(map(self.sql, given))
        need(is_number(dtype) and all(map(is_number, types)))
        if dtype == pl.Decimal:
            return self._of_decimals(operator, given, types, dtype)
        left, right = (self.as_type(each, dtype) for each in given)
        if operator in _ARITHMETIC:
            return f"{left} {_ARITHMETIC[operator]} {right}"
        if operator == "TrueDivide":  # Polars multiplies by the inverse of a constant
            need(dtype == pl.Float64)
            return f"{left} * (1 / {right})" if trees.is_constant(given[1]) else f"{left} / {right}"
        need(is_whole(dtype) and operator in ("Modulus", "FloorDivide"))
        left, right = self._named(left, dtype), self._named(f"nullif({right}, 0)", dtype)
        is_below = f"{left} % {right} <> 0 AND ({left} < 0) <> ({right} < 0)"
        if operator == "Modulus":
            return f"CASE WHEN {is_below} THEN {left} % {right} + {right} ELSE {left} % {right} END"
        return f"{left} // {right} - CAST({is_below} AS {sql_type(dtype)})"

    def _of_decimals(self, operator: str, given: Sequence[Tree], types: Sequence[Dtype], dtype: Dtype) -> str:
        """A product or a quotient is rounded to the larger scale, with halves to the even digit."""
        need(operator in (*_ARITHMETIC, "TrueDivide") and all(map(is_exact, types)))
        scales = [getattr(each, "scale", 0) for each in types]
        need(dtype.scale == max(scales))
        if operator == "TrueDivide":
            return self._quotient(given, scales, dtype.scale)
        exact = f" {_ARITHMETIC[operator]} ".join(map(self.sql, given))
        if operator != "Multiply" or not min(scales):
            return exact
        need(sum(scales) < 12)
        return f"round_even({exact}, {dtype.scale})"

    def _quotient(self, given: Sequence[Tree], scales: Sequence[int], scale: int) -> str:
        """SQL would divide them as floats. This is one more digit, and a last one that says if any more follow."""
        need(0 < scale < 10)
        top, bottom = (
            self._named(
                f"CAST(CAST({self.sql(each)} AS DECIMAL(38, {own})) * {10**own} AS HUGEINT) * {10**more}", pl.Int64()
            )
            for each, own, more in zip(given, scales, (scale + scales[1] - scales[0] + 1, 0), strict=True)
        )
        digits = f"{top} // {bottom} * 10 + sign({top} % {bottom}) * sign({bottom})"
        rounded = f"round_even(CAST({digits} AS DECIMAL(38, 0)) * 0.{'0' * (scale + 1)}1, {scale})"
        return f"CASE WHEN {bottom} = 0 AND {top} IS NOT NULL THEN error('division by zero') ELSE {rounded} END"

    def _test(self, name: str, options: Any, given: Sequence[Tree]) -> str:
        need(given)
        first, dtype = given[0], self.dtype(given[0])
        if name in ("IsNull", "IsNotNull"):
            return f"{self.sql(first)} IS {'NOT ' * (name == 'IsNotNull')}NULL"
        if name == "IsBetween":
            low, high = (
                ">" + "=" * (options["closed"] in ("Both", "Left")),
                "<" + "=" * (options["closed"] in ("Both", "Right")),
            )
            need(len({is_float(self.dtype(each)) for each in given[1:]}) == 1)
            return f"{self._compared(low, first, given[1])} AND {self._compared(high, first, given[2])}"
        if name == "IsIn":
            listed = constant(given[1])
            need(listed.dtype == pl.List and listed[0] is not None)
            members = listed[0]
            need(0 < len(members) <= _MOST_MEMBERS and not members.has_nulls() and not options["nulls_equal"])
            is_text = dtype == pl.Categorical and members.dtype == pl.String
            need(members.dtype == dtype or is_text or (is_whole(dtype) and is_whole(members.dtype)))
            return f"{self.sql(first)} IN ({', '.join(_spelled(members))})"
        need(
            all(self.dtype(each) == pl.Boolean for each in given) and name in ("Not", "AllHorizontal", "AnyHorizontal")
        )
        return "NOT " * (name == "Not") + (" OR " if name == "AnyHorizontal" else " AND ").join(map(self.sql, given))

    def _text(self, name: str, options: Any, given: Sequence[Tree]) -> str:
        need(self.dtype(given[0]) == pl.String)
        values, text = [constant(each)[0] for each in given[1:]], self.sql(given[0])
        if name in ("String.LenChars", "String.LenBytes"):
            return f"CAST({'length' if name == 'String.LenChars' else 'strlen'}({text}) AS UINTEGER)"
        if name == "String.Slice":
            need(all(isinstance(value, int) and 0 <= value < 1 << 30 for value in values))
            return f"substring({text}, {values[0] + 1}, {values[1]})"
        need(len(values) == 1 and isinstance(values[0], str) and values[0])
        if name == "String.Contains" and not options["literal"] and re.search(r"[^\w #]", values[0]):
            need(_PLAIN_PATTERN.fullmatch(values[0]))
            matches, words = f"regexp_matches({text}, {literal(values[0])})", values[0].split(".*")
            is_like = all(map(str.isalnum, words))  # LIKE is much quicker, but its % also passes a line break
            return (
                f"CASE WHEN NOT {text} LIKE '%{'%'.join(words)}%' THEN false ELSE {matches} END" if is_like else matches
            )
        functions = (
            _OF_TEXT | {"String.Contains": "contains"} | ({"String.Split": "string_split"} if not options else {})
        )
        need(name in functions)
        return f"{functions[name]}({text}, {literal(values[0])})"

    def _other(self, name: str, options: Any, given: Sequence[Tree], dtype: Dtype) -> str:
        widened = functools.partial(self.as_type, wanted=dtype)
        if name == "Cast":
            own = self.dtype(given[0])
            if {own.base_type(), dtype.base_type()} == {pl.String, pl.Categorical}:
                return self.sql(given[0])
            return (
                f"CAST({self.sql(given[0])} AS {sql_type(dtype)})"
                if own == pl.Boolean and is_whole(dtype)
                else widened(given[0])
            )
        if name == "Ternary":
            need(self.dtype(given[0]) == pl.Boolean and is_plain(dtype))
            return f"CASE WHEN {self.sql(given[0])} THEN {widened(given[1])} ELSE {widened(given[2])} END"
        if name in ("FillNull", "Coalesce"):
            need(is_plain(dtype))
            return f"coalesce({', '.join(map(widened, given))})"
        if name in ("Abs", "Negate"):
            need(is_number(dtype) and (name == "Abs" or not dtype.is_unsigned_integer()))
            return f"{'abs' if name == 'Abs' else '-'}({self.sql(given[0])})"
        if name in _OF_DATES:
            need(self.dtype(given[0]) in (pl.Date, pl.Datetime("us")))
            return f"CAST({_OF_DATES[name]}({self.sql(given[0])}) AS {sql_type(dtype)})"
        if name == "Temporal.ToString":
            need(self.dtype(given[0]) in (pl.Date, pl.Datetime("us")) and _PLAIN_FORMAT.fullmatch(options))
            time = self.sql(given[0])
            is_odd = f"{time} < DATE '0001-01-01' OR {time} >= DATE '10000-01-01'"
            return f"CASE WHEN {is_odd} THEN error('no year of four digits') ELSE strftime({time}, '{options}') END"
        if name == "AsStruct":
            fields = zip(carriers.carrier(dtype).fields, given, strict=True) if given else ()
            need(given and parts(given[0])[0] != "Selector")
            return (
                f"struct_pack({', '.join(f'{identifier(field.name)} := {self.sql(each)}' for field, each in fields)})"
            )
        need(name == "Struct.FieldByName")
        place = list(self.dtype(given[0]).to_schema()).index(options)
        return f"struct_extract_at({self.sql(given[0])}, {place + 1})"
