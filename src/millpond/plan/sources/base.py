"""The seam between the planner and anything that rows are read from."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import ClassVar, Protocol

from millpond.datatype import DataType
from millpond.plan.columns import VECTOR_ROWS, Column, of_type
from millpond.plan.expressions import Expression, fresh
from millpond.records import dataclass
from millpond.tasks import FileStamp, Input, Output, Row


class Inspector(Protocol):
    """Answers small questions about inputs. They run in an executor, so even a hostile file cannot break the limit."""

    def ask(
        self, sql: str, output: Output = ..., *, catalog: bool = False, files: Iterable[FileStamp] = ()
    ) -> Sequence[Row]:
        """`files` are those that it reads, whose stores then need not be asked about them."""


@dataclass(frozen=True)
class TableCall:
    """A call of a table function, from which a source may be made."""

    function: str
    arguments: Sequence[Expression]
    options: Mapping[str, Expression]
    inspector: Inspector


@dataclass
class QueryInputs:
    """What a rendered query reads, gathered while its text is written."""

    #: Only the types are wanted, so sources may stand in with NULLs.
    types_only: bool = False
    #: By the name that the text has for each.
    named: dict[str, Input] = field(default_factory=dict)
    stamps: set[FileStamp] = field(default_factory=set)
    #: The shards it reads; True for one read by row position.
    shards: dict[int, bool] = field(default_factory=dict)

    def add(self, source: Input) -> str:
        name = fresh()
        self.named[name] = source
        return name


@dataclass(frozen=True)
class Chunk:
    """The bounds of one column in one stretch of a source, as its statistics give them."""

    low: int | str
    high: int | str
    rows: int


@dataclass(frozen=True)
class Comparison:
    """`field operator CAST(constant AS type)`: a row of which that is not true is not wanted."""

    field: str
    #: One of `<`, `<=`, `=`, `>=` and `>`.
    operator: str
    constant: str
    type: DataType


class Source(ABC):
    """A source gives its schema, statistics and slices, and takes filters and columns.

    It is frozen when the query is planned, and a slice of it is a source too. It knows its columns as fields, whose
    names are its own. Only the abstract members must be written.
    """

    #: Whether reading it again costs less than storing it.
    is_cheap = True
    is_repeatable = True
    #: Whether its rows enter DuckDB through Arrow, in batches as short as is asked for.
    is_arrow = False
    #: Whether it may read the session's databases, which alone know its collations.
    in_catalog = False
    #: The fields that a query may name though `*` leaves them out.
    virtual_fields: ClassVar[Sequence[str]] = ()

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    def stamps(self) -> Sequence[FileStamp]:
        """The files that it reads."""
        return ()

    # Its schema.

    @property
    @abstractmethod
    def schema(self) -> Mapping[str, DataType]:
        """The type of each field."""

    def narrow_type(self, field: str) -> DataType | None:
        """A smaller type that is certain to hold every value of the field."""
        return None

    # Its statistics. They steer speed and memory, never the answer.

    @property
    @abstractmethod
    def rows(self) -> float: ...

    def statistics(self, field: str) -> Column:
        return of_type(self.schema[field])

    def chunks(self, field: str) -> Sequence[Chunk]:
        """Empty unless a filter on this field skips chunks by their bounds."""
        return []

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        """What one thread holds to read these fields."""
        return min(self.rows, VECTOR_ROWS) * sum(self.statistics(field).width for field in fields)

    # Its slices.

    def slices(self, count: int) -> Sequence["Source"]:
        """About `count` of them, which together have all rows in their order."""
        return [self]

    def sample(self, blocks: int, rows: int) -> Sequence["Source"]:
        """Up to `blocks` evenly spread slices of about `rows` rows each."""
        return [self]

    def of_files(self, run: range) -> "Source | None":
        """The rows of these of its `stamps`, if they can be read by themselves."""
        return None

    def unpacked(self, fields: Sequence[str]) -> Sequence["Source"]:
        """The same rows, read in a slower way that holds less at a time. Empty if there is none."""
        return []

    # It takes filters and columns.

    def filtered(self, comparisons: Sequence[Comparison]) -> "Source":
        """It may leave out any rows that fail one of these. The filter still runs, and may be offered again."""
        return self

    def filtered_by_any(self, clauses: Sequence[tuple[Comparison, ...]]) -> "Source":
        """The same for rows that fail all comparisons of one of these, as of an IN or an OR."""
        return self

    @abstractmethod
    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        """A query that yields only these fields, each under its key. What that query reads is added to `inputs`."""

    def needs_rendering(self, fields: Sequence[str]) -> bool:
        """Whether the user's own text will not do in place of `select`, which is stricter or reads less."""
        return False


def select_list(items: Iterable[str]) -> str:
    """SQL has no empty select list, though a count needs no column."""
    return ", ".join(items) or "true AS nothing"


def stand_in(fields: Mapping[str, str], types: Mapping[str, DataType]) -> str:
    return "SELECT " + select_list(f"{types[source].cast('NULL')} AS {name}" for name, source in fields.items())


def even_ranges(whole: range, count: int) -> list[range]:
    size = whole.stop - whole.start
    count = max(1, min(count, size))
    return [range(*pair) for pair in itertools.pairwise(whole.start + size * i // count for i in range(count + 1))]


def sample_ranges(whole: range, blocks: int, rows: int) -> list[range]:
    count = min(blocks, max(2, (whole.stop - whole.start) // rows))
    return [part[:rows] for part in even_ranges(whole, count)]


def consecutive_ranges(numbers: Sequence[int]) -> list[range]:
    """Of rising numbers."""
    runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


def balanced_ranges(weights: Sequence[float], count: int) -> list[range]:
    """About `count` runs of neighbours with equal weight. One that outweighs a fair share gets a run of its own."""
    fair = sum(weights) / max(1, count)
    if fair <= 0:
        return even_ranges(range(len(weights)), count)
    starts, held, owed = [0], 0.0, 0.0  # `owed` is what earlier runs fell short of their share
    for index, weight in enumerate(weights):
        if held and weight and (held + weight / 2 > fair + owed or max(held, weight) >= fair):
            starts.append(index)
            held, owed = 0, min(max(owed + fair - held, -fair / 4), fair / 4)
        held += weight
    return [range(*pair) for pair in itertools.pairwise([*starts, len(weights)])]
