"""What runs in executors: a plan of Polars', over slots that are filled with a piece's rows."""

import functools
import os
import pickle
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from millpond.api.polars_plans import carriers, dsl
from millpond.api.polars_plans.carriers import Dtype
from millpond.errors import QueryError
from millpond.records import dataclass
from millpond.tasks import Row, TaskPlace

#: For each name that Polars sees: the column that has it in SQL, and its type.
Columns = dict[str, tuple[str, Dtype]]
#: With several inputs, the column that says which one a row is of. A row of none only makes sure that there is a call.
SIDE = "side"
RESULT = "result"
# A row's position is its part's number, followed by this many bits for its place in that part.
POSITION_BITS = 40
_BATCH_BYTES = 4 << 20


class _Slots:
    """Plans that were pickled elsewhere find their rows here. One task may run several plans, on several threads."""

    lock = threading.Lock()
    frames: Sequence[pl.DataFrame] = ()
    stream: Iterable[pl.DataFrame] = ()


def _in_slot(number: int) -> pl.DataFrame:
    return _Slots.frames[number]


def slot(number: int, schema: Mapping[str, Dtype]) -> pl.LazyFrame:
    return pl.defer(functools.partial(_in_slot, number), schema=dict(schema), validate_schema=False)


def streamed(frames: Iterable[pl.DataFrame] | None, schema: Mapping[str, Dtype]) -> pl.LazyFrame:
    """For a sink, which asks for all rows and columns. Without `frames`, it reads those of its task."""
    from polars.io.plugins import register_io_source

    return register_io_source(functools.partial(_from_stream, frames), schema=dict(schema))


def _from_stream(frames: Iterable[pl.DataFrame] | None, columns: list[str] | None, *_: Any) -> Iterator[pl.DataFrame]:
    for frame in _Slots.stream if frames is None else frames:
        yield frame if columns is None else pl.DataFrame([frame[name] for name in columns])


@dataclass(frozen=True)
class SlotRows:
    columns: Columns
    #: What its rows are sorted by first: a column, whether it descends, and whether NULLs come last.
    order: tuple[tuple[str, bool, bool], ...] = ()

    def arranged(self, rows: pa.Table) -> pa.Table:
        if not self.order or rows.num_rows < 2:
            return rows
        names, descending, nulls_last = map(list, zip(*self.order, strict=True))
        keys = pl.DataFrame(rows.select(list(dict.fromkeys(names)))).lazy()
        places = carriers.collected(keys.select(pl.arg_sort_by(names, descending=descending, nulls_last=nulls_last)))
        return rows.take(places.to_series().to_arrow())


def _as_carriers(frame: pl.DataFrame, makes: Columns) -> pa.Table:
    for name, (_, dtype) in makes.items():
        if frame.schema.get(name) != dtype:
            raise QueryError(f"Polars' plan says that {name!r} is {dtype}, but it is {frame.schema.get(name)}")
    return carriers.to_arrow(frame, {name: column for name, (column, _) in makes.items()})


@dataclass
class OnBatches:
    plan: bytes
    slots: tuple[SlotRows, ...]
    makes: Columns
    #: The columns that pass by Polars. With `is_per_group` they are the same in all rows of a call.
    carried: tuple[str, ...]
    is_per_group: bool

    @functools.cached_property
    def _loaded(self) -> pl.LazyFrame:
        return dsl.loaded(self.plan)

    def __call__(self, table: pa.Table) -> pa.Table:
        has_sides = SIDE in table.column_names
        sides = [table.filter(pc.field(SIDE) == n) if has_sides else table for n in range(len(self.slots))]
        sides = [each.arranged(rows) for each, rows in zip(self.slots, sides, strict=True)]
        frames = [carriers.from_arrow(rows, each.columns) for each, rows in zip(self.slots, sides, strict=True)]
        with _Slots.lock:
            _Slots.frames = frames
            try:
                made = _as_carriers(carriers.collected(self._loaded), self.makes)
            finally:
                _Slots.frames = ()
        carried = sides[0].select(self.carried) if self.carried else made.select([])
        if self.is_per_group:
            carried = carried.take(pl.zeros(made.num_rows, pl.UInt8, eager=True).to_arrow())
        if self.carried and carried.num_rows != made.num_rows:
            raise QueryError(
                f"an expression that Polars calls row-wise gave {made.num_rows} rows for {carried.num_rows}"
            )
        return pa.Table.from_arrays([*made.columns, *carried.columns], [*made.column_names, *self.carried])


@dataclass
class OnSources:
    """Given the numbers of some parts of a scan, it streams their rows."""

    parts: tuple[bytes, ...]
    makes: Columns
    position: str
    width: float
    #: Differs when its files do, so that a job does not take earlier rows for these.
    state: object

    def __call__(self, numbers: pa.Table) -> Iterator[pa.Table]:
        for number in numbers.column(0).to_pylist():
            plan, start = dsl.loaded(self.parts[number]), number << POSITION_BITS
            plan = plan.select(pl.selectors.by_name(*self.makes or plan.collect_schema().names()[:1]))
            size = max(1, int(_BATCH_BYTES / self.width))
            for frame in plan.collect_batches(chunk_size=size, engine=pl.StreamingEngine()):
                places = pl.int_range(start, start := start + frame.height, eager=True).to_arrow()
                made = _as_carriers(frame, self.makes)
                yield pa.Table.from_arrays([*made.columns, places], [*made.column_names, self.position])


@dataclass
class InOneTask:
    """A whole plan, or a sink over the rows of its task's query. It replies with the warnings that Polars gave."""

    plan: bytes
    streams: Columns | None = None

    def __call__(self, place: TaskPlace, readers: Sequence[pa.RecordBatchReader]) -> list[Row]:
        if readers:
            columns = self.streams or {}
            _Slots.stream = (carriers.from_arrow(pa.Table.from_batches([batch]), columns) for batch in readers[0])
        try:
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                frame = dsl.loaded(self.plan).collect(engine=pl.StreamingEngine())
        finally:
            _Slots.stream = ()
        frame.serialize(os.path.join(place.folder, RESULT))
        return [*((pickle.dumps(each.message),) for each in said), (frame.height,)]
