"""A query as its caller holds it: the user's text or frame, to be checked, explained and run any number of times.

Each of those takes its own snapshot of the session. `binding` makes the plan, and `runs` carries it out.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence

from millpond.engine.actions.actions import Title, title_of
from millpond.engine.binding.corrections import BindingCorrections
from millpond.engine.binding.queries import QueryBinding
from millpond.engine.execution.tasks import Execution, NodeLimits
from millpond.engine.frames.partitions import Shuffled
from millpond.engine.frames.relations import Blocks, Relation, Schema, Step
from millpond.engine.frames.resolver import Rows
from millpond.engine.jobs.provenance import provenance_of
from millpond.engine.output.publications import Provenance
from millpond.engine.runs.restarts import RESTARTABLE, Restarts
from millpond.engine.runs.run import QueryRun
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.plan.duck import pivots
from millpond.plan.stages.writing import RowsSink, Sink, Write
from millpond.tasks import FileStamp, Parameters, Result


class Query:
    def __init__(
        self,
        engine: Engine,
        root: Relation,
        node_limits: NodeLimits | None = None,
        watching: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """`watching` is entered around each check and run, so that a transaction hears of a failure."""
        is_head = isinstance(root, Step) and not root.is_partial
        self.engine, self._node_limits, self._watching = engine, node_limits, watching
        self.root = root if isinstance(root, Step) and is_head else Step(sql=f"FROM {root.name}", inputs=(root,))
        self._is_shuffle = isinstance(root, Shuffled)
        self._blocks, self._corrections = Blocks(self.root), BindingCorrections()
        #: By its last run.
        self.files_read: set[FileStamp] = set()

    @staticmethod
    def of_text(engine: Engine, text: str, parameters: Parameters | None = None) -> "Query":
        return Query(engine, Step(sql=text, parameters=parameters))

    def check(self) -> None:
        """Raise now what is wrong with the text. The analysis is kept for the run that usually follows."""
        if any(isinstance(relation, Step) and pivots.is_open(relation.sql) for relation in self.root.walk()):
            return  # binding it would read the pivot's values
        with self._watching(), self._preparing():
            if (binding := self._binding()).plain:
                binding.analysis()
            else:
                self.estimate()

    def schema(self) -> Schema:
        with self._preparing():
            if analyser := self._binding().plain:
                return analyser.schema()
            rows = self.estimate()[0]
            return [(name, column_type.name) for name, column_type in zip(rows.names, rows.types, strict=True)]

    def estimate(self) -> tuple[Rows, Sequence[Write]]:
        with self._preparing(), self._execution() as execution:
            return self.start(execution).estimate()

    def explain(self) -> str:
        with self.engine.catalog.lock.held(write=False), self._execution() as execution:
            return self.start(execution).explain()

    def collect(self, sink: Sink) -> list[Result]:
        """All rows reach the sink, or none."""
        with self.engine.actions.doing(self.title):
            try:
                sink.begin()
                with self._watching(), self.engine.catalog.lock.held(write=False):
                    results = list(self._results(sink, may_stream=False))
                sink.commit(results)
            except BaseException as error:
                sink.abort(error)
                raise
        return results

    def stream(self, sink: Sink) -> Generator[Result, None, None]:
        """Results as they are made. A query on tables is finished first, since those may not change under it."""
        with self._watching():
            yield from self.engine.actions.streaming(self.title, self._results(sink, may_stream=True))

    def store(self, execution: Execution) -> Rows:
        """One run that stores the partitions, which last as long as the execution. The caller holds the lock."""
        resolver = self.start(execution).resolver()
        if self._node_limits and self._is_shuffle:
            return resolver.rows(self.root.inputs[0])  # a node's shuffle is kept as it is
        return resolver.stored(resolver.rows(self.root), persists=True)

    def start(self, execution: Execution) -> QueryRun:
        """A run within a new snapshot. The caller holds the catalog's lock, and gives any error to `restarts`."""
        return QueryRun(self._binding(), execution)

    def restarts(self) -> Restarts:
        return Restarts(self._corrections)

    def provenance(self) -> Provenance:
        """That of the rows of its last run."""
        return provenance_of(self.root, self.files_read)

    def _results(self, sink: Sink, *, may_stream: bool) -> Generator[Result, None, None]:
        """Until rows have been delivered, the query can start again."""
        restarts, delivered = self.restarts(), False
        while True:
            try:
                with self._execution() as execution:
                    with self.engine.catalog.lock.held(write=False):
                        run = self.start(execution)
                        streams = may_stream and run.can_stream()
                        results = sink.checked(run.results(sink, streams=streams))
                        finished = [] if streams else list(results)
                    for result in results if streams else ():
                        delivered = delivered or result.row_count > 0
                        yield result
                break
            except RESTARTABLE as error:
                restarts.prepare(error, delivered=delivered)
        self.files_read = execution.stamps
        yield from finished

    def title(self) -> Title:
        return (self._node_limits.label, "") if self._node_limits else title_of(self.root)

    @contextlib.contextmanager
    def _preparing(self) -> Iterator[None]:
        with self.engine.actions.doing(self.title, prepares=True), self.engine.catalog.lock.held(write=False):
            yield

    def _execution(self) -> Execution:
        return self.engine.execution(node_limits=self._node_limits)

    def _binding(self) -> QueryBinding:
        return QueryBinding(SnapshotInspector(self.engine), self._blocks, self._corrections, self._column)

    def _column(self, step: Step) -> list[str]:
        return [value for result in Query(self.engine, step).collect(RowsSink()) for (value,) in result.rows]
