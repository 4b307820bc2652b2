"""Changes that have been found, and are stored on the workers until they are applied."""

import contextlib

from millpond.engine.changes.finding import ACTION, ROW, Action, ChangeQuery
from millpond.engine.frames.persisted import Persisted
from millpond.engine.frames.relations import Relation, Step
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.plan.shapes import shape
from millpond.plan.stages.writing import RowsSink
from millpond.records import dataclass
from millpond.tasks import FileStamp


@dataclass(frozen=True)
class Changes:
    finding: ChangeQuery
    #: As in DuckDB, a row that is updated twice is returned twice, and one that is deleted twice, once.
    returned: Relation
    #: At most one for each row of the target.
    applied: Relation
    #: Of all that were found.
    count: int
    #: How many of them are of rows that the target has.
    existing: int
    bytes: float
    #: The files that finding them has read.
    stamps: set[FileStamp]


def store(engine: Engine, relation: Relation, held: contextlib.ExitStack | None) -> Persisted:
    """The rows are there when it returns. They last until `held` ends; without it, while anything refers to them."""
    with engine.catalog.lock.shared(), contextlib.ExitStack() as undo:
        table = Persisted.of(engine, relation)
        undo.callback(table.keeper.future.exception)
        undo.callback(table.keeper.cancel)
        table.keeper.rows()
        ending = undo.pop_all()
    if held:
        held.push(ending)
    return table


def find(engine: Engine, finding: ChangeQuery, query: Relation, held: contextlib.ExitStack) -> Changes:
    found = store(engine, query, held)
    distinct = "DISTINCT" * finding.may_repeat
    counts = f"system.main.count_star(), system.main.count({ROW}), system.main.count({distinct} {ROW})"
    with engine.catalog.lock.shared():
        (result,) = Query(engine, Step(sql=f"SELECT {counts} FROM {found.name}", inputs=(found,))).collect(RowsSink())
    ((count, existing, rows),) = result.rows
    applied: Relation = found
    returned: Relation = found
    if rows < existing:
        once = f"SELECT DISTINCT ON ({ROW}) * FROM {found.name} WHERE {ROW} IS NOT NULL"
        once += f" ORDER BY {ROW}, {ACTION} ASC" if Action.DELETE in finding.actions else ""
        text = f"({once}) UNION ALL FROM {found.name} WHERE {ROW} IS NULL"
        applied = store(engine, Step(sql=text, inputs=(found,)), held)
        deletes = f"{ACTION} = {Action.DELETE}"
        text = f"FROM {found.name} WHERE NOT {deletes} UNION ALL FROM {applied.name} WHERE {deletes}"
        returned = Step(sql=text, inputs=(found, applied))
    size = sum(shape(part).bytes for part in found.keeper.rows().partitions)
    return Changes(finding, returned, applied, count, rows, size, found.keeper.stamps)
