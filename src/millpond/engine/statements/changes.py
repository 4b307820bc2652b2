"""Statements that change rows. A small one is DuckDB's to run; of any other the changes are found, and then applied."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace

from millpond.engine.binding.text_jobs import text_job
from millpond.engine.changes import stored
from millpond.engine.changes.applying import Applier, fits_in_place
from millpond.engine.changes.finding import ChangeQuery, finding, naming_query, returned, source_query
from millpond.engine.changes.target import DatabaseTable, describe
from millpond.engine.frames.relations import Step, with_tables
from millpond.engine.query import Query
from millpond.engine.runs.goals import first_goal
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.frames import with_empty_frames
from millpond.engine.statements.parameters import needs_numbers, parameters_for, with_numbers
from millpond.engine.statements.scope import StatementScope
from millpond.engine.statements.whole import commit_marker, write_whole
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.duck.kinds import Change
from millpond.plan.duck.mentions import Mentions
from millpond.plan.duck.reads import reads
from millpond.plan.duck.statements import parameter_names
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tokens import tokens
from millpond.plan.shapes import shape
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.tasks import Output, Parameters, Result, ToRows, ToTypes

# Databases are compressed, and their tables are taken to be no more than this many times as large.
_COMPRESSION = 8
_MAKES_ROWS = {"range", "generate_series"}


@dataclass(frozen=True)
class _SplitChange:
    table: DatabaseTable
    finding: ChangeQuery
    query: Query


def apply(scope: StatementScope, change: Change) -> Query | int | None:
    """None if it can only run as one piece. The caller holds the catalog's lock for writing."""
    engine, marker = scope.engine, commit_marker(scope.engine)
    may_try = not (first_goal(engine, None).forced or scope.frames_in(change.whole.text))
    if may_try and _is_surely_small(scope, change):
        with contextlib.suppress(OutOfMemoryError):
            return write_whole(engine, change.whole, scope.parameters, marker)
        may_try = False
    if not _is_valid(scope, change) or (split := _split(scope, change)) is None:
        if os.path.exists(marker):
            raise QueryError("the executor died while committing this statement; check whether it took effect")
        return None
    if may_try and _seems_small(scope, split):
        with contextlib.suppress(OutOfMemoryError):
            return write_whole(engine, change.whole, scope.parameters, marker)
    names = _returned_names(scope, change, split.table) if change.returning else ""
    with contextlib.ExitStack() as held:
        applier = Applier(engine, split.table, marker)
        changes, result = stored.find(engine, split.finding, split.query.root, held), None
        if change.returning:  # first, since an error in it must leave the table as it is
            rows = returned(change, split.table, changes.returned.name, split.finding.actions)
            text = f"FROM (\n{rows}\n) AS returned({names})"
            step = Step(sql=text, parameters=parameters_in(scope, text), inputs=(changes.returned,))
            result = Query(engine, stored.store(engine, step, None))
        applier.apply(changes, held)
    return result or changes.count


def explain(scope: StatementScope, change: Change) -> str:
    """The plan of the query that finds the changes."""
    split = _split(scope, change)
    return split.query.explain() if split else f"This {change.whole.label} runs as one piece."


def _is_surely_small(scope: StatementScope, change: Change) -> bool:
    """As far as can be told without a question to an executor. A view may yet hide a large file."""
    text, databases = change.whole.text, scope.engine.catalog.snapshot().environment.databases
    if (
        any(reads(text, tokens(text)))
        or scope.engine.catalog.snapshot().has_table_views
        or Mentions.of(text).calls & _MAKES_ROWS
    ):
        return False
    size = sum(os.path.getsize(each.path) for each in databases if os.path.exists(each.path))
    return fits_in_place(size * _COMPRESSION, first_goal(scope.engine, None))


def _seems_small(scope: StatementScope, split: _SplitChange) -> bool:
    goal, (rows, _) = replace(first_goal(scope.engine, None), parts=1), split.query.estimate()
    return all(goal.fits(op) and fits_in_place(shape(op).bytes, goal) for op in rows.partitions)


def _is_valid(scope: StatementScope, change: Change) -> bool:
    """If it is not, running it gives DuckDB's own error. This also checkpoints, before any row id is read."""
    try:
        text = f"EXPLAIN {with_empty_frames(scope, change.whole.text)}"
        _ask(scope, text, scope.parameters, ToRows(), writes=True)
    except QueryError as error:
        if scope.frames_in(change.whole.text):  # which would first be copied
            raise QueryError(str(error).partition("\n\nLINE ")[0]) from None
        return False
    return True


def _split(scope: StatementScope, change: Change) -> _SplitChange | None:
    inspector = SnapshotInspector(scope.engine)
    try:
        table = describe(inspector, change.table)
        if table is None or table.has_triggers or "rowid" in map(str.lower, table.order):
            return None
        source = source_query(change)
        found = finding(change, table, columns_in(scope, source) if source else ())
    except (NotUnderstood, QueryError):
        return None
    # A sequence is drawn from as the rows are applied, which is after they are returned, and in the table's schema.
    is_at_home = table.path[:2] == ("memory", "main") and not inspector.environment.search_path
    if any(change.returning or not (draw.is_default or is_at_home) for draw in found.draws):
        return None
    for text in found.queries:
        with contextlib.suppress(QueryError):
            columns_in(scope, text)
            if change.returning:
                columns_in(scope, with_tables({"found_mp_": text}, returned(change, table, "found_mp_", found.actions)))
            of_query = replace(scope, parameters=parameters_in(scope, text))
            if Mentions.of(text).advances_sequence or of_query.advances_sequence(with_empty_frames(scope, text)):
                return None
            return _SplitChange(table, found, of_query.query(text))
    return None


def _returned_names(scope: StatementScope, change: Change, table: DatabaseTable) -> str:
    query = naming_query(change, table)
    columns = _ask(scope, query, parameters_in(scope, query), ToTypes(), writes=True).rows
    return ", ".join(identifier(name) for name, _ in columns)


def columns_in(scope: StatementScope, query: str) -> list[str]:
    return [
        name for name, _ in _ask(scope, with_empty_frames(scope, query), parameters_in(scope, query), ToTypes()).rows
    ]


def _ask(
    scope: StatementScope, text: str, parameters: Parameters | None, output: Output, *, writes: bool = False
) -> Result:
    inspector = SnapshotInspector(scope.engine)
    job = text_job(inspector, text, parameters, only_binds=True)
    try:
        return inspector.answer(replace(job, output=output, environment=replace(job.environment, writes=writes)))
    except QueryError as error:
        if not needs_numbers(parameters, str(error)):
            raise
    return _ask(scope, text, with_numbers(parameters), output, writes=writes)


def parameters_in(scope: StatementScope, query: str) -> Parameters | None:
    """Those of a query that is made of the statement's parts."""
    given = scope.parameters
    if given is not None and not isinstance(given, Mapping):
        given = {str(number): each for number, each in enumerate(given, 1)}
    return parameters_for(parameter_names(query), given) if given else None
