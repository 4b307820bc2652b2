"""Jobs that give DuckDB the user's own text, and not SQL from a plan."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from millpond.engine.binding.arrow_files import users_arrow_table
from millpond.engine.binding.reading import ConfiguredText, configure_readers, with_causes
from millpond.engine.binding.tables import tables_in
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import QueryError
from millpond.plan.sources.ipc import Ipc
from millpond.tasks import Job, Parameters, Row, ToTypes
from millpond.tasks.questions import Find


def text_job(
    inspector: SnapshotInspector, text: str, parameters: Parameters | None, *, only_binds: bool = False
) -> Job:
    job = configured_job(inspector, configure_readers(inspector, text, parameters), parameters)[0]
    return with_tables_read(inspector, job, only_binds=only_binds)


def with_tables_read(inspector: SnapshotInspector, job: Job, *, only_binds: bool = False) -> Job:
    """With a view for each Delta or Iceberg table that its text reads."""
    if (tables := tables_in(inspector, job.sql)) is None:
        return job
    return replace(job, views={**job.views, **(tables.for_binding if only_binds else tables.for_running)})


def configured_job(
    inspector: SnapshotInspector, configured: ConfiguredText, parameters: Parameters | None
) -> tuple[Job, Mapping[str, Ipc]]:
    """The job, still without the views of tables, and the Arrow tables that it is given."""
    arrow = {name: users_arrow_table(inspector, files) for name, files in configured.arrow.items()}
    for name in inspector.snapshot.arrow_paths - set(arrow):
        # It concerns only the queries that use its view, and DuckDB will tell them.
        with contextlib.suppress(QueryError):
            arrow[name] = users_arrow_table(inspector, inspector.find(Find((name,), "arrow")).files)
    inputs = {name: table.input for name, table in arrow.items()}
    return replace(inspector.job(configured.text), parameters=parameters, inputs=inputs), arrow


def columns_of(inspector: SnapshotInspector, query: str, views: Mapping[str, str], steps: Iterable[str]) -> list[Row]:
    """Each column's name and type, from binding alone. `steps` are the queries that `views` stand in for."""
    job = text_job(inspector, query, None, only_binds=True)
    job = replace(job, output=ToTypes(), views={**job.views, **views})
    try:
        return list(inspector.answer(job).rows)
    except QueryError as error:
        raise with_causes(inspector, query, error, steps) from error.__cause__
