"""Tables from the user's program. They are copied into scratch files, and so cost none of the memory limit."""

import errno
import logging
import shutil
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from millpond.engine.binding.arrow_files import arrow_table
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import DiskBudgetError, QueryError
from millpond.executor.arrow_values import for_duckdb, losses_in_duckdb
from millpond.plan.expressions import fresh
from millpond.plan.operators import Scan
from millpond.plan.sources.ipc import Ipc
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.storage.paths.stamps import stamp

log = logging.getLogger("millpond")

_BATCH_BYTES = 2 * MiB


@dataclass(frozen=True, eq=False, kw_only=True)
class Imported(Table):
    """One file for each partition."""

    source: Ipc
    counts: tuple[int, ...]

    def recipe(self) -> object:
        return [file.path for file in self.source.files]

    def resolve(self, resolver: Resolver) -> Rows:
        source = self.source
        fields = {fresh(): field for field in source.schema}
        files = (replace(source, files=(f,), estimated_rows=n) for f, n in zip(source.files, self.counts, strict=True))
        names, types = zip(*source.columns, strict=True)
        return Rows(names, tuple(fields), types, tuple(Scan(part, fields) for part in files), Scan(source, fields))


def imported(engine: Engine, schema: pa.Schema, partitions: Iterable[Iterable[pa.RecordBatch]]) -> Imported:
    if not len(schema):
        raise QueryError("a frame needs at least one column")
    folder = engine.runtime.scratch.new_folder("frame")
    losses: set[str] = set()
    try:
        paths, counts = [], []
        for number, batches in enumerate(partitions):
            path = str(folder / f"{number}.arrows")
            counts.append(_write(path, schema, batches, losses))
            paths.append(engine.durability.keep_input(path))
        source = arrow_table(SnapshotInspector(engine), tuple(map(stamp, paths)))
        table = Imported(source=replace(source, estimated_rows=sum(counts)), counts=tuple(counts))
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskBudgetError(f"out of disk: cannot copy the table into {folder.parent}") from None
        raise
    engine.runtime.scratch.tie(folder, table)
    for loss in sorted(losses):
        log.warning("%s", loss)
    for given, (name, _) in zip(schema.names, table.source.columns, strict=True):
        if name != given:
            log.warning(
                "the column %r is read as %r: SQL's names are not empty, and differ in more than case", given, name
            )
    return table


def _write(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], losses: set[str]) -> int:
    count = 0
    with pa.ipc.new_stream(path, for_duckdb(pa.Table.from_batches([], schema)).schema) as writer:
        for batch in map(for_duckdb, batches):
            losses.update(losses_in_duckdb(batch))
            step = max(1, batch.num_rows * _BATCH_BYTES // max(1, batch.nbytes))
            for start in range(0, batch.num_rows, step):
                writer.write_batch(batch.slice(start, step))
            count += batch.num_rows
    return count
