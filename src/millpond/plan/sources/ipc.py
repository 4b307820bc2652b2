"""Arrow IPC files, which DuckDB cannot read by itself."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from millpond.datatype import DataType
from millpond.plan.columns import Column, fixed_width, of_type, text_width
from millpond.plan.sources import placeholder
from millpond.plan.sources.base import Inspector, QueryInputs, Source, balanced_ranges
from millpond.plan.sources.simple import aliased, by_position
from millpond.records import dataclass
from millpond.storage.paths.names import base_name
from millpond.storage.stores.remote import redacted
from millpond.tasks import FileStamp, IpcInput
from millpond.tasks.questions import IpcSchemas

log = logging.getLogger("millpond")


def odd_files(files: Sequence[FileStamp], inspector: Inspector) -> tuple[FileStamp, ...]:
    """One of each schema that is not the first file's."""
    if len(files) == 1:
        return ()
    (_, names), *others = inspector.ask("", IpcSchemas(tuple(file.path for file in files)), files=files)
    if more := next((files[number] for number, theirs in others if set(theirs) - set(names)), None):
        log.warning("%s has other columns than %s, whose are used", redacted(more.path), redacted(files[0].path))
    return tuple(files[number] for number, _ in others)


@dataclass(frozen=True)
class Ipc(Source):
    files: tuple[FileStamp, ...]
    #: The name and type of each.
    columns: Sequence[tuple[str, DataType]]
    estimated_rows: float
    #: The mean bytes of each value whose type has no fixed width.
    length: float
    part: int = 0
    parts: int = 1
    #: The first of the whole set, where the others might order their columns otherwise.
    first: FileStamp | None = None
    odd: tuple[FileStamp, ...] = ()
    is_arrow = True

    @property
    def label(self) -> str:
        return base_name(self.files[0].path)

    @property
    def rows(self) -> float:
        return self.estimated_rows

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return self.files

    @cached_property
    def schema(self) -> Mapping[str, DataType]:
        return by_position(data_type for _, data_type in self.columns)

    @property
    def input(self) -> IpcInput:
        paths, odd = (tuple(file.path for file in files) for files in (self.files, self.odd))
        return IpcInput(paths, self.part, self.parts, self.first and self.first.path, odd)

    def placeholder(self, name: str) -> str:
        return placeholder.view(name, [column for column, _ in self.columns], list(self.schema.values()), self.rows)

    def statistics(self, field: str) -> Column:
        data_type = self.schema[field]
        return replace(of_type(data_type), width=fixed_width(data_type) or text_width(self.length))

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        inputs.stamps.update(filter(None, (self.first, *self.odd, *self.files)))
        return aliased(inputs.add(self.input), len(self.schema), fields)

    def slices(self, count: int) -> Sequence[Source]:
        total, slices = max(1, sum(file.size for file in self.files)), []
        for run in balanced_ranges([file.size for file in self.files], count):
            files = self.files[run.start : run.stop]
            share = sum(file.size for file in files) / total
            cuts = max(1, round(count * share)) if len(files) == 1 else 1
            whole = replace(self, files=files, estimated_rows=self.rows * share / cuts, parts=self.parts * cuts)
            slices += [replace(whole, part=self.part * cuts + cut) for cut in range(cuts)]
        return slices

    def of_files(self, run: range) -> Source | None:
        files = self.files[run.start : run.stop]
        share = sum(file.size for file in files) / max(1, sum(file.size for file in self.files))
        return replace(self, files=files, estimated_rows=self.rows * share)

    def sample(self, blocks: int, rows: int) -> Sequence[Source]:
        step = max(1, min(int(self.rows / rows / blocks), 1000))
        return self.slices(blocks * step)[::step] if self.rows > rows else [self]
