"""Files with a limit on their rows. DuckDB ends a file only between batches, so each is written as a partition."""

from collections.abc import Sequence
from dataclasses import fields, replace

from millpond.engine.output.sinks import FileSink
from millpond.plan.operators import Op
from millpond.plan.split.goal import Goal
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.tasks import Bands, Job
from millpond.tasks.outputs import ToCappedFiles, ToFiles

_FILE = "millpond_file_number"
_PARTITIONING = "PARTITION_BY ("


@dataclass(frozen=True, kw_only=True)
class _CappedSink(FileSink):
    most_rows: int
    open_folders = 0  # rows are numbered across folders, so those of each must come together

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        rows = f"SELECT {self.items or '*'} FROM (\n{job.sql}\n)"
        number = f"system.main.printf('%012d', (row_number() OVER () - 1) // {self.most_rows}) AS {_FILE}"
        keys = [*self.partition_by, _FILE]
        own = [option for option in self.options if not option.startswith((_PARTITIONING, "PRESERVE_ORDER"))]
        options = [*own, f"{_PARTITIONING}{', '.join(map(identifier, keys))})"]
        writer = FileSink(self.folder, self.name, options, partition_by=keys, file_size=self.file_size)
        job = writer.deliver(replace(job, sql=f"SELECT *, {number} FROM ({rows})"), piece, goal)
        assert isinstance(job.output, ToFiles)
        empty = None if self.partition_by else (f"COPY ({rows} LIMIT 0) TO", f"({', '.join(own)})")
        return replace(job, output=ToCappedFiles(self.folder, self.name, job.output.options, when_empty=empty))

    def stitched(self, bands: Bands) -> Bands | None:
        return None


def capped(sink: FileSink, most_rows: int | None) -> FileSink:
    given = {field.name: getattr(sink, field.name) for field in fields(FileSink)}
    return sink if most_rows is None else _CappedSink(**given, most_rows=most_rows)


def hive_folders(parts: Sequence[str]) -> list[str]:
    """Of the folders that a written file lies in, those that are to stay."""
    return [name for name in parts if not name.startswith(f"{_FILE}=")]
