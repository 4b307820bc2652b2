"""Frames whose rows stay on the workers."""

import contextlib
import contextvars
import threading
import weakref
from concurrent.futures import Future
from dataclasses import replace

from millpond.engine.actions.actions import Title
from millpond.engine.execution.tasks import Execution, NodeLimits
from millpond.engine.frames.relations import Relation, unpinned
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.query import Query
from millpond.engine.runs.restarts import RESTARTABLE
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import CancelledError, QueryError
from millpond.plan.expressions import fresh
from millpond.plan.operators import Op, Scan
from millpond.plan.split.planner import stored_source
from millpond.records import dataclass
from millpond.tasks import FileStamp


class Keeper:
    """Computes the rows in the background, and again if some are lost that their own tasks cannot bring back."""

    def __init__(self, engine: Engine, relation: Relation, node_limits: NodeLimits | None) -> None:
        self._engine, self.origin, self._node_limits = engine, unpinned(relation), node_limits
        self._lock = threading.Lock()
        self._is_cancelled = False
        self._execution: Execution | None = None
        self._version = engine.catalog.snapshot().version
        self._start(relation)

    def _start(self, relation: Relation) -> None:
        self.future: Future[Rows] = Future()
        query = Query(self._engine, relation, self._node_limits)
        arguments = self._compute, [query], query.title()
        self._engine.catalog.lock.acquire(write=False)  # now, so that no later statement comes first
        threading.Thread(
            target=contextvars.copy_context().run, args=arguments, name="millpond-persist", daemon=True
        ).start()

    def _compute(self, holder: list[Query], title: Title) -> None:
        outcome: Rows | BaseException
        try:
            with self._engine.actions.doing(lambda: title):
                outcome = self._stored(holder.pop())
        except BaseException as error:
            outcome = error.with_traceback(None)  # whose frames would keep the inputs alive
        finally:
            self._engine.catalog.lock.release(write=False)
        self.future.set_result(outcome) if isinstance(outcome, Rows) else self.future.set_exception(outcome)

    def _stored(self, query: Query) -> Rows:
        restarts = query.restarts()
        while True:
            execution = self._execution = self._engine.execution(self._node_limits)
            execution.is_kept, execution.is_cancelled = True, self._is_cancelled
            try:
                with contextlib.ExitStack() as undo:
                    undo.callback(execution.end)
                    rows = query.store(execution)
                    if not self._is_cancelled:
                        undo.pop_all()
                    return rows
            except RESTARTABLE as error:
                restarts.prepare(error)

    @property
    def stamps(self) -> set[FileStamp]:
        """The files that the rows were made from."""
        return self._execution.stamps if self._execution else set()

    def rows(self) -> Rows:
        """Waits until they are there."""
        with self._lock:
            if not self._is_cancelled and self.future.done() and not self.future.exception():
                self._restart_if_lost()
            future = self.future
        if not self._is_cancelled:
            future.exception()
        if self._is_cancelled:
            raise CancelledError("the persisted frame was cancelled")
        return future.result()

    def _restart_if_lost(self) -> None:
        execution = self._execution
        assert execution
        if not self._engine.runtime.lost_shards.intersection(_shards(self.future.result())):
            return
        execution.end()
        if execution.has_read_catalog and self._engine.catalog.snapshot().version != self._version:
            raise QueryError("a persisted frame was lost, and the session's tables have changed since it was made")
        SnapshotInspector(self._engine).verify(execution.stamps)
        self._start(self.origin)

    def cancel(self) -> None:
        """Takes no lock, so that the garbage collector may call it."""
        self._is_cancelled = True
        if self._execution:
            self._execution.cancel()


@dataclass(frozen=True, eq=False, kw_only=True)
class Persisted(Table):
    """The rows are deleted once nothing refers to this object."""

    keeper: Keeper

    @staticmethod
    def of(engine: Engine, relation: Relation, node_limits: NodeLimits | None = None) -> "Persisted":
        table = Persisted(keeper=Keeper(engine, relation, node_limits))
        weakref.finalize(table, table.keeper.cancel).atexit = False
        return table

    def lineage(self) -> Relation:
        return _Again(name=self.name, inputs=(self.keeper.origin,))

    def resolve(self, resolver: Resolver) -> Rows:
        if not resolver.backend.runs_stages and not self.keeper.future.done():
            return resolver.stored(resolver.elsewhere(self.keeper.origin))
        return _renamed(self.keeper.rows())


@dataclass(frozen=True, eq=False, kw_only=True)
class _Again(Table):
    """Its input's rows, under the name of the persisted frame that once held them."""

    def resolve(self, resolver: Resolver) -> Rows:
        return resolver.rows(self.inputs[0])


def _shards(rows: Rows) -> list[int]:
    assert isinstance(rows.together, Scan)
    return [part.shard.id for part in stored_source(rows.together).parts]


def _renamed(rows: Rows) -> Rows:
    """Column names are unique in a plan, and one query may read frames that were persisted from each other."""
    names = {name: fresh() for name in rows.columns}

    def scan(op: Op | None) -> Scan:
        assert isinstance(op, Scan)
        return replace(op, fields={new: op.fields[old] for old, new in names.items()})

    columns = tuple(names[name] for name in rows.columns)
    return replace(rows, columns=columns, partitions=tuple(map(scan, rows.partitions)), together=scan(rows.together))
