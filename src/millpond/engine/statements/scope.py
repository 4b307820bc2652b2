"""What one statement runs with: the session, and the parameters and frames that its script was given."""

import reprlib
from collections.abc import Mapping

from millpond.engine.actions.calls import UserCall, user_call
from millpond.engine.binding.text_jobs import text_job
from millpond.engine.frames.relations import Relation, Step, with_tables
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.transactions import Transactions
from millpond.errors import QueryError
from millpond.plan.duck.mentions import Mentions
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.tasks import Parameters

#: Frames by the names under which a script reads them.
Frames = Mapping[str, Relation]


@dataclass(frozen=True)
class StatementScope:
    engine: Engine
    transactions: Transactions
    parameters: Parameters | None
    frames: Frames

    def query(self, text: str) -> Query:
        """A frame that is named but not read costs nothing, so any mention will do."""
        names = Mentions.of(text).names if self.frames else frozenset()
        used = {name: frame for name, frame in self.frames.items() if name.lower() in names}
        aliases = {identifier(name): f"FROM {frame.name}" for name, frame in used.items()}
        values = f"\n-- with {reprlib.repr(self.parameters)}" if self.parameters else ""
        made_by = UserCall(text + values, user_call().place, is_sql=True)
        step = Step(
            sql=with_tables(aliases, text), parameters=self.parameters, inputs=tuple(used.values()), made_by=made_by
        )
        return Query(self.engine, step, watching=self.transactions.watching)

    def frames_in(self, text: str) -> Frames:
        """Those whose names stand where a table does."""
        read = Mentions.of(text).tables if self.frames else frozenset()
        return {name: frame for name, frame in self.frames.items() if name.lower() in read}

    def refuse_frames(self, text: str) -> None:
        """For text that goes to DuckDB as it is."""
        for name in self.frames_in(text):
            raise QueryError(
                f"the frame {name} can be read only by a query, a view, COPY or a statement that writes a table; "
                "make a view of it first"
            )

    def advances_sequence(self, query: str) -> bool:
        """A macro or a view may hide the call, so the question goes to the plan, in which those are expanded."""
        if not self.engine.catalog.snapshot().has_sequences:
            return False
        try:
            with self.engine.catalog.lock.held(write=False):
                inspector = SnapshotInspector(self.engine)
                job = text_job(inspector, f"EXPLAIN (SQL) {query}", self.parameters, only_binds=True)
                exported = inspector.answer(job)
                return Mentions.of(exported.rows[0][-1]).advances_sequence
        except QueryError as error:
            return "attached in read-only mode" in str(error).partition("\n")[0]
