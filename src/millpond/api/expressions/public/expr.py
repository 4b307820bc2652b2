"""`Expr`: each method checks its arguments and builds a node. One whose SQL fits a template needs nothing else."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

from millpond.api.absences import shown_as
from millpond.api.arguments import values
from millpond.api.arguments.checks import chosen, whole_number
from millpond.api.expressions import tree
from millpond.api.expressions.kinds import DOUBLE, UBIGINT
from millpond.api.expressions.operations import aggregates, operators, scalars, selectors, windows
from millpond.api.expressions.public.nested import ListMethods, NameMethods, StructMethods
from millpond.api.expressions.public.operands import ExprBuilder, Flags, expressions, operand, ordering
from millpond.api.expressions.public.strings import StringMethods
from millpond.api.expressions.public.times import TimeMethods
from millpond.datatype import BIGINT, BOOLEAN
from millpond.errors import QueryError

_UNSET: Any = object()
_PICKS = {"nearest": "round", "lower": "floor", "higher": "ceil", "midpoint": None, "linear": None}


@shown_as("Expr")
class Expr(ExprBuilder):
    """Made by `col`, `lit`, `when`, `fn`, `frame.name` and `frame["name"]`, and by operators and methods on those."""

    # Makes a NumPy scalar on the left hand the operator over.
    __array_ufunc__ = None

    def compute(self) -> Any:
        """Run it on the frame that its columns came from.

        An aggregate gives a Python value. Anything else gives its column as a `pyarrow.ChunkedArray`.
        """
        if len(self._frames) != 1:
            raise QueryError(
                "compute needs an expression made from the columns of one frame, such as df.v.sum(); "
                + ("compute each frame's part alone" if self._frames else "give this one to a frame's select")
            )
        return self._frames[0]._compute(self._node)

    def alias(self, name: str) -> Self:
        return self._of(tree.named(self._node, name))

    def exclude(self, *columns: Any) -> Self:
        """Of an expression that stands for several columns, all but these."""
        return self._select(selectors.excluding, *expressions(columns))

    def pipe(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    def __repr__(self) -> str:
        return "<millpond.Expr>"

    # Operators

    def _reflected(self, function: Callable[..., Any], other: Any, **options: Any) -> Self:
        return self._of(tree.ScalarCall.of(function, operand(other), self._node, **options))

    def __add__(self, other: Any) -> Self:
        return self._call(operators.add, other)

    def __radd__(self, other: Any) -> Self:
        return self._reflected(operators.add, other)

    def __sub__(self, other: Any) -> Self:
        return self._call(operators.subtract, other)

    def __rsub__(self, other: Any) -> Self:
        return self._reflected(operators.subtract, other)

    def __mul__(self, other: Any) -> Self:
        return self._call(operators.multiply, other)

    def __rmul__(self, other: Any) -> Self:
        return self._reflected(operators.multiply, other)

    def __truediv__(self, other: Any) -> Self:
        return self._call(operators.divide, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._reflected(operators.divide, other)

    def __floordiv__(self, other: Any) -> Self:
        return self._call(operators.floor_divide, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._reflected(operators.floor_divide, other)

    def __mod__(self, other: Any) -> Self:
        return self._call(operators.modulo, other)

    def __rmod__(self, other: Any) -> Self:
        return self._reflected(operators.modulo, other)

    def __pow__(self, other: Any) -> Self:
        return self._call(operators.power, other)

    def __rpow__(self, other: Any) -> Self:
        return self._reflected(operators.power, other)

    def __and__(self, other: Any) -> Self:
        return self._call(operators.logic, other, word="AND")

    def __rand__(self, other: Any) -> Self:
        return self._reflected(operators.logic, other, word="AND")

    def __or__(self, other: Any) -> Self:
        return self._call(operators.logic, other, word="OR")

    def __ror__(self, other: Any) -> Self:
        return self._reflected(operators.logic, other, word="OR")

    def __xor__(self, other: Any) -> Self:
        return self._call(operators.logic, other, word="XOR")

    def __rxor__(self, other: Any) -> Self:
        return self._reflected(operators.logic, other, word="XOR")

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return self._call(operators.compare, other, sign="=")

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return self._call(operators.compare, other, sign="<>")

    def __lt__(self, other: Any) -> Self:
        return self._call(operators.compare, other, sign="<")

    def __le__(self, other: Any) -> Self:
        return self._call(operators.compare, other, sign="<=")

    def __gt__(self, other: Any) -> Self:
        return self._call(operators.compare, other, sign=">")

    def __ge__(self, other: Any) -> Self:
        return self._call(operators.compare, other, sign=">=")

    def __invert__(self) -> Self:
        return self._call(operators.invert)

    def __neg__(self) -> Self:
        return self._sql("(- {0})")

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self._sql("abs({0})")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression is neither true nor false: write &, | and ~ for and, or and not, with brackets around "
            "each comparison, and is_in or is_between for `in` and `a < x < b`"
        )

    # One row's values

    def cast(self, dtype: Any, *, strict: bool = True) -> Self:
        """To a DuckDB type name, or a Python, pyarrow, Polars or NumPy type. If not `strict`, what fails is NULL.

        A number loses its fraction on the way to an integer, as in Python.
        """
        return self._cast(dtype, strict=strict)

    def is_null(self) -> Self:
        return self._test("({0} IS NULL)")

    def is_not_null(self) -> Self:
        return self._test("({0} IS NOT NULL)")

    def is_nan(self) -> Self:
        return self._test("isnan({0})")

    def is_not_nan(self) -> Self:
        return ~self.is_nan()

    def is_finite(self) -> Self:
        return self._test("isfinite({0})")

    def is_infinite(self) -> Self:
        return self._test("isinf({0})")

    def not_(self) -> Self:
        return ~self

    def eq_missing(self, other: Any) -> Self:
        """As `==`, with NULL equal to NULL and unequal to all else."""
        return self._test("({0} IS NOT DISTINCT FROM {1})", other)

    def ne_missing(self, other: Any) -> Self:
        return self._test("({0} IS DISTINCT FROM {1})", other)

    def is_between(self, lower_bound: Any, upper_bound: Any, closed: str = "both") -> Self:
        """`closed` names the bounds that are included: both, left, right or none."""
        low, high = chosen("closed", closed, {"both": (1, 1), "left": (1, 0), "right": (0, 1), "none": (0, 0)})
        same = self._call(scalars.once)
        above: Self = same >= lower_bound if low else same > lower_bound
        below: Self = same <= upper_bound if high else same < upper_bound
        return above & below

    def is_in(self, other: Any, *, nulls_equal: bool = False) -> Self:
        """Whether it is among some values, or in the list that an expression gives."""
        if isinstance(other, ExprBuilder):
            found = self._test("list_contains({1}, {0})", other)
            has_null: Any = other._sql("(len({0}) > list_aggr({0}, 'count'))")
        else:
            given = values.members(other)
            kept = [item for item in given if isinstance(item, ExprBuilder) or values.plain(item) is not None]
            found, has_null = self._call(scalars.is_in, *kept), len(kept) < len(given)
        return found._test("(CASE WHEN {1} IS NULL THEN {2} ELSE {0} END)", self, has_null) if nulls_equal else found

    def fill_null(self, value: Any = None, strategy: str | None = None, limit: int | None = None) -> Self:
        """With a value, or by a strategy: forward, backward, min, max, mean, zero or one."""
        if (value is None) == (strategy is None):
            raise QueryError("fill_null needs either a value or a strategy")
        if strategy in ("forward", "backward"):
            return self.forward_fill(limit) if strategy == "forward" else self.backward_fill(limit)
        if strategy is not None:
            fills = {"min": self.min(), "max": self.max(), "mean": self.mean(), "zero": 0, "one": 1}
            value = chosen("strategy", strategy, {"forward": None, "backward": None, **fills})
        return self._sql("coalesce({0}, {1})", value)

    def fill_nan(self, value: Any) -> Self:
        return self._sql("(CASE WHEN isnan({0}) THEN {1} ELSE {0} END)", value)

    def replace(self, old: Any, new: Any = _UNSET) -> Self:
        """Replace some values, given as a dict, as two lists, or as two values. Others stay."""
        return self._replaced(old, new, self)

    def replace_strict(self, old: Any, new: Any = _UNSET, *, default: Any = _UNSET, return_dtype: Any = None) -> Self:
        """As `replace`, to values of any type. Other values become `default`, and without one fail the query."""
        failure = "(CASE WHEN {0} IS NOT NULL THEN error('replace_strict has no replacement for ' || {0}) END)"
        result = self._replaced(old, new, self._sql(failure) if default is _UNSET else default)
        return result if return_dtype is None else result.cast(return_dtype)

    def _replaced(self, old: Any, new: Any, default: Any) -> Self:
        if new is _UNSET:
            if not isinstance(old, Mapping):
                raise TypeError("give a dict, or both the old and the new values")
            return self._call(scalars.replaced, default, *old.keys(), *old.values())
        old, new = values.plain(old), values.plain(new)
        olds = old if isinstance(old, list | tuple) else [old]
        news = new if isinstance(new, list | tuple) else [new] * len(olds)
        if len(olds) != len(news):
            raise QueryError(f"there are {len(olds)} old values and {len(news)} new ones")
        return self._call(scalars.replaced, default, *olds, *news)

    def clip(self, lower_bound: Any = None, upper_bound: Any = None) -> Self:
        return self._sql(
            "(CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END)", lower_bound, upper_bound
        )

    def round(self, decimals: int = 0, mode: str = "half_to_even") -> Self:
        """`mode` is half_to_even, as in Python, or half_away_from_zero, as in SQL."""
        function = chosen("mode", mode, {"half_to_even": "round_even", "half_away_from_zero": "round"})
        return self._sql(f"{function}({{0}}, {whole_number('decimals', decimals)})")

    def floor(self) -> Self:
        return self._call(scalars.rounded, function="floor")

    def ceil(self) -> Self:
        return self._call(scalars.rounded, function="ceil")

    def abs(self) -> Self:
        return self.__abs__()

    def sign(self) -> Self:
        return self._sql("sign({0})")

    def pow(self, exponent: Any) -> Self:
        return self.__pow__(exponent)

    def sqrt(self) -> Self:
        return self._sql("sqrt({0})", type=DOUBLE)

    def exp(self) -> Self:
        return self._sql("exp({0})", type=DOUBLE)

    def log(self, base: Any = None) -> Self:
        """The natural logarithm, unless a base is given."""
        return self._sql("ln({0})", type=DOUBLE) if base is None else self._sql("(ln({0}) / ln({1}))", base)

    def log10(self) -> Self:
        return self._sql("log10({0})", type=DOUBLE)

    def sin(self) -> Self:
        return self._sql("sin({0})", type=DOUBLE)

    def cos(self) -> Self:
        return self._sql("cos({0})", type=DOUBLE)

    def tan(self) -> Self:
        return self._sql("tan({0})", type=DOUBLE)

    def hash(self) -> Self:
        """DuckDB's hash, which may change with its version."""
        return self._sql("hash({0})", type=UBIGINT)

    # Aggregates

    def sum(self) -> Self:
        """0 if there are no values. A sum of integers is a BIGINT; cast to HUGEINT first if it may be larger."""
        return self._aggregate(aggregates.total)

    def product(self) -> Self:
        """A DOUBLE; 1 if there are no values."""
        return self._aggregate(aggregates.call, function="product", template="coalesce({}, 1)", type=DOUBLE)

    def mean(self) -> Self:
        return self._aggregate(aggregates.statistic, function="avg")

    def median(self) -> Self:
        return self._aggregate(aggregates.statistic, function="median")

    def min(self) -> Self:
        return self._aggregate(aggregates.call, function="min")

    def max(self) -> Self:
        """NaN only if there is no other value."""
        return self._aggregate(aggregates.greatest)

    def std(self, ddof: int = 1) -> Self:
        function = chosen("ddof", ddof, {0: "stddev_pop", 1: "stddev_samp"})
        return self._aggregate(aggregates.statistic, function=function)

    def var(self, ddof: int = 1) -> Self:
        function = chosen("ddof", ddof, {0: "var_pop", 1: "var_samp"})
        return self._aggregate(aggregates.statistic, function=function)

    def quantile(self, quantile: float, interpolation: str = "nearest") -> Self:
        """Exact. `interpolation` is nearest, lower, higher, midpoint or linear, which alone needs no sort."""
        pick, share = chosen("interpolation", interpolation, _PICKS), float(quantile)
        if not 0 <= quantile <= 1:
            raise QueryError(f"a quantile is between 0 and 1, not {quantile}")
        if interpolation == "linear":
            return self._aggregate(aggregates.statistic, function="quantile_cont", constants=(repr(share),))
        return self._aggregate(aggregates.ranked_quantile, share=share, pick=pick)

    def count(self) -> Self:
        """How many values are not NULL."""
        return self._aggregate(aggregates.call, function="count", type=BIGINT)

    def len(self) -> Self:
        """How many values there are, NULL or not."""
        return self._aggregate(aggregates.length)

    def null_count(self) -> Self:
        return self.is_null().sum()

    def n_unique(self) -> Self:
        """NULL counts as one value."""
        return self._aggregate(aggregates.n_unique)

    def approx_n_unique(self) -> Self:
        return self._aggregate(aggregates.call, function="approx_count_distinct", type=BIGINT)

    def any(self) -> Self:
        return self._aggregate(aggregates.call, function="bool_or", template="coalesce({}, false)", type=BOOLEAN)

    def all(self) -> Self:
        return self._aggregate(aggregates.call, function="bool_and", template="coalesce({}, true)", type=BOOLEAN)

    def first(self, *, ignore_nulls: bool = False) -> Self:
        """In the frame's order, or that of a `sort_by` before it."""
        return self._aggregate(aggregates.at_end, end="first", ignore_nulls=ignore_nulls)

    def last(self, *, ignore_nulls: bool = False) -> Self:
        return self._aggregate(aggregates.at_end, end="last", ignore_nulls=ignore_nulls)

    def min_by(self, by: Any) -> Self:
        """The value in the row where `by` is least."""
        return self._by("arg_min_null", by)

    def max_by(self, by: Any) -> Self:
        return self._by("arg_max_null", by)

    def _by(self, function: str, by: Any) -> Self:
        return self._of(tree.AggregateCall.of(aggregates.call, self._node, *expressions([by]), function=function), by)

    def implode(self) -> Self:
        """All values as one list. In `agg`, an expression with no aggregate means this."""
        return self._aggregate(aggregates.implode)

    # The rows that an aggregate sees

    def filter(self, *predicates: Any) -> Self:
        """For the aggregate that follows: only the values in rows that pass."""
        return self._of(tree.ScalarCall.of(aggregates.rows_where, self._node, *expressions(predicates)), *predicates)

    def drop_nulls(self) -> Self:
        return self._call(aggregates.rows_not_null)

    def head(self, n: int = 10) -> Self:
        """For the aggregate that follows, or the list of a group: the first `n` values."""
        return self._call(aggregates.rows_at_end, most=whole_number("n", n, 0), frame=windows.SO_FAR)

    def tail(self, n: int = 10) -> Self:
        return self._call(aggregates.rows_at_end, most=whole_number("n", n, 0), frame=windows.FROM_HERE)

    def unique(self) -> Self:
        """For the aggregate that follows: each value once. A list of them is sorted."""
        return self._call(aggregates.rows_distinct)

    def sort(self, *, descending: bool = False, nulls_last: bool = False) -> Self:
        return self._call(aggregates.rows_sorted, descending=descending, nulls_last=nulls_last)

    def sort_by(self, by: Any, *more_by: Any, descending: Flags = False, nulls_last: Flags = False) -> Self:
        """For the aggregate that follows: the values in this order."""
        keys = ordering([by, *more_by], descending, nulls_last)
        return self._of(tree.ScalarCall.of(aggregates.rows_sorted_by, self._node, keys), by, *more_by)

    # Windows

    def over(
        self,
        partition_by: Any = None,
        *more: Any,
        order_by: Any = None,
        descending: Flags = False,
        nulls_last: Flags = False,
    ) -> Self:
        """Compute it within each group of rows, and set the result beside each of them."""
        keys = [] if partition_by is None else [partition_by, *more]
        inputs = [self._node, tree.PartitionBy(inputs=tuple(expressions(keys)))]
        inputs += [] if order_by is None else [ordering([order_by], descending, nulls_last)]
        return self._of(tree.Over(inputs=tuple(inputs)), keys, order_by)

    def shift(self, n: int = 1, *, fill_value: Any = None) -> Self:
        """The value `n` rows earlier; later if `n` is negative."""
        rows = whole_number("n", n)
        shifted = self._window(windows.shifted, rows=rows)
        if fill_value is None:
            return shifted
        # The default of `lag` would be cast to the column's type, and takes no aggregate.
        exists = self._window(windows.has_shifted_row, rows=rows)
        return shifted._sql("(CASE WHEN {1} THEN {0} ELSE {2} END)", exists, fill_value)

    def diff(self, n: int = 1) -> Self:
        return self - self.shift(n)

    def pct_change(self, n: int = 1) -> Self:
        return self.diff(n) / self.shift(n)

    def cum_sum(self, *, reverse: bool = False) -> Self:
        return self._window(windows.running, function="sum", reverse=reverse)

    def cum_prod(self, *, reverse: bool = False) -> Self:
        return self._window(windows.running, function="product", reverse=reverse)

    def cum_min(self, *, reverse: bool = False) -> Self:
        return self._window(windows.running, function="min", reverse=reverse)

    def cum_max(self, *, reverse: bool = False) -> Self:
        return self._window(windows.running, function="max", reverse=reverse)

    def cum_count(self, *, reverse: bool = False) -> Self:
        return self._window(windows.running, function="count", reverse=reverse)

    def _rolling(self, function: str, window_size: int, min_samples: int | None, center: bool) -> Self:
        size = whole_number("window_size", window_size, 1)
        least = size if min_samples is None else whole_number("min_samples", min_samples, 0)
        after = (size - 1) // 2 if center else 0
        return self._window(windows.rolling, function=function, before=size - 1 - after, after=after, least=least)

    def rolling_sum(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        """Over the last `window_size` rows. NULL where they hold fewer than `min_samples` values: by default, all."""
        return self._rolling("sum", window_size, min_samples, center)

    def rolling_mean(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        return self._rolling("avg", window_size, min_samples, center)

    def rolling_median(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        return self._rolling("median", window_size, min_samples, center)

    def rolling_min(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        return self._rolling("min", window_size, min_samples, center)

    def rolling_max(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        return self._rolling("max", window_size, min_samples, center)

    def rolling_std(self, window_size: int, *, min_samples: int | None = None, center: bool = False) -> Self:
        return self._rolling("stddev_samp", window_size, min_samples, center)

    def rank(self, method: str = "average", *, descending: bool = False) -> Self:
        """From 1; NULL for NULL. Ties get their average, min, max, dense or ordinal rank."""
        chosen("method", method, windows.RANKS)
        return self._window(windows.rank, method=method, descending=descending)

    def forward_fill(self, limit: int | None = None) -> Self:
        """Replace each NULL by the last value before it, if that is at most `limit` rows away."""
        return self._filled(limit, is_forward=True)

    def backward_fill(self, limit: int | None = None) -> Self:
        return self._filled(limit, is_forward=False)

    def _filled(self, limit: int | None, *, is_forward: bool) -> Self:
        most = None if limit is None else whole_number("limit", limit, 0)
        return self._window(windows.filled, is_forward=is_forward, limit=most)

    def is_duplicated(self) -> Self:
        return self._window(windows.among_equals, test="repeated")

    def is_unique(self) -> Self:
        return self._window(windows.among_equals, test="alone")

    def is_first_distinct(self) -> Self:
        return self._window(windows.among_equals, test="first")

    # Namespaces. They come last, since `list` and `str` hide the built-in types from the annotations after them.

    @property
    def name(self) -> NameMethods["Expr"]:
        return NameMethods(self)

    @property
    def dt(self) -> TimeMethods["Expr"]:
        return TimeMethods(self)

    @property
    def struct(self) -> StructMethods["Expr"]:
        return StructMethods(self)

    @property
    def list(self) -> ListMethods["Expr"]:
        return ListMethods(self)

    @property
    def str(self) -> StringMethods["Expr"]:
        return StringMethods(self)
