"""The functions that make expressions: `mp.col`, `mp.lit`, `mp.when`, `mp.fn`, `mp.sum` and their like."""

import functools
from collections.abc import Callable
from typing import Any

from millpond.api.absences import shown_as
from millpond.api.expressions import tree
from millpond.api.expressions.operations import aggregates, scalars, selectors, windows
from millpond.api.expressions.public.expr import Expr
from millpond.api.expressions.public.operands import expression, expressions, flattened, frames_of, operand
from millpond.api.expressions.tree import ExprNode
from millpond.engine.session.built_ins import as_written
from millpond.plan.duck.fragments import AGGREGATES, VOLATILE
from millpond.plan.functions import ALIASES
from millpond.sqltext import identifier

#: DuckDB's window functions, each with the frame that it needs.
_WINDOWS = {
    **dict.fromkeys(("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"), ""),
    **dict.fromkeys(("lag", "lead", "fill"), ""),
    **dict.fromkeys(("first_value", "last_value", "nth_value"), windows.ALL_ROWS),
}
_IN_ORDER = {"first", "last", "list", "string_agg"}
_VALUE_HINT = ". A string is a column or SQL here; write mp.lit(...) for a value"


def col(name: Any, *more_names: Any) -> Expr:
    """Columns by name. "*" stands for all, "^...$" for those that match, and a type for those of that type."""
    wanted = tuple(flattened([name, *more_names]))
    if any(isinstance(item, Expr) for item in wanted):
        raise TypeError("col takes names, and this is already an expression")
    return Expr(tree.Selector.of(selectors.columns, wanted=wanted))


def lit(value: Any, dtype: Any = None) -> Expr:
    """A Python value. It is never read as SQL."""
    made = Expr(operand(value), frames_of([value]))
    return made if dtype is None else made.cast(dtype)


def sql_expr(text: str) -> Expr:
    """An expression from SQL text, for use with operators and methods."""
    return Expr(expression(text))


@shown_as("fn")
class _AnyFunction:
    """`fn.name(...)` or `fn("name", ...)` calls any function of DuckDB's or the session's. Strings are values."""

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self, name)

    def __call__(self, name: str, /, *args: Any, **named_args: Any) -> Expr:
        known = ALIASES.get(name.lower(), name.lower())
        # These two are syntax, and are not found under a quoted name.
        function = known if known in ("coalesce", "ifnull") else as_written(identifier(name))
        if named_args and known in AGGREGATES:
            raise TypeError(f"the aggregate {name} takes no keywords")
        given, keywords = [*args, *named_args.values()], tuple(named_args)
        inputs = map(operand, given)
        node: ExprNode
        if known in AGGREGATES:
            node = tree.AggregateCall.of(aggregates.call, *inputs, function=function, in_order=known in _IN_ORDER)
        elif known in _WINDOWS:
            node = tree.WindowCall.of(
                windows.call, *inputs, function=function, keywords=keywords, frame=_WINDOWS[known]
            )
        else:
            varies = known in VOLATILE
            node = tree.ScalarCall.of(scalars.call, *inputs, function=function, keywords=keywords, is_volatile=varies)
        return Expr(node if args and isinstance(args[0], Expr) else tree.named(node, name), frames_of(given))


fn = _AnyFunction()


@shown_as("when(...)")
class When:
    """Made by `when`; waits for its `then`."""

    def __init__(self, earlier: tuple[Expr, ...], condition: Expr) -> None:
        self._earlier, self._condition = earlier, condition

    def then(self, statement: Any) -> "Then":
        return Then((*self._earlier, self._condition, _branch(statement)))


@shown_as("when(...).then(...)")
class Then(Expr):
    """An expression that is NULL where no condition holds, unless `otherwise` follows."""

    def __init__(self, parts: tuple[Expr, ...]) -> None:
        whole = _case(parts, lit(None))
        super().__init__(whole._node, whole._frames)
        self._parts = parts

    def _of(self, node: ExprNode, *others: Any) -> Any:
        return Expr(node, frames_of([self, *others]))

    def when(self, *predicates: Any, **constraints: Any) -> When:
        return When(self._parts, condition(predicates, constraints))

    def otherwise(self, statement: Any) -> Expr:
        return _case(self._parts, _branch(statement))


def when(*predicates: Any, **constraints: Any) -> When:
    """Starts `when(a).then(x).when(b).then(y).otherwise(z)`. The first condition that holds decides."""
    return When((), condition(predicates, constraints))


def condition(predicates: tuple[Any, ...], constraints: dict[str, Any]) -> Expr:
    terms = [*flattened(predicates), *(col(name) == value for name, value in constraints.items())]
    if not terms:
        raise TypeError("give at least one condition")
    return all_horizontal(*terms)


def _branch(statement: Any) -> Expr:
    return Expr(expression(statement, _VALUE_HINT), frames_of([statement]))


def _case(parts: tuple[Expr, ...], otherwise: Expr) -> Expr:
    """`parts` are conditions and their results, by turns."""
    conditions, (first, *results) = parts[::2], parts[1::2]
    return first._call(scalars.case, *results, *conditions, otherwise)


def _columns(given: tuple[Any, ...], selector: Callable[..., Any] = selectors.at_least_one) -> Expr:
    """Stands for all the columns that the arguments stand for."""
    listed = list(flattened(given))
    return Expr(tree.Selector.of(selector, *expressions(listed)), frames_of(listed))


def _across(given: tuple[Any, ...], function: Callable[..., Any], *more: Any, **options: Any) -> Expr:
    """One call, with an operand for each column that the arguments stand for."""
    columns = _columns(given)
    return columns._of(tree.VariadicCall.of(function, *columns._inputs(more), **options))


def coalesce(*exprs: Any) -> Expr:
    """The first value that is not NULL."""
    return _across(exprs, scalars.listed, template="coalesce({})")


def min_horizontal(*exprs: Any) -> Expr:
    return _across(exprs, scalars.listed, template="least({})")


def max_horizontal(*exprs: Any) -> Expr:
    return _across(exprs, scalars.listed, template="greatest({})")


def sum_horizontal(*exprs: Any) -> Expr:
    """NULL counts as 0."""
    return _columns(exprs)._select(selectors.summed)


def mean_horizontal(*exprs: Any) -> Expr:
    return _across(exprs, scalars.listed, template="list_aggr([{}], 'avg')")


def all_horizontal(*exprs: Any) -> Expr:
    return _across(exprs, scalars.listed, template="({})", between=" AND ")


def any_horizontal(*exprs: Any) -> Expr:
    return _across(exprs, scalars.listed, template="({})", between=" OR ")


def concat_str(*exprs: Any, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """NULL if any part is, unless `ignore_nulls`."""
    return _across(exprs, scalars.concat_str, separator, ignore_nulls=ignore_nulls)


def concat_list(*exprs: Any) -> Expr:
    """One list of these values, and of the items of those that are lists."""
    return _across(exprs, scalars.concat_list)


def struct(*exprs: Any, **named_exprs: Any) -> Expr:
    named = (Expr(expression(item), frames_of([item])).alias(name) for name, item in named_exprs.items())
    return _columns((*exprs, *named))._select(selectors.packed)


def element() -> Expr:
    """An item of the list, inside `list.eval` and `list.filter`; a cell's values, in `pivot`."""
    return Expr(tree.ListItem())


def row_index(name: str = "index") -> Expr:
    """Each row's place, from 0."""
    return Expr(tree.WindowCall.of(windows.row_index)).alias(name)


def corr(a: Any, b: Any) -> Expr:
    """Pearson's correlation."""
    return _branch(a)._aggregate(aggregates.call, _branch(b), function="corr")


def exclude(*columns: Any) -> Expr:
    return all().exclude(*columns)


def all() -> Expr:
    """Every column; in `agg`, every one that is not a key."""
    return Expr(tree.Selector.of(selectors.every_column))


def len() -> Expr:
    """The number of rows."""
    return Expr(tree.AggregateCall.of(aggregates.count_rows)).alias("len")


def _each(columns: tuple[Any, ...]) -> Expr:
    """For `mp.sum("v")`, which is `mp.col("v").sum()`, and its like."""
    listed = tuple(flattened(columns))
    if not listed:
        raise TypeError("give at least one column; mp.len() counts rows")
    return _columns(listed, selectors.each)


def sum(*columns: Any) -> Expr:
    return _each(columns).sum()


def mean(*columns: Any) -> Expr:
    return _each(columns).mean()


def median(*columns: Any) -> Expr:
    return _each(columns).median()


def min(*columns: Any) -> Expr:
    return _each(columns).min()


def max(*columns: Any) -> Expr:
    return _each(columns).max()


def count(*columns: Any) -> Expr:
    return _each(columns).count() if columns else len().alias("count")


def n_unique(*columns: Any) -> Expr:
    return _each(columns).n_unique()


def first(*columns: Any) -> Expr:
    return _each(columns).first()


def last(*columns: Any) -> Expr:
    return _each(columns).last()
