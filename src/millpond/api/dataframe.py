"""`DataFrame`: each method checks its arguments, and hands its `FrameValue` to a function of `frames`."""

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, overload

from millpond.api import absences
from millpond.api.arguments import names
from millpond.api.arguments.checks import chosen, whole_number
from millpond.api.connection import Connected
from millpond.api.expressions.expand import expand
from millpond.api.expressions.public import functions
from millpond.api.expressions.public.expr import Expr
from millpond.api.expressions.public.operands import Flags, expressions, flattened, operand, ordering
from millpond.api.expressions.select_builder import SelectBuilder
from millpond.api.expressions.tree import ColumnRef, ExprNode
from millpond.api.frames import applying, mapping, partitions, results
from millpond.api.frames.columns import column_names, fillable
from millpond.api.frames.mapping import BatchFormat
from millpond.api.frames.value import FrameValue, LazySchema, Verb
from millpond.api.frames.verbs import groups, joins, pivot, rows, shapes
from millpond.api.group_by import GroupBy
from millpond.api.shadowing import unless_column
from millpond.engine.frames.persisted import Persisted
from millpond.engine.frames.relations import Relation
from millpond.engine.output import writing
from millpond.errors import QueryError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


class DataFrame:
    """A lazy table. Verbs return new frames, and each method that asks for rows runs the query.

    Where an expression is expected, a string is the column of exactly that name, or else SQL. A class may stand for any
    function that makes rows: each executor makes one instance, and calls that.
    """

    def __init__(self, session: Connected, relation: Relation, schema: LazySchema = None):
        self._frame = FrameValue.of(session, relation, schema)

    @classmethod
    def _of(cls, frame: FrameValue) -> Self:
        made = cls.__new__(cls)
        made._frame = frame
        return made

    def _row_wise(self, verb: Verb) -> Self:
        return self._of(applying.row_wise(self._frame, verb))

    def _anew(self, verb: Verb, *others: FrameValue) -> Self:
        return self._of(applying.anew(self._frame, verb, *others))

    def __repr__(self) -> str:
        return results.described(self._frame)

    # Columns

    @property
    def columns(self) -> list[str]:
        return self._frame.columns

    @property
    def schema(self) -> dict[str, str]:
        """Each column's name and DuckDB type, in order."""
        return dict(self._frame.schema)

    def __getattr__(self, name: str) -> Expr:
        # Pickle and notebooks probe for private names, and a property that failed arrives here too.
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)  # type: ignore[no-any-return]
        if name not in self.schema:
            raise names.ColumnAttributeError(absences.not_in_frame(name, self.schema, absences.public(type(self))))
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
            raise TypeError(f"a frame takes a name, a list of names, a condition or a plain slice, not {key!r}")
        for name in listed:
            if isinstance(name, str) and name not in self.schema:
                raise names.ColumnKeyError(names.missing(name, self.schema))
        return self.select(listed) if listed is key else Expr(operand(functions.col(key)), [self])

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
        return self._row_wise(partial(rows.select, given=expressions(exprs, named_exprs)))

    def with_columns(self, /, *exprs: Any, **named_exprs: Any) -> Self:
        """Add columns, or replace them in their place. Each expression sees the columns as they were."""
        return self._row_wise(partial(rows.with_columns, given=expressions(exprs, named_exprs)))

    def drop(self, *columns: Any, strict: bool = True) -> Self:
        """Unless `strict`, a name that is no column is ignored."""
        given = (item for item in flattened(columns) if strict or not isinstance(item, str) or item in self)
        dropped = set(column_names(self._frame, given))
        return self.select(name for name in self.schema if name not in dropped)

    def rename(self, mapping: Mapping[str, str] | Callable[[str], str], *, strict: bool = True) -> Self:
        """By a dict from old names to new, or by a function of the name."""
        listed = {name: mapping(name) for name in self.schema} if callable(mapping) else dict(mapping)
        return self._row_wise(partial(rows.renamed, mapping=listed, strict=strict))

    def cast(self, dtypes: Any, *, strict: bool = True) -> Self:
        """By a dict from columns to types, or all columns to one type."""
        pairs = dtypes.items() if isinstance(dtypes, Mapping) else ((name, dtypes) for name in self.schema)
        return self.with_columns(functions.col(name).cast(dtype, strict=strict) for name, dtype in pairs)

    def fill_null(self, value: Any = None, strategy: str | None = None, limit: int | None = None) -> Self:
        """As `Expr.fill_null`, in every column whose type suits the value or strategy."""
        suited = fillable(self._frame, value, strategy)
        return self.with_columns(functions.col(suited).fill_null(value, strategy, limit))

    def with_row_index(self, name: str = "index", offset: int = 0) -> Self:
        """With a first column that numbers the rows."""
        return self.select((functions.row_index() + whole_number("offset", offset)).alias(name), functions.all())

    # Rows

    def filter(self, /, *predicates: Any, **constraints: Any) -> Self:
        """The rows for which all hold: expressions, SQL, `column=value`, or a function of a row as a dict."""
        given, frame = list(flattened(predicates)), self._frame
        tests, others = list(filter(callable, given)), tuple(item for item in given if not callable(item))
        if others or constraints or not tests:
            condition = operand(functions.condition(others, constraints))
            frame = applying.row_wise(frame, partial(rows.filtered, condition=condition))
        for test in tests:
            frame = mapping.filtered(frame, test)
        return self._of(frame)

    def drop_nulls(self, subset: Any = None) -> Self:
        """The rows with no NULL in these columns; by default, in any."""
        return self.filter(True, functions.col(column_names(self._frame, subset)).is_not_null())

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
        keys = ordering([by, *more_by], descending, nulls_last)
        return self._anew(partial(rows.sort, by=keys, maintain_order=maintain_order))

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
        chosen("keep", keep, dict.fromkeys(("any", "first", "last", "none")))
        keys = None if subset is None else expressions([subset])
        return self._anew(partial(rows.unique, subset=keys, keep=keep, maintain_order=maintain_order))

    def head(self, n: int = 5) -> Self:
        """The first `n` rows; if negative, all but the last `-n`."""
        return self.slice(0, n)

    def limit(self, n: int = 5) -> Self:
        """The same as `head`."""
        return self.head(n)

    def tail(self, n: int = 5) -> Self:
        """The last `n` rows; if negative, all but the first `-n`."""
        return self.slice(-whole_number("n", n), None if n else 0)

    def slice(self, offset: int, length: int | None = None) -> Self:
        """A negative `offset` counts from the end."""
        start, count = whole_number("offset", offset), None if length is None else whole_number("length", length)
        return self._row_wise(partial(rows.sliced, offset=start, length=count))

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
            return self._anew(partial(rows.sample_count, n=count, seed=number))
        return self._row_wise(partial(rows.sample_share, fraction=float(fraction), seed=number))

    # Groups, joins and shapes

    def group_by(self, /, *by: Any, maintain_order: bool = False, **named_by: Any) -> GroupBy[Self]:
        """For `agg`. Groups come in no order; with `maintain_order`, in that of their first rows."""
        return GroupBy(self, expand(expressions(by, named_by), SelectBuilder(self._frame)), maintain_order)

    def join(
        self,
        other: "DataFrame",
        on: Any = None,
        how: str = "inner",
        *,
        left_on: Any = None,
        right_on: Any = None,
        suffix: str = "_right",
        nulls_equal: bool = False,
        coalesce: bool | None = None,
    ) -> Self:
        """Join on equal keys. The rows come in no order.

        Args:
            how: inner, left, right, full, outer, semi, anti or cross.
            suffix: Added to the name of a right column that the left frame has too.
            nulls_equal: Whether NULL keys match each other.
            coalesce: Whether each pair of key columns becomes one. By default it does, except in a full join; outer is
                a full join in which it does.
        """
        keys = joins.KeyArguments(on, left_on, right_on)
        verb = partial(joins.join, how=how, keys=keys, suffix=suffix, nulls_equal=nulls_equal, coalesce=coalesce)
        return self._anew(verb, _checked(other))

    def join_asof(
        self,
        other: "DataFrame",
        *,
        on: Any = None,
        left_on: Any = None,
        right_on: Any = None,
        by: Any = None,
        by_left: Any = None,
        by_right: Any = None,
        strategy: str = "backward",
        tolerance: Any = None,
        suffix: str = "_right",
        coalesce: bool = True,
        allow_exact_matches: bool = True,
    ) -> Self:
        """Give each row the right row whose key is nearest, or NULLs. Neither frame need be sorted.

        Args:
            by: Columns that must be equal.
            strategy: backward looks at keys that are not greater, forward at those not less, and nearest at both.
            tolerance: The farthest match: a number, or for times a timedelta or text such as "1h30m".
        """
        verb = partial(
            joins.join_asof,
            keys=joins.KeyArguments(on, left_on, right_on),
            by=joins.KeyArguments(by, by_left, by_right),
            strategy=strategy,
            suffix=suffix,
            tolerance=tolerance,
            coalesce=coalesce,
            exact=bool(allow_exact_matches),
        )
        return self._anew(verb, applying.in_order(_checked(other)))

    def explode(self, columns: Any, *more_columns: Any, empty_as_null: bool = False, keep_nulls: bool = True) -> Self:
        """One row for each item of these lists, which must be equally long in each row.

        An empty list gives no row, unless `empty_as_null`. A NULL gives one row, if `keep_nulls`.
        """
        lists = column_names(self._frame, [columns, *more_columns])
        return self._row_wise(
            partial(shapes.exploded, columns=lists, empty_as_null=empty_as_null, keep_nulls=keep_nulls)
        )

    def unnest(self, columns: Any, *more_columns: Any, separator: str | None = None) -> Self:
        """Replace each of these structs by its fields. With a `separator`, their names start with the struct's."""
        structs = column_names(self._frame, [columns, *more_columns])

        def fields(name: str) -> Any:
            found = functions.col(name).struct.unnest()
            return found if separator is None else found.name.prefix(name + separator)

        return self.select(fields(name) if name in structs else name for name in self.schema)

    def unpivot(
        self, on: Any = None, *, index: Any = None, variable_name: str = "variable", value_name: str = "value"
    ) -> Self:
        """Make a row of each value in the columns `on`, beside the `index` columns. By default, all others are `on`."""
        kept = column_names(self._frame, [] if index is None else index)
        melted = [name for name in self.schema if name not in kept] if on is None else column_names(self._frame, on)
        verb = partial(shapes.unpivoted, on=melted, index=kept, variable=variable_name, value=value_name)
        return self._row_wise(verb)

    def pivot(
        self,
        on: Any,
        on_columns: Any = None,
        *,
        index: Any = None,
        values: Any = None,
        aggregate_function: Any = None,
        sort_columns: bool = True,
        separator: str = "_",
    ) -> Self:
        """Make a column of each value in the columns `on`, and a row of each in the columns `index`.

        Args:
            on_columns: The values that become columns. Without them, a query runs now to find them.
            values: The columns that fill the cells. Either this or `index` may be left out, to mean all the rest.
            aggregate_function: first, last, sum, min, max, mean, median, len, count, or an aggregate of `element()`.
                With none, several values for one cell fail the query.
            sort_columns: If false, the columns are in the order of their first rows.
        """
        if index is None and values is None:
            raise QueryError("pivot needs index, values or both")
        across = column_names(self._frame, [] if on is None else on)
        down, shown = (column_names(self._frame, [] if given is None else given) for given in (index, values))
        if not across:
            raise QueryError("give at least one column to pivot on")
        rest = [name for name in self.schema if name not in (*across, *down, *shown)]
        down, shown = rest if index is None else down, rest if values is None else shown
        if on_columns is None:
            headings = pivot.found_headings(self._frame, across, is_sorted=sort_columns)
        else:
            headings = pivot.listed_headings(on_columns, across)
        cells = pivot.cells(across, headings, shown, aggregate_function, separator)
        if down:
            return GroupBy(self, list(map(ColumnRef, down)), self._frame.is_ordered).agg(cells)
        return self._anew(partial(rows.select, given=cells))

    def describe(
        self, percentiles: Sequence[float] | float | None = (0.25, 0.5, 0.75), *, interpolation: str = "linear"
    ) -> Self:
        """A row each for count, null_count, mean, std, min, the percentiles and max. All are exact."""
        shares = [percentiles] if isinstance(percentiles, int | float) else sorted(percentiles or ())
        return self._anew(partial(groups.described, percentiles=shares, interpolation=interpolation))

    # Partitions

    @property
    def num_partitions(self) -> int:
        """1, unless partitions were asked for and only row-wise or partial verbs have followed."""
        return partitions.count_of(self._frame)

    def repartition(self, npartitions: int, hash_by: Any = None, by: Any = None, by_rows: bool = False) -> Self:
        """Exactly this many partitions.

        Args:
            hash_by: Columns or expressions. Rows that agree in them share a partition, in every frame.
            by: A column or expression that gives each row's partition, from 0.
            by_rows: Equal numbers of rows, in order. With no option, whole files are dealt out if there are enough.
        """
        count = partitions.partition_count(npartitions)
        if (hash_by is not None) + (by is not None) + bool(by_rows) > 1:
            raise QueryError("repartition takes only one of hash_by, by and by_rows")
        if hash_by is not None:
            return self._of(partitions.by_hash(self._frame, count, hash_by))
        if by is not None:
            return self._of(partitions.by_number(self._frame, count, by))
        return self._of(partitions.evenly(self._frame, count, by_rows=by_rows))

    def partial_sql(self, query: str, *others: "DataFrame") -> Self:
        """Run a query on each partition by itself. `{0}` is this frame's, and `{1}` and on are those of the others.

        The frames need the same number of partitions; one that has a single partition is read whole each time.
        """
        if not isinstance(query, str) or not all(isinstance(other, DataFrame) for other in others):
            raise QueryError("partial_sql takes a query and then its frames")
        return self._of(partitions.partial_sql(self._frame, query, [other._frame for other in others]))

    def partial_sort(self, by: Any, *, descending: Flags = False, nulls_last: Flags = True) -> Self:
        """Sort each partition by itself. The keys are those of `sort`, but NULLs come last, as in SQL."""
        return self._of(partitions.partial_sort(self._frame, ordering([by], descending, nulls_last)))

    def random_shuffle(self, seed: int | None = None) -> Self:
        """The same rows in a random order, in as many partitions as before.

        With a `seed`, the same rows in the same order are shuffled in the same way.
        """
        if seed is None:
            return self._of(partitions.random_shuffle(self._frame))
        shuffled, count = self._anew(partial(rows.shuffled, seed=whole_number("seed", seed))), self.num_partitions
        return shuffled.repartition(count, by_rows=True) if count > 1 else shuffled

    # The user's Python

    def map_batches(
        self,
        function: Callable[..., Any],
        *,
        batch_format: BatchFormat = "arrow",
        batch_size: int | None = None,
        schema: Any = None,
        init_args: Sequence[Any] = (),
        init_kwargs: Mapping[str, Any] | None = None,
    ) -> Self:
        """Replace each batch of rows by what the function returns for it.

        Args:
            function: Returns a table of any of the three libraries, a dict of columns, a list of rows or None;
                or yields several.
            batch_format: What it is given: a `pyarrow.Table`, or a DataFrame of pandas or Polars.
            batch_size: The most rows in a batch. By default, batches grow as far as measured memory allows.
            schema: The columns that it returns. By default they are found by calling it on the first rows.
            init_args: For a class, what its instance is made with; so is `init_kwargs`.
        """
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise QueryError(f"batch_size must be a whole number of at least 1, not {batch_size!r}")
        mapped = partial(mapping.mapped, schema=schema, init_args=init_args, init_kwargs=init_kwargs)
        return self._of(mapped(self._frame, "batches", function, batch_format=batch_format, batch_size=batch_size))

    def map_groups(
        self,
        by: Any,
        function: Callable[..., Any],
        *,
        batch_format: BatchFormat = "arrow",
        schema: Any = None,
        init_args: Sequence[Any] = (),
        init_kwargs: Mapping[str, Any] | None = None,
    ) -> Self:
        """As `map_batches`, with all rows of one group in each call. Each group must fit in a task's memory."""
        keyed, keys = partitions.with_keys(self._frame, "map_groups", by)
        mapped = partial(mapping.mapped, schema=schema, init_args=init_args, init_kwargs=init_kwargs)
        return self._of(mapped(keyed, "groups", function, batch_format=batch_format, keys=keys))

    def map(self, sql_or_function: str | Callable[..., Any], *, schema: Any = None) -> Self:
        """A select list, on each partition by itself; or a function from a row to a row, both as dicts."""
        if isinstance(sql_or_function, str):
            return self.partial_sql(f"SELECT {sql_or_function}\nFROM {{0}}")
        return self._of(mapping.mapped(self._frame, "rows", sql_or_function, schema=schema))

    def flat_map(self, sql_or_function: str | Callable[..., Any], *, schema: Any = None) -> Self:
        """As `map`, for a select list with `unnest`, or a function that returns or yields any number of rows."""
        if isinstance(sql_or_function, str):
            return self.map(sql_or_function)
        return self._of(mapping.mapped(self._frame, "lists of rows", sql_or_function, schema=schema))

    # Results

    def persist(self) -> Self:
        """Start computing the rows in the background, and return a frame that reads them from the workers.

        They stay, in memory or on disk, until that frame and all that derive from it are deleted.
        """
        return self if isinstance(self._frame.relation, Persisted) else self._of(results.persisted(self._frame))

    def explain(self) -> str:
        """The stages, their pieces and their predicted memory."""
        with self._frame.working():
            return self._frame.query.explain()

    def count(self) -> int:
        """The number of rows."""
        return results.count(self._frame)

    def take(self, limit: int) -> list[dict[str, Any]]:
        """The first rows, as dicts."""
        if not hasattr(limit, "__index__") or limit < 0:
            raise QueryError(f"take needs a whole number of at least 0, not {limit!r}")
        return results.to_dicts(results.first_rows(self._frame, int(limit)))

    def take_all(self) -> list[dict[str, Any]]:
        """All rows, as dicts."""
        return results.to_dicts(self._frame)

    @unless_column
    def show(self, n: int = 10) -> None:
        """Print the first rows as a table."""
        results.show(self._frame, whole_number("n", n, 0))

    def iter_batches(self, batch_size: int | None = None, *, batch_format: str = "arrow") -> Iterator[Any]:
        """The rows in order, `batch_size` or else a few megabytes at a time. Closing the iterator ends the query.

        Each batch is a `pyarrow.RecordBatch`; or with the format "numpy", a dict of arrays.
        """
        convert = chosen("batch_format", batch_format, {"arrow": lambda batch: batch, "numpy": results.as_arrays})
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        return results.shaped_batches(self._frame, size, convert)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows as they are made, for any library that reads Arrow streams."""
        return results.batch_reader(self._frame).__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> "pa.Table":
        """All rows, with the Arrow types that DuckDB gives them. The table is the program's, outside the limit."""
        return results.to_arrow(self._frame)

    def to_pandas(self) -> "pd.DataFrame":
        """All rows, with the pandas types that DuckDB gives them."""
        return results.to_pandas(self._frame)

    def to_polars(self) -> "pl.DataFrame":
        """All rows. An INTERVAL becomes a duration, unless it has months, which is an error."""
        return results.to_polars(self._frame)

    def compute(self) -> "pd.DataFrame":
        """Dask's name for `to_pandas`."""
        return self.to_pandas()

    def _compute(self, node: ExprNode) -> Any:
        """For `Expr.compute`."""
        found = expand([node], SelectBuilder(self._frame))
        if len(found) != 1:
            raise QueryError("compute needs an expression of one column; give this one to a frame's select")
        result = self.select(node)
        return result.to_arrow().column(0) if found[0].varies_by_row else result._frame.rows()[0][0]

    def write_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
    ) -> None:
        """Write one file if `path` ends in `.parquet`; else a folder of parts, whose name order is the row order.

        Nothing appears under `path` until all of it is there. Existing output is an error, unless it is to be
        replaced (`overwrite`), added to (`append`), or replaced only in the Hive folders that are written
        (`overwrite_partitions`). A part ends after about `file_size` bytes, and never has more than
        `max_rows_per_file` rows.
        """
        mode = writing.output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        results.write(self._frame, path, "parquet", mode, partition_by, compression, file_size, max_rows_per_file)

    def write_csv(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        escape_formulas: bool = False,
    ) -> None:
        """As `write_parquet`, for `.csv` with a header.

        With `escape_formulas`, a name or text that a spreadsheet would run gets an apostrophe in front.
        """
        mode = writing.output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        results.write(
            self._frame,
            path,
            "csv",
            mode,
            partition_by,
            compression,
            file_size,
            max_rows_per_file,
            escape_formulas=escape_formulas,
        )

    def write_json(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
    ) -> None:
        """As `write_parquet`, for `.jsonl`: one object on each line."""
        mode = writing.output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        results.write(self._frame, path, "json", mode, partition_by, compression, file_size, max_rows_per_file)

    @unless_column
    def write_delta(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        add_columns: bool = False,
    ) -> None:
        """As `write_parquet`, in one commit to a Delta table, which is made if there is none.

        Columns are matched by name. One that the table lacks is an error, unless `add_columns`.
        """
        from millpond.api import lake

        mode = writing.output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        lake.write(
            self._frame,
            lake.delta_handle(path),
            mode,
            partition_by,
            compression,
            file_size,
            max_rows_per_file,
            add_columns,
        )

    @unless_column
    def write_iceberg(
        self,
        table: Any,
        *,
        overwrite: bool = False,
        append: bool = False,
        partition_by: str | Sequence[str] = (),
        overwrite_partitions: bool = False,
        compression: str | None = None,
        file_size: int | str | None = None,
        max_rows_per_file: int | None = None,
        add_columns: bool = False,
    ) -> None:
        """As `write_delta`, for a pyiceberg `Table`, a folder, or `catalog.namespace.table`.

        A new table may be partitioned by `year`, `month`, `day`, `hour`, `bucket` or `truncate`: `"bucket(16, id)"`.
        """
        from millpond.api import lake

        mode = writing.output_mode(overwrite=overwrite, append=append, overwrite_partitions=overwrite_partitions)
        lake.write(
            self._frame,
            lake.iceberg_handle(table),
            mode,
            partition_by,
            compression,
            file_size,
            max_rows_per_file,
            add_columns,
        )

    @unless_column
    def write_database(self, table: str, connection: Any, *, overwrite: bool = False, append: bool = False) -> int:
        """Stream the rows into a table of another database, in one transaction. Returns their number.

        The table is made if there is none. One that exists is an error, unless it is to be added to (`append`) or
        emptied first (`overwrite`). `connection` is as for `Session.read_database`.
        """
        from millpond.api.databases.writing import write

        return write(self._frame, table, connection, writing.output_mode(overwrite=overwrite, append=append))

    def _repr_html_(self) -> str:
        """In a notebook: the first rows, which runs as much of the query as they need."""
        return results.to_html(self._frame)


Frame = TypeVar("Frame", bound=DataFrame)


def concat(items: Iterable[Frame], *, how: str = "vertical") -> Frame:
    """Put frames one under another, matching columns by name, or side by side.

    `how` is vertical, for frames with the same columns; diagonal, which fills missing columns with NULL; either with
    `_relaxed` after it, which gives a column the common type of its parts; or horizontal, which pads shorter frames.
    """
    ways = ("vertical", "vertical_relaxed", "diagonal", "diagonal_relaxed", "horizontal")
    chosen("how", how, dict.fromkeys(ways))
    if isinstance(items, DataFrame):
        raise TypeError("concat takes a list of frames")
    if not (given := list(items)):
        raise QueryError("concat needs at least one frame")
    frames = list(map(_checked, given))
    return given[0]._of(shapes.concatenated(frames, how))


def _checked(frame: object) -> FrameValue:
    if not isinstance(frame, DataFrame):
        kind = type(frame).__name__
        raise TypeError(f"expected a Millpond frame, not {kind}; see from_pandas, from_arrow and from_polars")
    return frame._frame
