"""A frame as a value: its relation, what is known of its schema and order, and deriving the next frame."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from millpond.api.connection import Connected
from millpond.api.frames.messages import renaming, with_lines_of
from millpond.engine.binding.text_jobs import columns_of
from millpond.engine.frames.relations import Relation, Schema, Step
from millpond.engine.query import Query
from millpond.engine.session.built_ins import Generated, with_built_ins
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import QueryError
from millpond.plan.duck import pivots
from millpond.plan.stages.writing import RowsSink
from millpond.records import dataclass
from millpond.sqltext import identifier

#: A schema, a way to find it that may run a user's function, or None if binding the query will tell.
LazySchema = Schema | Callable[[], Schema] | None
#: Takes a `SelectBuilder` for each frame that it reads, and gives its query. It may be called again, for other frames
#: with the same rows.
Verb = Callable[..., str]


@dataclass
class _Remembered:
    """What is costly to find out about a frame, once it has been."""

    schema: LazySchema
    query: Query | None


@dataclass(frozen=True, eq=False)
class FrameValue:
    session: Connected
    relation: Relation
    _remembered: _Remembered
    #: Whether the user sorted the rows or relied on their order.
    is_ordered: bool = False
    #: If the order was lost: the last frame that had it, and the verbs since.
    since_order: tuple["FrameValue", tuple[Verb, ...]] | None = None

    @staticmethod
    def of(
        session: Connected, relation: Relation, schema: LazySchema = None, query: Query | None = None
    ) -> "FrameValue":
        return FrameValue(session, relation, _Remembered(schema, query))

    @staticmethod
    def of_sql(session: Connected, sql: str) -> "FrameValue":
        """For a generated query that reads no other frame. It is bound now."""
        with session._live().working():
            query = Query(session._live().engine, Generated(sql=sql))
            return FrameValue.of(session, query.root, query.schema())

    @property
    def engine(self) -> Engine:
        return self.session._live().engine

    @property
    def name(self) -> str:
        """What a query calls it."""
        return self.relation.name

    @property
    def query(self) -> Query:
        kept = self._remembered
        if kept.query is None:
            kept.query = Query(self.engine, self.relation)
        return kept.query

    @property
    def lazy_schema(self) -> LazySchema:
        """For a frame with the same columns. Asking costs nothing."""
        return self._remembered.schema

    @property
    def schema(self) -> Schema:
        """Two of its columns can have the same name."""
        kept = self._remembered
        if kept.schema is None or callable(kept.schema):
            with self.working():
                kept.schema = (kept.schema or self.query.schema)()
        return kept.schema

    @property
    def columns(self) -> list[str]:
        return [name for name, _ in self.schema]

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Around anything that plans or runs its query."""
        with (
            self.session._live().working(),
            renaming(lambda: {r.name: "frame" for r in self.relation.walk()}),
            with_lines_of(self.relation),
        ):
            yield

    def over(self, relation: Relation, schema: LazySchema) -> "FrameValue":
        """Another frame of its session."""
        return FrameValue.of(self.session, relation, schema)

    def derive(self, sql: str, *others: "FrameValue") -> "FrameValue":
        """A frame for a query that reads this one and the others by their names. It is bound now."""
        schema = None if pivots.is_open(sql) else self.types_of(sql, *others)
        return self.over(self.step(sql, *others), schema)

    def step(self, sql: str, *others: "FrameValue", is_partial: bool = False) -> Generated:
        return Generated(sql=sql, inputs=self.inputs(others), is_partial=is_partial)

    def inputs(self, others: Sequence["FrameValue"]) -> tuple[Relation, ...]:
        return tuple(dict.fromkeys(frame.relation_in(self.session) for frame in (self, *others)))

    def relation_in(self, session: Connected) -> Relation:
        if self.session is not session:
            raise QueryError("frames of different sessions cannot be used together")
        return self.relation

    def types_of(self, sql: str, *others: "FrameValue") -> list[tuple[str, str]]:
        """The columns of a generated query."""
        return self.bind(with_built_ins(sql, SnapshotInspector(self.engine).shadowed), *others)

    def bind(self, sql: str, *others: "FrameValue", shown: Mapping[str, str] | None = None) -> list[tuple[str, str]]:
        """Bind a query against the frames' schemas alone, which reads no file. `shown` names them in errors."""
        engine, frames = self.engine, (self, *others)
        views = {frame.name: _empty(frame.schema) for frame in frames}
        steps = (found.sql for frame in frames for found in frame.relation.walk() if isinstance(found, Step))
        with engine.catalog.lock.held(write=False), renaming(lambda: shown or dict.fromkeys(views, "frame")):
            return columns_of(SnapshotInspector(engine), sql, views, steps)

    def rows(self) -> list[tuple[Any, ...]]:
        """For small results."""
        with self.working():
            return [row for result in self.query.collect(RowsSink()) for row in result.rows]


def _empty(schema: Schema) -> str:
    return "SELECT " + ", ".join(f"CAST(NULL AS {type_name}) AS {identifier(name)}" for name, type_name in schema)
