"""A frame's verbs in Polars' style. Each checks its arguments at once, and returns a new lazy frame."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, overload

from millpond.api.expr import functions, names, types, values
from millpond.api.expr.core import Flags, arguments, flattened, resolved, whole_number
from millpond.api.expr.expression import Expr
from millpond.api.expr.step import Step
from millpond.api.grouping import GroupBy
from millpond.api.joining import Joining
from millpond.api.reshaping import Reshaping
from millpond.api.steps import rows
from millpond.errors import QueryError


class Verbs(Joining, Reshaping):
    """Where an expression is expected, a string is the column of exactly that name, or else SQL."""

    def __getattr__(self, name: str) -> Expr:
        # Pickle and notebooks probe for private names, and a property that failed arrives here too.
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # type: ignore[no-any-return]
        if name not in self.schema:
            verb = names.nearest(name, (known for known in dir(type(self)) if not known.startswith("_")), 0.8)
            also = f". Or did you mean the method {verb}?" if verb else ""
            raise names.ColumnAttributeError(names.missing(name, self.schema) + also)
        return self[name]

    @overload
    def __getitem__(self, key: str) -> Expr: ...
    @overload
    def __getitem__(self, key: Expr | list[Any] | tuple[Any, ...] | builtins.slice) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        """A column for a name, a frame of columns for a list, and of rows for a condition or a slice."""
        if isinstance(key, Expr):
            return self.filter(key)
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop = key.start or 0, key.stop
            if stop is None or (start < 0) == (stop < 0):
                return self.slice(start, None if stop is None else max(0, stop - start))
            if stop < 0:
                return self.slice(start, stop)
        listed = key if isinstance(key, list | tuple) else [key]
        if not all(isinstance(item, str | Expr) for item in listed):
            self._no_index(key)
        for name in listed:
            if isinstance(name, str) and name not in self.schema:
                raise names.ColumnKeyError(names.missing(name, self.schema))
        return self.select(listed) if listed is key else Expr(functions.col(key)._node, [self])

    def _no_index(self, key: object) -> NoReturn:
        raise TypeError(f"a frame takes a name, a list of names, a condition or a plain slice, not {key!r}")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError("a frame never changes; write df = df.with_columns(name=...)")

    def __iter__(self) -> NoReturn:
        raise TypeError("a frame is not iterable; use its columns, take_all() or iter_batches()")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.schema

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.schema)

    def pipe(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    def select(self, /, *exprs: Any, **named_exprs: Any) -> Self:
        """These columns alone. If all are aggregates there is one row; else an aggregate is set beside each row."""
        given = arguments(exprs, named_exprs)
        return self._row_wise(lambda step: rows.select(step, resolved(step, given)))

    def with_columns(self, /, *exprs: Any, **named_exprs: Any) -> Self:
        """Add columns, or replace them in their place. Each expression sees the columns as they were."""
        given = arguments(exprs, named_exprs)
        return self._row_wise(lambda step: rows.with_columns(step, resolved(step, given)))

    def filter(self, /, *predicates: Any, **constraints: Any) -> Self:
        """The rows for which all hold: expressions, SQL, `column=value`, or a function of a row as a dict."""
        given, result = list(flattened(predicates)), self
        tests, others = list(filter(callable, given)), tuple(item for item in given if not callable(item))
        if others or constraints or not tests:
            condition = functions.condition(others, constraints)
            result = self._row_wise(lambda step: rows.filtered(step, condition))
        for test in tests:
            result = result._order_kept(result._filter_rows(test))
        return result

    def drop(self, *columns: Any, strict: bool = True) -> Self:
        """Unless `strict`, a name that is no column is ignored."""
        given = (item for item in flattened(columns) if strict or not isinstance(item, str) or item in self)
        dropped = set(self._columns(given))
        return self.select(name for name in self.schema if name not in dropped)

    def rename(self, mapping: Mapping[str, str] | Callable[[str], str], *, strict: bool = True) -> Self:
        """By a dict from old names to new, or by a function of the name."""
        listed = {name: mapping(name) for name in self.schema} if callable(mapping) else dict(mapping)
        return self._row_wise(lambda step: rows.renamed(step, listed, strict))

    def cast(self, dtypes: Any, *, strict: bool = True) -> Self:
        """By a dict from columns to types, or all columns to one type."""
        pairs = dtypes.items() if isinstance(dtypes, Mapping) else ((name, dtypes) for name in self.schema)
        return self.with_columns(functions.col(name).cast(dtype, strict=strict) for name, dtype in pairs)

    def fill_null(self, value: Any = None, strategy: str | None = None, limit: int | None = None) -> Self:
        """As `Expr.fill_null`, in every column whose type suits the value or strategy."""
        kind = "DOUBLE" if strategy in ("mean", "zero", "one") else None
        if isinstance(value, Expr) or value is None:
            suited = [name for name, found in self.schema.items() if kind is None or types.is_number(found)]
        else:
            kind = Step(self).columns_of(values.constant(value))[0][1]
            family = next((test for test in (types.is_number, types.is_text) if test(kind)), None)
            suited = [name for name, found in self.schema.items() if (family(found) if family else found == kind)]
        return self.with_columns(functions.col(suited).fill_null(value, strategy, limit))

    def drop_nulls(self, subset: Any = None) -> Self:
        """The rows with no NULL in these columns; by default, in any."""
        return self.filter(True, functions.col(self._columns(subset)).is_not_null())

    def with_row_index(self, name: str = "index", offset: int = 0) -> Self:
        """With a first column that numbers the rows."""
        return self.select((functions.row_index() + whole_number("offset", offset)).alias(name), functions.all())

    def group_by(self, /, *by: Any, maintain_order: bool = False, **named_by: Any) -> GroupBy[Self]:
        """For `agg`. Groups come in no order; with `maintain_order`, in that of their first rows."""
        return GroupBy(self, resolved(Step(self), by, named_by), maintain_order)

    def sort(
        self,
        by: Any,
        *more_by: Any,
        descending: Flags = False,
        nulls_last: Flags = False,
        maintain_order: bool = False,
    ) -> Self:
        """NULLs are first, unless `nulls_last`. Rows that tie are in no order, unless `maintain_order`.

        A key in SQL with a direction, such as "a DESC", means what it does in SQL, where NULLs are last.
        """
        keys = list(flattened([by, *more_by]))
        return self._anew(lambda step: rows.sort(step, keys, descending, nulls_last, maintain_order))

    def top_k(self, k: int, *, by: Any, reverse: Flags = False) -> Self:
        """The `k` rows with the largest keys, in order. NULLs come last."""
        descending = [not flag for flag in reverse] if isinstance(reverse, Iterable) else not reverse
        return self.sort(by, descending=descending, nulls_last=True).head(whole_number("k", k, 0))

    def bottom_k(self, k: int, *, by: Any, reverse: Flags = False) -> Self:
        return self.sort(by, descending=reverse, nulls_last=True).head(whole_number("k", k, 0))

    def unique(self, subset: Any = None, *, keep: str = "any", maintain_order: bool = False) -> Self:
        """One row for each value of these columns; by default, of all.

        `keep` is any, first or last in the frame's order, or none, which drops every row that has a duplicate.
        """
        keys = None if subset is None else list(flattened([subset]))
        return self._anew(lambda step: rows.unique(step, keys, keep, maintain_order))

    def head(self, n: int = 5) -> Self:
        """The first `n` rows; if negative, all but the last `-n`."""
        return self.slice(0, n)

    def limit(self, n: int = 5) -> Self:
        """The same as `head`."""
        return self.head(n)

    def tail(self, n: int = 5) -> Self:
        """The last `n` rows; if negative, all but the first `-n`."""
        return self.slice(-whole_number("n", n), None if n else 0)

    def sample(self, n: int | None = None, *, fraction: float | None = None, seed: int | None = None) -> Self:
        """Exactly `n` rows, or each row with the chance `fraction`. No row is drawn twice.

        Each run draws anew, unless there is a `seed`: then the same rows in the same order give the same sample.
        """
        if n is not None and fraction is not None:
            raise QueryError("give sample either n or fraction")
        if fraction is not None and not 0 <= fraction <= 1:
            raise QueryError(f"fraction must be between 0 and 1, not {fraction}")
        if isinstance(n, float):
            raise TypeError(f"n is a number of rows; for a share of them write fraction={n}")
        count = 1 if n is None else whole_number("n", n, 0)
        number = None if seed is None else whole_number("seed", seed)
        if fraction is None:
            return self._anew(lambda step: rows.sample_count(step, count, number))
        return self._row_wise(lambda step: rows.sample_share(step, float(fraction), number))

    def slice(self, offset: int, length: int | None = None) -> Self:
        """A negative `offset` counts from the end."""
        start, count = whole_number("offset", offset), None if length is None else whole_number("length", length)
        return self._row_wise(lambda step: rows.sliced(step, start, count))
