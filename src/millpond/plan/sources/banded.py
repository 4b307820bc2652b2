"""Wide rows that were stored in bands: each band has some of the columns, and all rows in the same order."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from millpond.datatype import DataType
from millpond.plan.columns import Column
from millpond.plan.sources.base import QueryInputs, Source, even_ranges, sample_ranges, stand_in
from millpond.plan.sources.stored import POSITION, Stored
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.tasks import BandsInput


@dataclass(frozen=True, eq=False)
class Banded(Source):
    bands: tuple[Stored, ...]
    is_arrow = True

    @property
    def label(self) -> str:
        return f"stored rows, in {len(self.bands)} bands of columns"

    @property
    def rows(self) -> int:
        return self.bands[0].rows

    @cached_property
    def _homes(self) -> dict[str, Stored]:
        return {field: band for band in self.bands for field in band.types} | {POSITION: self.bands[0]}

    def band_of(self, field: str) -> Stored:
        return self._homes[field]

    @cached_property
    def schema(self) -> Mapping[str, DataType]:
        return {field: data_type for band in self.bands for field, data_type in band.schema.items()}

    def statistics(self, field: str) -> Column:
        return self._homes[field].statistics(field)

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        return 2 * MiB * len(set(map(self.band_of, fields))) + super().buffer_bytes(fields)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        shares: dict[Stored, dict[str, str]] = {}
        for name, field in fields.items():
            shares.setdefault(self._homes[field], {})[name] = field
        # A row is known by its place, so a band that is made again must have its rows in the same places.
        inputs.shards.update((part.shard.id, True) for band in shares for part in band.parts if part.rows)
        if not self.rows:
            return f"{stand_in(fields, self.schema)} WHERE false"
        if len(shares) <= 1:
            return next(iter(shares), self.bands[0]).select(fields, inputs)
        read = {band: band.input(share, inputs) for band, share in shares.items()}
        table = inputs.add(BandsInput(tuple(read.values())))
        values = {n: v for band, source in read.items() for n, v in band.values(shares[band], source, table).items()}
        return f"SELECT {', '.join(f'{values[name]} AS {name}' for name in fields)} FROM {table}"

    def slices(self, count: int) -> Sequence[Source]:
        return [self._sliced(rows) for rows in even_ranges(range(self.rows), count)]

    def sample(self, blocks: int, rows: int) -> Sequence[Source]:
        return [self._sliced(part) for part in sample_ranges(range(self.rows), blocks, rows)]

    def _sliced(self, rows: range) -> "Banded":
        return Banded(tuple(band.sliced(rows) for band in self.bands))
