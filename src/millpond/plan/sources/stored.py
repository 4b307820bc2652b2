"""The output of a finished stage, whose sizes are measured."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from millpond.datatype import BIGINT, DataType
from millpond.plan import wire
from millpond.plan.columns import Column, fixed_width, text_width
from millpond.plan.expressions import fresh
from millpond.plan.sources.base import QueryInputs, Source, even_ranges, sample_ranges, select_list, stand_in
from millpond.records import dataclass
from millpond.tasks import Segment, ShardInput

#: The virtual column that numbers a stored source's rows, uniquely and in their stored order within each bucket.
POSITION = "position"
#: The one column of stored rows that have no other.
NOTHING = "nothing"


@dataclass(frozen=True, eq=False)
class Shard:
    """What one task stored. The data is deleted once no plan refers to this object."""

    id: int
    ordinal: int
    bucket_rows: tuple[int, ...]
    column_bytes: Mapping[str, int]


@dataclass(frozen=True)
class _Part:
    shard: Shard
    buckets: range
    rows: range
    #: Stands for the shard's own, among shards of several stages.
    ordinal: int | None = None

    @property
    def segment(self) -> Segment:
        ordinal = self.shard.ordinal if self.ordinal is None else self.ordinal
        return Segment(self.shard.id, ordinal, self.buckets, self.rows.start, self.rows.stop)

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == sum(self.shard.bucket_rows[self.buckets.start : self.buckets.stop])


@dataclass(frozen=True, eq=False)
class Stored(Source):
    parts: tuple[_Part, ...]
    types: Mapping[str, DataType]
    columns: Mapping[str, Column]
    #: Smaller types that hold some columns. A shuffle stores them in those.
    narrow_types: Mapping[str, DataType]
    is_arrow = True

    @staticmethod
    def of(
        shards: Sequence[Shard],
        types: Mapping[str, DataType],
        guesses: Mapping[str, Column],
        narrow_types: Mapping[str, DataType],
    ) -> "Stored":
        parts = tuple(_Part(s, range(len(s.bucket_rows)), range(sum(s.bucket_rows))) for s in shards)
        rows = max(1, sum(len(part.rows) for part in parts))
        columns = {}
        for name, column_type in types.items():
            length = sum(shard.column_bytes[name] for shard in shards) / rows
            varying = 16 + length * 1.3 if column_type.is_nested else text_width(length - 4)
            columns[name] = replace(guesses[name], width=fixed_width(column_type) or varying, type=column_type)
        return Stored(parts, types, columns, narrow_types)

    @staticmethod
    def joined(sources: Sequence["Stored"]) -> "Stored":
        """The rows of each in turn."""
        widest = {n: max((s.columns[n] for s in sources), key=lambda c: c.width) for n in sources[0].columns}
        parts = tuple(part for source in sources for part in source.parts)
        narrow = {n: t for n, t in sources[0].narrow_types.items() if all(s.narrow_type(n) == t for s in sources)}
        return Stored(parts, sources[0].types, widest, narrow)

    @staticmethod
    def chained(sources: Sequence["Stored"]) -> "Stored":
        """Like `joined`, for the rows of different stages. Their positions rise from one source to the next."""
        whole = Stored.joined(sources)
        rows = [source.rows + 1 for source in sources]
        columns = {
            name: replace(
                c, width=sum(n * s.columns[name].width for n, s in zip(rows, sources, strict=True)) / sum(rows)
            )
            for name, c in whole.columns.items()
        }
        return replace(whole, parts=tuple(replace(p, ordinal=n) for n, p in enumerate(whole.parts)), columns=columns)

    @property
    def label(self) -> str:
        return "stored rows"

    @cached_property
    def rows(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @property
    def schema(self) -> Mapping[str, DataType]:
        return {**self.types, POSITION: BIGINT}

    def narrow_type(self, field: str) -> DataType | None:
        return self.narrow_types.get(field)

    def statistics(self, field: str) -> Column:
        return Column(type=BIGINT) if field == POSITION else self.columns[field]

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        if not self.rows:
            return f"{stand_in(fields, self.schema)} WHERE false"
        table = inputs.add(source := self.input(fields, inputs))
        items = (f"{value} AS {name}" for name, value in self.values(fields, source, table).items())
        return f"SELECT {select_list(items)} FROM {table}"

    def input(self, fields: Mapping[str, str], inputs: QueryInputs) -> ShardInput:
        parts = [part for part in self.parts if part.rows]
        position = fresh() if POSITION in fields.values() else None
        for part in parts:
            by_position = position is not None or not part.is_whole
            inputs.shards[part.shard.id] = inputs.shards.get(part.shard.id, False) or by_position
        segments = tuple(part.segment for part in parts)
        wanted = set(fields.values())
        read = tuple((index, name) for index, name in enumerate(self.types) if name in wanted)
        return ShardInput(segments, read or ((0, NOTHING),), position)

    def values(self, fields: Mapping[str, str], source: ShardInput, table: str) -> dict[str, str]:
        """SQL for each field, over a table that has the columns of `source`."""

        def value(field: str) -> str:
            if field in self.narrow_types:
                return self.types[field].cast(f"{table}.{field}")
            return str(source.position) if field == POSITION else wire.restored(f"{table}.{field}", self.types[field])

        return {name: value(field) for name, field in fields.items()}

    def bucket_rows(self) -> list[int]:
        return [sum(rows) for rows in zip(*(part.shard.bucket_rows for part in self.parts), strict=True)]

    def in_buckets(self, buckets: range) -> "Stored":
        shards = (part.shard for part in self.parts)
        parts = (_Part(s, buckets, range(sum(s.bucket_rows[buckets.start : buckets.stop]))) for s in shards)
        return replace(self, parts=tuple(parts))

    def sliced(self, rows: range) -> "Stored":
        return replace(self, parts=tuple(self._overlap(rows)))

    def _overlap(self, rows: range) -> Iterator[_Part]:
        before = 0
        for part in self.parts:
            if inside := part.rows[max(0, rows.start - before) : max(0, rows.stop - before)]:
                yield replace(part, rows=inside)
            before += len(part.rows)

    def slices(self, count: int) -> Sequence["Stored"]:
        return [self.sliced(rows) for rows in even_ranges(range(self.rows), count)]

    def sample(self, blocks: int, rows: int) -> Sequence["Stored"]:
        return [self.sliced(part) for part in sample_ranges(range(self.rows), blocks, rows)]

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        return min(super().buffer_bytes(fields), 4 << 20)  # blocks were cut by size when they were written
