"""A dataset of pyarrow's, whose fragments executors read with pyarrow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from millpond.datatype import DataType
from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.sources.base import Comparison, QueryInputs, Source, balanced_ranges, select_list, stand_in
from millpond.records import dataclass
from millpond.tasks import DatasetInput, FileStamp


class DatasetFragment(NamedTuple):
    #: The bytes of the dataset's file in which it is pickled.
    place: range
    rows: float
    has_row_groups: bool
    #: None unless it is a local file.
    stamp: FileStamp | None


@dataclass(frozen=True, eq=False)
class ArrowDataset(Source):
    path: str
    types: Mapping[str, DataType]
    fragments: Sequence[DatasetFragment]
    #: The mean bytes of each value whose type has no fixed width.
    length: float
    #: Of a single fragment, this share of its row groups.
    part: int = 0
    parts: int = 1
    comparisons: tuple[Comparison, ...] = ()
    #: It cannot be sampled, since its smallest slice is a row group or a whole file.
    is_cheap = False
    is_arrow = True

    @property
    def label(self) -> str:
        return "Arrow dataset"

    @cached_property
    def rows(self) -> float:
        return sum(fragment.rows for fragment in self.fragments) / self.parts

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return [fragment.stamp for fragment in self.fragments if fragment.stamp]

    @property
    def schema(self) -> Mapping[str, DataType]:
        return self.types

    def statistics(self, field: str) -> Column:
        return replace(of_type(self.types[field]), width=fixed_width(self.types[field]) or text_width(self.length))

    def filtered(self, comparisons: Sequence[Comparison]) -> Source:
        new = [each for each in comparisons if each.type == self.types[each.field] and each not in self.comparisons]
        return replace(self, comparisons=(*self.comparisons, *new)) if new else self

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        if not self.fragments:
            return f"{stand_in(fields, self.types)} WHERE false"
        inputs.stamps.update(self.stamps)
        places = {field: index for index, field in enumerate(self.types)}
        # DuckDB takes no table without a column.
        read = list(dict.fromkeys(fields.values())) or [min(self.types, key=lambda f: self.statistics(f).width)]
        source = DatasetInput(
            self.path,
            range(self.fragments[0].place.start, self.fragments[-1].place.stop),
            self.part,
            self.parts,
            tuple(places[field] for field in read),
            tuple((places[each.field], each.operator, each.constant) for each in self.comparisons),
        )
        items = select_list(f"source.{field} AS {name}" for name, field in fields.items())
        return f"SELECT {items} FROM {inputs.add(source)} AS source({', '.join(read)})"

    def slices(self, count: int) -> Sequence[Source]:
        total, slices = max(1, self.rows * self.parts), []
        for run in balanced_ranges([fragment.rows for fragment in self.fragments], count):
            fragments = self.fragments[run.start : run.stop]
            can_cut = len(fragments) == 1 and fragments[0].has_row_groups
            cuts = max(1, round(count * fragments[0].rows / total)) if can_cut else 1
            whole = replace(self, fragments=fragments, parts=self.parts * cuts)
            slices += [replace(whole, part=self.part * cuts + cut) for cut in range(cuts)]
        return slices
