"""A translated plan: SQL and Polars by turns, over columns that each have a name of their own.

Every step offers all the columns that it could. Only those that a result needs are computed, so that keeping track of
the order of rows costs nothing where nobody asks for it.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Literal

from millpond.api.polars_plans import carriers, kernels
from millpond.api.polars_plans.carriers import Dtype
from millpond.engine.frames.code import ship
from millpond.engine.frames.mapped import Mapped, Returns
from millpond.engine.frames.partitions import Evenly
from millpond.engine.frames.persisted import Persisted
from millpond.engine.frames.relations import Relation
from millpond.engine.session.built_ins import Generated
from millpond.engine.session.engine import Engine
from millpond.records import dataclass
from millpond.tasks import FunctionCall

_NAME = re.compile(r"\bc\d+_")
_NOTHING = "true AS nothing"


@dataclass(frozen=True)
class PlanColumn:
    name: str
    dtype: Dtype = field(compare=False)

    def __str__(self) -> str:
        return self.name

    @property
    def typed(self) -> str:
        return f"CAST({self.name} AS {carriers.sql_type(self.dtype)})"


class ColumnNames:
    """Numbered anew for each query, so that a job which runs again finds its tasks the same."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def __call__(self, dtype: Dtype) -> PlanColumn:
        carriers.carrier(dtype)
        return PlanColumn(f"c{next(self._numbers)}_", dtype)


@dataclass(frozen=True)
class RowOrderKey:
    column: PlanColumn
    descending: bool = False
    nulls_last: bool = False

    def __str__(self) -> str:
        return f"{self.column} {'DESC' if self.descending else 'ASC'} NULLS {'LAST' if self.nulls_last else 'FIRST'}"

    def reversed(self) -> "RowOrderKey":
        return RowOrderKey(self.column, not self.descending, not self.nulls_last)


def order_by(keys: Iterable[RowOrderKey]) -> str:
    listed = ", ".join(map(str, keys))
    return f" ORDER BY {listed}" if listed else ""


def passed(columns: Iterable[PlanColumn]) -> dict[PlanColumn, str]:
    return {each: each.name for each in columns}


@dataclass(eq=False)
class PlanStep:
    inputs: tuple["PlanStep", ...]

    @property
    def columns(self) -> Sequence[PlanColumn]:
        raise NotImplementedError


@dataclass(eq=False)
class SqlStep(PlanStep):
    items: Mapping[PlanColumn, str]
    #: All that follows the select list, given the names of its inputs.
    rest: Callable[..., str]
    #: A table that the rest reads by its own name.
    table: Relation | None = None
    #: Whether it has one row however many it reads, even if none of its items is wanted.
    is_total: bool = False

    @property
    def columns(self) -> Sequence[PlanColumn]:
        return list(self.items)


@dataclass(eq=False)
class PolarsStep(PlanStep):
    """Polars on batches of `rows`, on batches of whole `groups`, on `each` group, or on `all` rows at once."""

    unit: Literal["rows", "groups", "each", "all"]
    plan: bytes
    #: For each input: the columns that Polars sees, the order in which it sees the rows, and what makes a group.
    reads: Sequence[Mapping[str, PlanColumn]]
    makes: Mapping[str, PlanColumn]
    orders: Sequence[Sequence[RowOrderKey]] = ((),)
    keys: Sequence[Sequence[PlanColumn]] = ((),)
    #: Set if it gives a row for each row, beside which these can stand.
    carried: Sequence[PlanColumn] = ()
    #: Whether those are instead the same throughout a group.
    is_per_group: bool = False
    label: str = "Polars"
    #: Why it needs all rows at once.
    reason: str = ""

    @property
    def columns(self) -> Sequence[PlanColumn]:
        return [*self.makes.values(), *self.carried]


@dataclass(eq=False)
class ScanStep(PlanStep):
    """Plans that Polars streams from their files, one after another."""

    parts: Sequence[bytes]
    makes: Mapping[str, PlanColumn]
    position: PlanColumn
    rows: float
    state: object

    @property
    def columns(self) -> Sequence[PlanColumn]:
        return [*self.makes.values(), self.position]


def _for_kernel(columns: Mapping[str, PlanColumn]) -> kernels.Columns:
    return {name: (each.name, each.dtype) for name, each in columns.items()}


def _walk(roots: Iterable[PlanStep]) -> list[PlanStep]:
    """Inputs first."""
    found: dict[PlanStep, None] = {}
    stack = list(roots)
    while stack:
        if pending := [child for child in stack[-1].inputs if child not in found]:
            stack += pending
        else:
            found[stack.pop()] = None
    return list(found)


class Emitter:
    """Makes frames' relations of the steps that some results need."""

    def __init__(self, engine: Engine, roots: Sequence[PlanStep]) -> None:
        self._engine, self._roots = engine, roots
        self._wanted: defaultdict[PlanStep, set[str]] = defaultdict(set)
        self._steps = _walk(roots)
        for root in roots:
            self._wanted[root] = {each.name for each in root.columns}
        for step in reversed(self._steps):
            if step in self._wanted:
                needed = self._needed(step)
                for child in step.inputs:
                    self._wanted[child] |= needed & {each.name for each in child.columns}

    @property
    def reasons(self) -> list[str]:
        """Why each step that needs all rows at once does."""
        return [s.reason for s in self._steps if isinstance(s, PolarsStep) and s.reason and not self._is_idle(s)]

    def _own(self, step: PlanStep, columns: Iterable[PlanColumn]) -> list[PlanColumn]:
        return [each for each in columns if each.name in self._wanted[step]]

    def _is_idle(self, step: PolarsStep) -> bool:
        return bool(step.carried) and not step.is_per_group and not self._own(step, step.makes.values())

    def _needed(self, step: PlanStep) -> set[str]:
        if isinstance(step, SqlStep):
            texts = [step.items[each] for each in self._own(step, step.items)]
            return set(_NAME.findall(" ".join([*texts, step.rest(*["input"] * len(step.inputs))])))
        if not isinstance(step, PolarsStep) or self._is_idle(step):
            return self._wanted[step]
        return {each.name for side in range(len(step.inputs)) for each in (*self._given(step, side), *step.keys[side])}

    def _given(self, step: PolarsStep, side: int) -> list[PlanColumn]:
        ordering = (key.column for key in step.orders[side])
        return list(dict.fromkeys([*step.reads[side].values(), *ordering, *self._own(step, step.carried)]))

    def relations(self) -> list[Relation]:
        """What several results need, and is more than a scan, is computed once and kept."""
        readers = Counter(step for root in self._roots for step in _walk([root]))
        tops = {child for step in self._steps for child in step.inputs if readers[child] > readers[step]}
        done: dict[PlanStep, Relation] = {}
        for step in self._steps:
            done[step] = self._relation(step, [done[child] for child in step.inputs])
            done[step] = Persisted.of(self._engine, done[step]) if step in tops else done[step]
        return [done[root] for root in self._roots]

    def _relation(self, step: PlanStep, inputs: Sequence[Relation]) -> Relation:
        if isinstance(step, SqlStep):
            items = (f"{step.items[each]} AS {each}" for each in self._own(step, step.items))
            listed = ", ".join(items) or ("count(*) AS nothing" if step.is_total else _NOTHING)
            read = (*dict.fromkeys(inputs), *([step.table] if step.table else []))
            return Generated(sql=f"SELECT {listed} {step.rest(*(each.name for each in inputs))}", inputs=read)
        if isinstance(step, ScanStep):
            return self._scanned(step)
        assert isinstance(step, PolarsStep)
        return inputs[0] if self._is_idle(step) else self._applied(step, inputs)

    def _scanned(self, step: ScanStep) -> Relation:
        makes = {name: each for name, each in step.makes.items() if each.name in self._wanted[step]}
        scan = kernels.OnSources(
            tuple(step.parts), _for_kernel(makes), step.position.name, 24 * len(makes) + 8, step.state
        )
        numbers: Relation = Generated(sql=f"FROM range({len(step.parts)})")
        numbers = Evenly(inputs=(numbers,), count=len(step.parts), by_rows=True) if step.parts[1:] else numbers
        returns = _returns([*makes.values(), step.position], growth=step.rows / len(step.parts))
        shipped = ship(self._engine, scan, name="Polars scan")
        return Mapped(inputs=(numbers,), function=shipped, call=FunctionCall(shipped.code, "batches"), returns=returns)

    def _applied(self, step: PolarsStep, inputs: Sequence[Relation]) -> Relation:
        makes = {name: each for name, each in step.makes.items() if each.name in self._wanted[step]}
        makes, carried = makes or dict(itertools.islice(step.makes.items(), 1)), self._own(step, step.carried)
        has_sides, keys = len(inputs) > 1 or step.unit == "all", max(len(step.keys[0]), step.unit == "all")
        queries, names = [], dict[str, None]()
        for side, rows in enumerate(inputs):
            items = {each.name: each.typed for each in self._given(step, side)}
            items |= {kernels.SIDE: str(side)} if has_sides else {} if items else {"nothing": "true"}
            names |= dict.fromkeys(items)
            items |= {f"key{n}": key.typed for n, key in enumerate(step.keys[side])} | (
                {"key0": "0"} if step.unit == "all" else {}
            )
            queries.append(f"SELECT {', '.join(f'{text} AS {name}' for name, text in items.items())} FROM {rows.name}")
        queries += [f"SELECT -1 AS {kernels.SIDE}, 0 AS key0"] * (step.unit == "all")
        listed = ", ".join([*names, *(f"key{n}" for n in range(keys))])
        given = Generated(
            sql=f"SELECT {listed} FROM ({' UNION ALL BY NAME '.join(queries)})", inputs=tuple(dict.fromkeys(inputs))
        )
        slots = tuple(
            kernels.SlotRows(_for_kernel(reads), tuple((k.column.name, k.descending, k.nulls_last) for k in order))
            for reads, order in zip(step.reads, step.orders, strict=True)
        )
        kernel = kernels.OnBatches(step.plan, slots, _for_kernel(makes), tuple(map(str, carried)), step.is_per_group)
        shipped = ship(self._engine, kernel, name=step.label)
        call = FunctionCall(
            shipped.code, "batches" if step.unit == "rows" else "groups" if step.unit != "groups" else "runs of groups"
        )
        returns = _returns([*makes.values(), *carried])
        return Mapped(inputs=(given,), function=shipped, call=call, returns=returns, keys=keys, unsplit=step.reason)


def _returns(columns: Sequence[PlanColumn], growth: float = 1) -> Returns:
    return Returns([(each.name, carriers.sql_type(each.dtype)) for each in columns], growth=growth)
