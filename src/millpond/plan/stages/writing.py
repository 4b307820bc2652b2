"""Writing as an operator, and the sinks that it writes to. Every stage's plan has one `Write`, at its top."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from millpond.events import FOR_PLANNER
from millpond.plan import cost
from millpond.plan.duck.reader import Plan
from millpond.plan.operators import Op, Project, Scan
from millpond.plan.shapes import shape
from millpond.plan.sources.banded import Banded
from millpond.plan.sources.base import QueryInputs
from millpond.plan.split.goal import Goal
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.tasks import Bands, Failure, Job, Result, Stream, ToRows, ToShard

# Of a task's memory, what one band of a row group may take. DuckDB holds it as rows and as pages.
_GROUP_SHARE = 1 / 6


class Sink(ABC):
    """Where rows go. Tasks deliver them between `begin` and either `commit` or `abort`."""

    #: All rows must come from one task.
    is_single = False
    #: The task that delivers the rows starts with a statement of the user's, and changes a table.
    fills_table = False

    @property
    def label(self) -> str:
        """Where the rows go, in words."""
        return "the client"

    @property
    def rearranges(self) -> bool:
        """Whether `arrange` may move rows, and so must see all partitions at once."""
        return False

    def begin(self) -> None:
        """Get ready for tasks, or raise if no rows can be taken. Readers see no change yet."""
        return

    def expect(self, op: Op) -> None:
        """Raise if it is plain beforehand that these rows cannot be taken."""
        return

    def arrange(self, plan: Plan) -> Op:
        return plan.op

    @abstractmethod
    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        """Turn a job that selects a piece's rows into one that delivers them. An attempt at it may be repeated."""

    def give_up(self, piece: Op, goal: Goal, failure: Failure) -> None:
        """Raise if it was the delivering that ran out of memory, which no split of the rows would mend."""
        return

    def stitched(self, bands: Bands) -> Bands | None:
        """How the job from `deliver` is to join these bands of its rows; None if DuckDB must have all columns."""
        return None

    def checked(self, results: Iterator[Result]) -> Iterator[Result]:
        """May raise as soon as the results so far are more than it can take."""
        return results

    def commit(self, results: Sequence[Result]) -> None:
        """Make visible, all at once, what the accepted attempts have delivered."""
        return

    def abort(self, error: BaseException) -> None:
        """Leave nothing behind, after any step has failed. It may raise an error that names the cause better."""
        return


@dataclass(frozen=True, eq=False)
class Write(Op):
    child: Op
    sink: Sink
    #: SQL that names and converts the columns for the sink. Without it they go as they are.
    items: str | None = None
    #: A consumer is waiting for the first rows.
    streams: bool = False
    #: Where `items` only names columns: each of those, and its name.
    names: Sequence[tuple[str, str]] = ()

    def _columns(self) -> tuple[str, ...]:
        return ()

    @property
    def label(self) -> str:
        return f"Write ({self.sink.label})"

    def seconds(self, goal: Goal) -> float:
        """As one task."""
        kind = "byte stored" if isinstance(self.sink, ShardSink) else "byte written"
        works = cost.work(self.child), cost.spilling(self.child, goal.room(self.child)), {kind: shape(self.child).bytes}
        return cost.TASK_SECONDS + sum(cost.seconds(work, goal.threads) for work in works)

    def completed(self, job: Job, goal: Goal) -> Job:
        """From the job that selects the rows of its input, the one that writes them."""
        sql = f"SELECT {self.items} FROM ({job.sql})" if self.items else job.sql
        job = replace(job, sql=sql, is_generated=job.is_generated and not self.sink.fills_table)
        job = self.sink.deliver(job, self.child, goal)
        if (bands := self._bands(goal)) and (bands := self.sink.stitched(bands)):
            return replace(job, bands=bands, most_threads=1)  # several might cut a band's rows into row groups
        return job

    def _bands(self, goal: Goal) -> Bands | None:
        if (scan := bare_scan(self.child)) is None or not isinstance(source := scan.source, Banded) or not self.names:
            return None
        # DuckDB tells equal names apart, and describes geometry, for the file as a whole.
        is_unique = len({name.lower() for _, name in self.names}) == len(self.names)
        if not is_unique or any(source.schema[field].holds("GEOMETRY") for field in scan.fields.values()):
            return None
        queries, widest = [], 1.0
        for _, run in itertools.groupby(self.names, lambda pair: source.band_of(scan.fields[pair[0]])):
            names, inputs = list(run), QueryInputs()
            band = replace(scan, fields={name: scan.fields[name] for name, _ in names})
            items = ", ".join(f"{column} AS {identifier(name)}" for column, name in names)
            sql = f"SELECT {items} FROM ({source.select(band.fields, inputs)})"
            queries.append(Stream(sql, inputs.named, shape(band).batch_rows()))
            widest = max(widest, shape(band).width())
        share = _GROUP_SHARE / 4**goal.failures
        return Bands(tuple(queries), source.rows, max(1, int(goal.capacity * share / widest)))


def bare_scan(op: Op) -> Scan | None:
    """The scan of which `op` merely chooses columns."""
    while isinstance(op, Project) and all(name == item.name for name, item in op.items.items()):
        op = op.child
    return op if isinstance(op, Scan) else None


class RowsSink(Sink):
    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=ToRows())


class PlannerSink(RowsSink):
    label = FOR_PLANNER


@dataclass(frozen=True)
class ShardSink(Sink):
    """The workers' stores, from which later stages read."""

    output: ToShard
    persists: bool = False

    @property
    def label(self) -> str:
        if self.output.buckets > 1:
            return f"a shuffle into {self.output.buckets} buckets"
        return "persisted" if self.persists else "stored"

    def deliver(self, job: Job, piece: Op, goal: Goal) -> Job:
        return replace(job, output=self.output)
