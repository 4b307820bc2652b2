"""One commit to a table: once in a job however often it runs, and on top of other writers where that is safe."""

import random
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace

from millpond.engine.frames.relations import Relation
from millpond.engine.jobs.commits import CommitTicket
from millpond.engine.jobs.provenance import provenance_of
from millpond.engine.query import Query
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.tables.handles import TableHandle, ask
from millpond.engine.tables.staging import StagedFiles
from millpond.errors import QueryError
from millpond.plan.operators import Opaque, Scan
from millpond.plan.sources.tables.files import NoFiles, TableFiles
from millpond.records import dataclass
from millpond.storage.paths.stamps import IMMUTABLE
from millpond.storage.stores.remote import reaching
from millpond.storage.tables.model import DataFile, TableDefinition, TableVersion
from millpond.storage.tables.requests import Columns, Outcome, TableCommit
from millpond.tasks import FileStamp

_MOST_TRIES = 20
_LONGEST_PAUSE_SECONDS = 2


@dataclass(frozen=True)
class TableWrite:
    handle: TableHandle
    #: The version that its rows were made for; None for a new table.
    base: TableVersion | None
    #: What the table is to be like afterwards, and the columns that it gains.
    definition: TableDefinition
    statement: str
    columns: Columns = ()
    partition_by: tuple[str, ...] = ()
    removed: frozenset[str] = frozenset()
    removes_all: bool = False


def once_in_job(
    inspector: SnapshotInspector, table: TableVersion, made_by: Relation, read: Iterable[FileStamp]
) -> CommitTicket | None:
    """None outside a job. A table's files may have been changed by this very job, so they count for less."""
    if (commits := inspector.engine.durability.commits) is None:
        return None
    own = {table.deleted_rows, *table.paths}
    others = [file for file in read if file.path not in own]
    plain = (file for file in others if file.modified != IMMUTABLE and not file.path.endswith(".arrows"))
    recipe, location = provenance_of(made_by, ()).digest, table.address.location
    whole = provenance_of(made_by, others)
    return commits.begin(location, recipe, provenance_of(made_by, plain).digest, whole, inspector.environment.settings)


def commit(
    inspector: SnapshotInspector,
    write: TableWrite,
    staged: StagedFiles,
    once: CommitTicket | None,
    conflict: Callable[[TableVersion], str | None],
) -> None:
    """`conflict` says why the write does not hold for a later version, if it does not."""
    handle, base, key = write.handle, write.base, once.key if once else f"millpond-{uuid.uuid4().hex}"
    request = TableCommit(
        base.address if base else handle.address,
        write.definition,
        write.columns,
        write.partition_by,
        tuple(staged.files),
        write.removed,
        write.removes_all,
        key,
        bool(once),
        write.statement,
    )
    staged.place()
    for attempt in range(_MOST_TRIES):
        inspector.engine.durability.confirm()
        staged.keep = True
        outcome = _committed(inspector, handle, request)
        staged.keep = outcome is Outcome.COMMITTED
        if outcome is not Outcome.OVERTAKEN:
            return
        time.sleep(random.uniform(0, min(_LONGEST_PAUSE_SECONDS, 0.01 * 2**attempt)))
        later = handle.latest(inspector)
        if later is None or (base and later.identity != base.identity):
            raise _conflict(handle, "dropped the table")
        is_as_wanted = _shape(later.definition) == _shape(write.definition)
        if not is_as_wanted and (base is None or _shape(later.definition) != _shape(base.definition)):
            raise _conflict(handle, "changed its columns, partitioning or constraints")
        if refusal := later.definition.refusals != write.definition.refusals and "changed its features":
            raise _conflict(handle, refusal)
        if reason := conflict(later):
            raise _conflict(handle, reason)
        request = replace(request, address=later.address, columns=() if is_as_wanted else write.columns)
    raise _conflict(handle, f"came first {_MOST_TRIES} times")


def _committed(inspector: SnapshotInspector, handle: TableHandle, request: TableCommit) -> Outcome:
    request = replace(request, address=replace(request.address, version=None))
    if handle.own is None:
        outcome: Outcome = ask(inspector, request)
        return outcome
    from millpond.storage.tables.iceberg import writing

    with reaching(str(handle.address), "write to"):
        return writing.commit(request, handle.own)


def _shape(definition: TableDefinition) -> object:
    return (
        [(c.name, c.type, c.id, c.is_required) for c in definition.columns],
        definition.partitioning,
        definition.constraints,
    )


def _conflict(handle: TableHandle, reason: str) -> QueryError:
    return QueryError(f"conflict in {handle.address}: a concurrent writer {reason}. Nothing was written; run it again")


def differing(base: TableVersion | None, later: TableVersion) -> set[DataFile]:
    """The files that only one of them has, or has with other rows deleted."""
    before = set(base.files if base else ())
    is_same = later.equality_deletes == (base.equality_deletes if base else ())
    return before.symmetric_difference(later.files) if is_same else before.union(later.files)


def reads_table(query: Query, table: TableVersion) -> bool:
    """As far as its plan tells; text that has none may read anything."""
    rows, stages = query.estimate()
    for op in (op for plan in (*rows.partitions, *stages) for op in plan.walk()):
        source = op.source if isinstance(op, Scan) else None
        is_table = isinstance(source, TableFiles | NoFiles) and source.table.version.identity == table.identity
        if is_table or (isinstance(op, Opaque) and op.job and op.job.views):
            return True
    return False
