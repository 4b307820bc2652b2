"""Where a query's result goes."""

import os
from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from millpond.engine.changes.indexes import IndexLoad
from millpond.engine.output.drafts import by_draft
from millpond.engine.output.stitched import as_file
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.duck.reader import Plan
from millpond.plan.operators import ROW_WISE, Op, Project, Scan, Sort, SortKey
from millpond.plan.shapes import shape
from millpond.plan.split.goal import Goal
from millpond.plan.stages.writing import Sink
from millpond.records import dataclass
from millpond.sizes import MiB, format_size
from millpond.sqltext import identifier, literal
from millpond.tasks import Bands, Environment, Failure, Job, Result, ToArrow, ToFiles, ToRows

_ROW_GROUP_ROWS = 122_880
# Of a thread's memory. It holds a row group twice, as rows and as pages, and one that waits its turn holds several.
_MOST_GROUP_SHARE = 1 / 12
# DuckDB hands freed memory back whenever that adds up to what is spare, and must then fault each group's pages in anew.
# With smaller groups a join of wide rows is a quarter quicker; but readers want them no smaller than is fair.
_USUAL_GROUP_SHARE, _FAIR_GROUP_BYTES = 1 / 30, 8 * MiB
_OPEN_FOLDERS = 8
# A file can end only after a group of rows, which in text is what is written at once. So this bounds its excess.
_GROUPS_PER_FILE = 8
# Widths are estimates, so a result is refused unseen only if it is this many times too large.
_ESTIMATE_ERROR = 4


class _StitchingArrow(Sink, ABC):
    def stitched(self, bands: Bands) -> Bands | None:
        """A batch has all bands, and so that many times fewer rows than a row group."""
        return replace(bands, group_rows=max(1, bands.group_rows // (2 * len(bands.queries))))


@dataclass(frozen=True)
class ArrowSink(_StitchingArrow):
    folder: str
    is_single: bool = False
    is_file: bool = False
    name = "rows.arrow"

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=ToArrow(self.folder, is_file=self.is_file))


@dataclass(frozen=True)
class HeldSink(_StitchingArrow):
    """Arrow that the client will hold all at once, in `room` bytes."""

    folder: str
    room: int

    def expect(self, op: Op) -> None:
        is_counted = all(isinstance(below, Scan | Project | Sort) for below in op.walk())
        if is_counted and shape(op).bytes > self.room * _ESTIMATE_ERROR:
            raise self._refusal(f"about {format_size(shape(op).bytes)}")

    def checked(self, results: Iterator[Result]) -> Iterator[Result]:
        total = 0
        for result in results:
            total += os.path.getsize(os.path.join(str(result.folder), "rows.arrow"))
            if total > self.room:
                raise self._refusal(f"over {format_size(self.room)}")
            yield result

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=ToArrow(self.folder, self.room))

    def _refusal(self, size: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"the result ({size}) is too large for this program, which has room for {format_size(self.room)} of it. "
            "Read it bit by bit with iter_batches(), or write it with write_parquet()."
        )


@dataclass(frozen=True)
class TableSink(Sink):
    """Completes a `CREATE TABLE ... AS` or an `INSERT INTO`."""

    head: str
    environment: Environment
    commit_marker: str
    #: Waits until no other query runs.
    before_writing: Callable[[], None]
    indexes: IndexLoad | None = None
    is_single = True
    fills_table = True
    label = "a table"

    def arrange(self, plan: Plan) -> Op:
        if self.indexes:
            self.indexes.expect(plan)
        return plan.op

    def give_up(self, piece: Op, goal: Goal, failure: Failure) -> None:
        if self.indexes and not os.path.exists(self.commit_marker):  # with that, the rows may be there after all
            self.indexes.blame(piece, goal)

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        self.before_writing()
        environment = replace(self.environment, writes=True)
        job = by_draft(job, self.head, piece, goal) or replace(job, sql=f"{self.head}\n{job.sql}")
        return replace(job, output=ToRows(), environment=environment, commit_marker=self.commit_marker)


@dataclass(frozen=True)
class FileSink(Sink):
    """Each task writes `name` with DuckDB's COPY, into a folder of its own under `folder`."""

    folder: str
    name: str
    #: COPY's options; or, for a COPY statement of the user's, all its text after the path.
    options: Sequence[str] | str
    is_single: bool = False
    partition_by: Sequence[str] = ()
    #: What is selected from the rows.
    items: str | None = None
    row_group_rows: int | None = None
    #: The size that the options ask for.
    file_size: int | None = None
    label = "files"
    #: Up to this many Hive folders can each have an open file. Beyond it, rows are sorted by folder first.
    open_folders = _OPEN_FOLDERS

    @property
    def rearranges(self) -> bool:
        return bool(self.partition_by)

    def arrange(self, plan: Plan) -> Op:
        """Bring each Hive folder's rows together, so that one file at a time is open and each folder gets few."""
        columns = {name.lower(): column for name, column in reversed(list(zip(plan.names, plan.columns, strict=True)))}
        if missing := [name for name in self.partition_by if name.lower() not in columns]:
            raise QueryError(f"cannot partition by {missing[0]!r}: the result's columns are {', '.join(plan.names)}")
        keys = tuple(SortKey(columns[name.lower()]) for name in self.partition_by)
        if not keys or (shape(plan.op).groups(k.column for k in keys) <= self.open_folders and not _sort_of(plan.op)):
            return plan.op
        return _sorted_first_by(plan.op, keys)

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        share = goal.capacity / (goal.fed_threads(piece) * goal.scale)
        size = min(share * _MOST_GROUP_SHARE, max(share * _USUAL_GROUP_SHARE, _FAIR_GROUP_BYTES))
        rows = int(max(1, size / (shape(piece).width() + 1)))
        tuning, options = dict(job.tuning), self.options
        if self.partition_by:
            tuning["partitioned_write_flush_threshold"] = str(min(rows, 4 * _ROW_GROUP_ROWS))
            tuning["partitioned_write_max_open_files"] = str(2 * _OPEN_FOLDERS)
        if not isinstance(options, str):
            options = list(options)
            is_parquet, byte_limits = "FORMAT parquet" in options, []
            if self.file_size:
                byte_limits.append(max(1, self.file_size // _GROUPS_PER_FILE))
            if is_parquet and goal.batch_rows:  # one thread, so the order is kept regardless
                tuning["preserve_insertion_order"] = "false"
                byte_limits.append(16 * MiB)
            elif is_parquet or self.file_size:  # text that is given only a limit in bytes crashes DuckDB
                options.append(f"ROW_GROUP_SIZE {min(rows, self.row_group_rows or _ROW_GROUP_ROWS)}")
            options += [f"ROW_GROUP_SIZE_BYTES {min(byte_limits)}"] if byte_limits else []
            options = f"({', '.join(options)})"
        query = f"SELECT {self.items} FROM (\n{job.sql}\n)" if self.items else f"\n{job.sql}\n"
        return replace(job, sql=f"COPY ({query}) TO", output=ToFiles(self.folder, self.name, options), tuning=tuning)

    def stitched(self, bands: Bands) -> Bands | None:
        return None if self.items else as_file(bands, self.name, self.options)


def copy_options(
    file_format: str,
    compression: str | None,
    partition_by: Sequence[str],
    file_size: int | None,
    *,
    keeps_order: bool = True,
) -> list[str]:
    options = {"parquet": ["FORMAT parquet"], "csv": ["FORMAT csv"], "json": ["FORMAT json"]}.get(file_format)
    options = options or ["FORMAT csv", "DELIMITER '\t'"]
    if file_format == "json" and file_size:
        options = ["FORMAT csv", "HEADER false", "QUOTE ''", "ESCAPE ''"]  # for the rows of `json_lines`
    options += [f"COMPRESSION {literal(compression)}"] if compression else []
    options += [f"PARTITION_BY ({', '.join(map(identifier, partition_by))})"] if partition_by else []
    options += [f"FILE_SIZE_BYTES {file_size}"] if file_size else []
    return options + (["PRESERVE_ORDER true"] if keeps_order and file_size and not partition_by else [])


def json_lines(partition_by: Sequence[str]) -> str:
    """Items that give each row as its line of JSON.

    DuckDB's JSON writer is its CSV writer over just these, but takes no size of a group, so its files end too late.
    """
    keys = ", ".join(map(identifier, partition_by))
    columns = f"* EXCLUDE ({keys})" if keys else "*"
    return f'system.main.to_json(system.main.struct_pack(*COLUMNS({columns}))) AS "millpond line", {keys}'


def _sort_of(op: Op) -> Sort | None:
    while isinstance(op, ROW_WISE):
        op = op.child
    return op if isinstance(op, Sort) else None


def _sorted_first_by(op: Op, keys: tuple[SortKey, ...]) -> Op:
    """The user's own order then holds within each folder."""
    sort = _sort_of(op)
    if sort is None or not {key.column for key in keys} <= set(sort.columns):
        return Sort(op, keys)
    if op is sort:
        return Sort(sort.child, (*keys, *sort.keys))
    return op.with_inputs(_sorted_first_by(op.inputs[0], keys))
