"""The operators. All are frozen, and compared by identity. Keys and arguments are plain columns or constants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeVar

from millpond.datatype import DataType
from millpond.plan.columns import Column
from millpond.plan.expressions import Expression, column, fresh, sql
from millpond.plan.sources.base import Source
from millpond.plan.sources.ranges import Range
from millpond.records import dataclass
from millpond.tasks import FunctionCall, Job

_T = TypeVar("_T")


@dataclass(frozen=True)
class SortKey:
    column: str
    descending: bool = False
    nulls_first: bool = False
    #: Compare bytes. DuckDB has already applied the column's collation, and must not do so twice.
    binary: bool = False

    @property
    def direction(self) -> str:
        return f"{'DESC' if self.descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"

    def reversed(self) -> "SortKey":
        return replace(self, descending=not self.descending, nulls_first=not self.nulls_first)


def sort_key(keys: Sequence[SortKey]) -> Expression:
    """One BIGINT or BLOB that sorts as the keys do."""
    return sql("create_sort_key(" + ", ".join(f"{k.column}, '{k.direction}'" for k in keys) + ")", "create_sort_key")


@dataclass(frozen=True)
class Bound:
    kind: Literal["unbounded", "preceding", "current", "following"]
    offset: Expression | None = None


@dataclass(frozen=True)
class Frame:
    unit: Literal["ROWS", "RANGE", "GROUPS"]
    start: Bound
    end: Bound
    exclude: str | None = None


@dataclass(frozen=True)
class Call:
    """A call of an aggregate or window function."""

    function: str
    args: tuple[Expression, ...] = ()
    distinct: bool = False
    filter: str | None = None
    order: tuple[SortKey, ...] = ()
    frame: Frame | None = None
    ignore_nulls: bool = False
    #: SQL before and after the call, for an aggregate's state, which must not leave the operator as such.
    around: tuple[str, str] = ("", "")

    @property
    def columns(self) -> frozenset[str]:
        offsets = [b.offset for b in (self.frame.start, self.frame.end) if b.offset] if self.frame else []
        named = [key.column for key in self.order] + ([self.filter] if self.filter else [])
        return frozenset(named).union(*(expr.columns for expr in (*self.args, *offsets)))


def call(function: str, *columns: str) -> Call:
    return Call(function, tuple(map(column, columns)))


@dataclass(frozen=True, eq=False)
class Op:
    _INPUTS: ClassVar[tuple[str, ...]] = ("child",)

    @property
    def inputs(self) -> tuple["Op", ...]:
        return tuple(getattr(self, name) for name in self._INPUTS)

    def with_inputs(self, *inputs: "Op") -> Self:
        return replace(self, **dict(zip(self._INPUTS, inputs, strict=True)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self._columns()

    def _columns(self) -> tuple[str, ...]:
        return self.inputs[0].columns

    @cached_property
    def _notes(self) -> dict[str, Any]:
        return {}

    def noted(self, key: str, work_out: Callable[[Self], _T]) -> _T:
        """Remembered here, so that it dies with the operator and keeps no stored data alive."""
        if key not in self._notes:
            self._notes[key] = work_out(self)
        found: _T = self._notes[key]
        return found

    @property
    def label(self) -> str:
        return type(self).__name__

    def walk(self) -> Iterator["Op"]:
        """Every operator of the tree once, inputs first."""
        found: dict[Op, None] = {}
        self._gather(found)
        return iter(found)

    def _gather(self, found: dict["Op", None]) -> None:
        if self not in found:
            for child in self.inputs:
                child._gather(found)
            found[self] = None


@dataclass(frozen=True, eq=False)
class Scan(Op):
    _INPUTS = ()
    source: Source
    #: Each output column, and the source's name for it.
    fields: Mapping[str, str]

    def _columns(self) -> tuple[str, ...]:
        return tuple(self.fields)

    @property
    def label(self) -> str:
        return f"Scan {self.source.label}"


@dataclass(frozen=True, eq=False)
class Project(Op):
    child: Op
    items: Mapping[str, Expression]

    def _columns(self) -> tuple[str, ...]:
        return tuple(self.items)


@dataclass(frozen=True, eq=False)
class Filter(Op):
    child: Op
    condition: Expression
    #: The share of rows that pass, where the planner knows better than to guess.
    keeps: float | None = None


@dataclass(frozen=True, eq=False)
class Unnest(Op):
    """Lists unnested side by side."""

    child: Op
    lists: Mapping[str, Expression]

    def _columns(self) -> tuple[str, ...]:
        return (*self.child.columns, *self.lists)


@dataclass(frozen=True, eq=False)
class Lateral(Op):
    """A table function called for each row."""

    child: Op
    function: Expression
    outputs: tuple[str, ...]
    with_ordinality: bool = False

    def _columns(self) -> tuple[str, ...]:
        return (*self.child.columns, *self.outputs)


@dataclass(frozen=True, eq=False)
class Apply(Op):
    """A Python function over batches of rows, or over each group of `keys`."""

    child: Op
    call: FunctionCall
    #: The name under which the function sees each column.
    arguments: tuple[tuple[str, str], ...]
    #: In the order of the call's schema.
    outputs: Mapping[str, Column]
    keys: tuple[str, ...] = ()
    #: Rows out for each row in.
    growth: float = 1
    #: If all rows are one group: why they must be.
    unsplit: str = ""

    def _columns(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    @property
    def label(self) -> str:
        return f"Python ({self.call.code.name})"


@dataclass(frozen=True, eq=False)
class Aggregate(Op):
    child: Op
    keys: tuple[str, ...]
    calls: Mapping[str, Call]
    #: Grouping sets, and the keys of each `GROUPING()` column.
    sets: tuple[tuple[str, ...], ...] | None = None
    groupings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: From a sample. It stays true of any piece that was cut by key.
    rows_per_group: float | None = None
    #: Its results will be merged, so it may give several rows for one group.
    is_partial: bool = False
    #: If set, its rows are sorted and each group's become lists; these are the types in which they cross Arrow.
    sorted_as: Mapping[str, DataType] | None = None

    def _columns(self) -> tuple[str, ...]:
        return (*self.keys, *self.calls, *self.groupings)

    @property
    def label(self) -> str:
        return _with_functions("Aggregate", self.calls) if self.calls else "Distinct"


@dataclass(frozen=True, eq=False)
class Window(Op):
    child: Op
    partition: tuple[str, ...]
    order: tuple[SortKey, ...]
    calls: Mapping[str, Call]

    def _columns(self) -> tuple[str, ...]:
        return (*self.child.columns, *self.calls)

    @property
    def label(self) -> str:
        return _with_functions("Window", self.calls)


JoinKind = Literal[
    "inner", "left", "right", "full", "semi", "anti", "right_semi", "right_anti", "mark", "single"
]  # fmt: skip


@dataclass(frozen=True)
class JoinKey:
    left: str
    right: str
    #: "=" or "IS NOT DISTINCT FROM"; for the last condition of an ASOF join, an inequality.
    comparison: str = "="

    @property
    def condition(self) -> Expression:
        return sql(f"{self.left} {self.comparison} {self.right}")


NULL_SAFE = "IS NOT DISTINCT FROM"


@dataclass(frozen=True, eq=False)
class Join(Op):
    """The right side is the one held in memory."""

    _INPUTS = ("left", "right")
    left: Op
    right: Op
    kind: JoinKind
    keys: tuple[JoinKey, ...] = ()
    residual: tuple[Expression, ...] = ()
    asof: JoinKey | None = None
    mark: str | None = None

    def _columns(self) -> tuple[str, ...]:
        if self.kind in ("right_semi", "right_anti"):
            return self.right.columns
        if self.kind in ("semi", "anti", "mark"):
            return (*self.left.columns, *([self.mark] if self.mark else []))
        return (*self.left.columns, *self.right.columns)

    @property
    def conditions(self) -> tuple[Expression, ...]:
        keys = (*self.keys, *([self.asof] if self.asof else []))
        return (*(key.condition for key in keys), *self.residual)

    @property
    def label(self) -> str:
        kind = self.kind if self.conditions or self.kind != "inner" else "cross"
        return f"Join ({'asof ' if self.asof else ''}{kind.replace('_', ' ')})"


@dataclass(frozen=True, eq=False)
class Union(Op):
    """All rows of each part in turn. The parts have the same column names."""

    parts: tuple[Op, ...]
    #: Each part is to be a task of its own, even where all would fit in one.
    is_split: bool = False

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.parts

    def with_inputs(self, *inputs: Op) -> Self:
        return replace(self, parts=inputs)


@dataclass(frozen=True, eq=False)
class SetOperation(Op):
    _INPUTS = ("left", "right")
    left: Op
    right: Op
    kind: Literal["EXCEPT", "INTERSECT"]
    keeps_duplicates: bool

    @property
    def label(self) -> str:
        return self.kind.title()


@dataclass(frozen=True, eq=False)
class Sort(Op):
    child: Op
    keys: tuple[SortKey, ...]


@dataclass(frozen=True, eq=False)
class Limit(Op):
    child: Op
    count: int | None
    offset: int = 0


@dataclass(frozen=True, eq=False)
class Shared(Op):
    """A subplan that is computed once, however many operators read this same object."""

    child: Op


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """SQL that the planner does not understand. It reads each of `parts` under the name given with it."""

    text: str
    outputs: tuple[str, ...]
    reason: str
    parts: tuple[Op, ...] = ()
    names: tuple[str, ...] = ()
    #: If the text is the user's own, the job that has its parameters and Arrow files.
    job: Job | None = None

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.parts

    def with_inputs(self, *inputs: Op) -> Self:
        return replace(self, parts=inputs)

    def _columns(self) -> tuple[str, ...]:
        return self.outputs


@dataclass(frozen=True, eq=False)
class Whole(Op):
    """Marks an operator that should have been split and could not be."""

    child: Op
    reason: str


ROW_WISE = (Project, Filter, Unnest, Lateral)
#: The ordinary operators, less joins.
JOINS_NOTHING = (Scan, Project, Filter, Unnest, Aggregate, Window, Sort, Limit, Union)


def one_row() -> Op:
    """What a SELECT with no FROM reads."""
    return Scan(Range(range(1), range(1)), {})


def select(op: Op, names: Sequence[str]) -> Op:
    return op if tuple(names) == op.columns else Project(op, {name: column(name) for name in names})


def extend(op: Op, items: Mapping[str, Expression]) -> Op:
    """Add columns, or replace those of the same name."""
    return Project(op, {**{name: column(name) for name in op.columns}, **items}) if items else op


def where(op: Op, condition: str, keeps: float | None = None) -> Op:
    return Filter(op, sql(condition), keeps)


def union(parts: Sequence[Op], *, is_split: bool = False) -> Op:
    return parts[0] if len(parts) == 1 else Union(tuple(select(p, parts[0].columns) for p in parts), is_split)


def join_by_name(left: Op, right: Op, keys: tuple[str, ...], kind: JoinKind = "inner") -> Op:
    """The join of two plans whose keys have the same names. NULLs match, as they do in grouping."""
    names = {key: fresh() for key in keys}
    right = Project(right, {names.get(name, name): column(name) for name in right.columns})
    return Join(left, right, kind, tuple(JoinKey(key, name, NULL_SAFE) for key, name in names.items()))


def _with_functions(operator: str, calls: Mapping[str, Call]) -> str:
    names = dict.fromkeys(call.function.replace("count_star", "count") for call in calls.values())
    return f"{operator} ({', '.join(names)})"
