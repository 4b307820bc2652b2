"""Leaving a statement to DuckDB, in one task that may write to the session's databases."""

import uuid
from dataclasses import replace
from pathlib import Path

from millpond.engine.binding.reading import configure_readers
from millpond.engine.binding.tables import marked_names
from millpond.engine.binding.text_jobs import configured_job, text_job, with_tables_read
from millpond.engine.execution.tasks import TaskOptions
from millpond.engine.query import Query
from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.parameters import needs_numbers, with_numbers
from millpond.errors import QueryError
from millpond.events import Stage
from millpond.plan.duck.kinds import Definition, WholeWrite
from millpond.sqltext import literal
from millpond.tasks import Job, Parameters, Result, ToArrow


def define_whole(engine: Engine, statement: Definition, parameters: Parameters | None) -> int:
    """Returns the count of rows, for a table that is filled as it is made."""
    inspector = SnapshotInspector(engine)
    configured = configure_readers(inspector, statement.text, parameters, may_lack_files=statement.defines_macro)
    job, arrow = configured_job(inspector, configured, parameters)
    only_binds = statement.view_start is not None or statement.defines_macro
    job = replace(with_tables_read(inspector, job, only_binds=only_binds), commit_marker=commit_marker(engine))
    result = _run(engine, statement, job, None, TaskOptions(is_known=statement.is_known))
    for name in marked_names(job.sql) if only_binds else ():
        engine.tables.keep(name)
        engine.catalog.change(has_table_views=True)
    if arrow:
        engine.catalog.change(arrow_paths=inspector.snapshot.arrow_paths.union(arrow))
    return _count(result)


def write_whole(
    engine: Engine, statement: WholeWrite, parameters: Parameters | None, marker: str | None = None
) -> Query | int:
    """Returns a query of the rows that it gave, or else the count of those that it changed.

    A statement that is expected to fit, and will be split if it does not, brings its own commit `marker`.
    """
    runtime, inspector = engine.runtime, SnapshotInspector(engine)
    engine.urls.note(statement.paths)
    job = text_job(inspector, statement.text, parameters)
    if statement.returns_rows:
        job = replace(job, output=ToArrow(str(runtime.scratch.new_folder("result"))))
    stage = None
    if not statement.is_command:  # a command may checkpoint, which no transaction can
        job = replace(job, commit_marker=marker or commit_marker(engine))
        unsplit = () if marker else ((statement.label, "this statement runs as one piece"),)
        stage = Stage(runtime.new_id(), statement.label, 1, runtime.config.capacity, unsplit)
    result = _run(engine, statement, job, stage, TaskOptions(may_split=bool(marker)))
    if statement.imports:
        survey_catalog(engine)
    if statement.returns_rows and (rows := Path(str(result.folder), "rows.arrow")).exists():
        return Query.of_text(engine, f"FROM {literal(str(rows))}")
    return _count(result)


def survey_catalog(engine: Engine) -> None:
    """Note what the planner must know of tables whose definitions no statement has spelled out."""
    inspector = SnapshotInspector(engine)
    collations = "SELECT 1 FROM system.main.duckdb_tables() WHERE system.main.contains(sql, ' COLLATE ')"
    query = f"SELECT EXISTS ({collations}), EXISTS (FROM system.main.duckdb_sequences())"
    ((collates, sequences),) = inspector.ask(query, catalog=True)
    engine.catalog.allow_for(collations=collates, sequences=sequences)


def commit_marker(engine: Engine) -> str:
    return str(engine.runtime.scratch.path / f"commit-{uuid.uuid4().hex}")


def _run(
    engine: Engine, statement: Definition | WholeWrite, job: Job, stage: Stage | None, options: TaskOptions
) -> Result:
    job = replace(job, environment=replace(job.environment, writes=True))
    try:
        with engine.execution() as execution:
            return execution.run_whole(job, statement.label, stage, options)
    except QueryError as error:
        if not needs_numbers(job.parameters, str(error)):
            raise
    return _run(engine, statement, replace(job, parameters=with_numbers(job.parameters)), stage, options)


def _count(result: Result) -> int:
    return result.rows[0][0] if result.rows and isinstance(result.rows[0][0], int) else 0
