"""From the user's text to a plan, or else to that text as one opaque operator."""

import contextlib
import functools
import glob
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace

from millpond.engine.binding.corrections import BindingCorrections
from millpond.engine.binding.reading import ConfiguredText, configure_readers, with_causes
from millpond.engine.binding.tables import tables_in
from millpond.engine.binding.text_jobs import configured_job, with_tables_read
from millpond.engine.frames.relations import Schema, Step
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.parameters import needs_numbers, with_numbers
from millpond.errors import OutOfMemoryError, QueryError
from millpond.plan.duck import dialect, pivots
from millpond.plan.duck.long_lists import read_with_short_lists
from millpond.plan.duck.reader import Plan
from millpond.plan.duck.retype import retyped, through_views
from millpond.plan.duck.syntax import NotUnderstood
from millpond.plan.duck.tables import Bindings
from millpond.plan.expressions import fresh
from millpond.plan.memory import plan_need
from millpond.plan.operators import Opaque, Scan
from millpond.plan.sources.csv.late_values import LateValue
from millpond.plan.sources.files import list_files
from millpond.plan.sources.ipc import Ipc
from millpond.plan.sources.parquet.footers import read_footers
from millpond.plan.sources.parquet.source import Parquet
from millpond.plan.sources.placeholder import Placeholder
from millpond.plan.sources.simple import positional
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.storage.paths import stamps, table_formats
from millpond.storage.stores.remote import is_url, redacted
from millpond.tasks import Failure, FileStamp, Job, Parameters, ToTypes


@dataclass(frozen=True)
class Analysis:
    plan: Plan
    #: Runs the user's own text.
    job: Job
    stamps: tuple[FileStamp, ...]
    version: int
    #: Known only where the plan is that text, as one opaque operator.
    schema: Schema | None = None
    #: False if only a new listing can tell whether its files are the same.
    is_lasting: bool = True
    #: What its globs matched. A new file may have other types, for which the readers need other options.
    globs: Mapping[tuple[str, ...], tuple[FileStamp, ...]] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        return self.schema is not None

    def is_current(self, inspector: SnapshotInspector) -> bool:
        if not self.is_lasting:
            return False
        try:
            stamps.verify(self.stamps)
        except QueryError:
            return False
        if (
            self.version != inspector.snapshot.version
            or self.job.environment.folder != inspector.snapshot.environment.folder
        ):
            return False
        return list_files(self.globs, inspector) == self.globs


class Analyser:
    def __init__(
        self,
        inspector: SnapshotInspector,
        step: Step,
        tables: Mapping[str, Placeholder],
        corrections: BindingCorrections,
        fetch: Callable[[str], Sequence[str]],
    ) -> None:
        """`fetch` runs a query of one column, as the values of a pivot need."""
        self._inspector, self._written, self._given = inspector, step.sql, step.parameters
        self._tables, self._corrections, self._fetch = tables, corrections, fetch

    @property
    def _parameters(self) -> Parameters | None:
        return with_numbers(self._given) if self._corrections.needs_numbers else self._given

    def _configured(self) -> ConfiguredText:
        """The user's text, with pivot values listed, readers' options set, and widened CSV columns declared."""
        configured = configure_readers(self._inspector, self._written, self._parameters, self._corrections.faults)
        with contextlib.suppress(NotUnderstood):  # DuckDB will run it whole, or say what is wrong with it
            configured.text = pivots.with_listed_values(configured.text, self._fetch)
        with contextlib.suppress(NotUnderstood):
            if self._corrections.faults:
                configured.text = through_views(configured.text, self._past_faults, self._views())
            for late in self._corrections.late_values:
                configured.text = self._declared(configured, late)
        return configured

    def _listed(self, configured: ConfiguredText, calls: Sequence[Sequence[str]]) -> list[tuple[FileStamp, ...]]:
        new = [patterns for patterns in map(tuple, calls) if patterns and patterns not in configured.listings]
        self._inspector.engine.urls.note(pattern for patterns in new for pattern in patterns)
        configured.listings |= list_files(new, self._inspector)
        return [configured.listings.get(tuple(patterns), ()) for patterns in calls]

    def _declared(self, configured: ConfiguredText, late: LateValue) -> str:
        def is_scan(patterns: Sequence[str]) -> bool:
            return any(redacted(file.path) == late.path for file in self._listed(configured, [patterns])[0][:1])

        return retyped(configured.text, late.column, late.wider_type, is_scan, self._views())

    def _past_faults(self, text: str) -> str:
        return configure_readers(self._inspector, text, self._parameters, self._corrections.faults).text

    def _views(self) -> dict[str, str]:
        listing = "SELECT view_name, sql FROM system.main.duckdb_views() WHERE NOT internal"
        return {name.lower(): text for name, text in self._inspector.ask(listing, catalog=True)}

    def _job(self, configured: ConfiguredText) -> tuple[Job, Mapping[str, Ipc]]:
        job, arrow = configured_job(self._inspector, configured, self._parameters)
        return replace(job, views={name: table.view for name, table in self._tables.items()}), arrow

    def schema(self, job: Job | None = None) -> Schema:
        job = job or with_tables_read(self._inspector, self._job(self._configured())[0], only_binds=True)
        job = replace(job, output=ToTypes())
        try:
            return self._inspector.answer(job).rows
        except QueryError as error:
            headline, quotes, _ = str(error).partition("\n\nLINE ")
            if not quotes or job.sql == self._written:
                raise with_causes(self._inspector, job.sql, error) from error.__cause__
        try:  # the user's own text is the one to quote, if it fails in the same way
            self._inspector.answer(replace(job, sql=self._written))
        except QueryError as error:
            own, quotes, line = str(error).partition("\n\nLINE ")
            headline += quotes + line if own.partition("\n")[0] == headline.partition("\n")[0] else ""
        raise with_causes(self._inspector, job.sql, QueryError(headline))

    def analyse(self) -> Analysis:
        inspector, configured = self._inspector, self._configured()
        job, arrow = self._job(configured)
        if tables := tables_in(inspector, job.sql):
            job = replace(job, views={**job.views, **tables.for_binding})
        if self._corrections.is_too_deep:
            return self.as_text(job, "it is nested too deeply to split")
        views = {**job.views, **{name: table.placeholder(name) for name, table in arrow.items()}}
        export = replace(job, sql=f"EXPLAIN (SQL) {job.sql}", inputs={}, views=views, tuning=dialect.PLANNING)
        with inspector.engine.execution() as execution:
            exported = execution.outcome(export)
        if isinstance(exported, Failure) and needs_numbers(self._parameters, exported.message):
            self._corrections.needs_numbers = True
            return self.analyse()
        if isinstance(exported, Failure):  # binding the text alone raises the error, if it is the user's
            return self.as_text(job, f"DuckDB gives no plan for it ({exported.message.splitlines()[0]})")
        widened = frozenset(late.column for late in self._corrections.late_values)
        bound = {**arrow, **self._tables, **(tables.placeholders if tables else {})}
        listed = functools.partial(self._listed, configured)
        around = Bindings(
            inspector.snapshot.functions,
            inspector,
            inspector.registry,
            bound,
            inspector.snapshot.has_collations,
            widened,
            listed,
        )
        try:
            plan = read_with_short_lists(exported.rows[0][-1], around)
            plan = replace(plan, op=tables.opened(plan.op)) if tables else plan
            sources = (op.source for op in plan.op.walk() if isinstance(op, Scan))
            read_footers(source.shared for source in sources if isinstance(source, Parquet))
            plan_need(plan.op)
        except NotUnderstood as reason:
            return self.as_text(job, f"the planner does not split {reason}")
        except (LookupError, ValueError, RecursionError) as error:
            return self.as_text(job, f"the planner cannot read its plan ({error!r})")
        except (QueryError, OutOfMemoryError) as error:  # running it tells the user what matters
            if table_formats.is_refusal(error):
                raise
            return self.as_text(job, f"its inputs could not be measured ({str(error).splitlines()[0]})")
        files = tuple({file for op in plan.op.walk() if isinstance(op, Scan) for file in op.source.stamps})
        is_remote = bool(job.environment.urls) and any(is_url(file.path) for file in files)
        globs = {key: found for key, found in configured.listings.items() if any(map(glob.has_magic, key))}
        return Analysis(
            plan,
            job,
            files,
            inspector.snapshot.version,
            is_lasting=configured.is_lasting and not is_remote and not tables,
            globs=globs,
        )

    def as_text(self, job: Job, reason: str) -> Analysis:
        schema, tables = self.schema(job), self._tables.values()
        job = with_tables_read(self._inspector, job)
        columns = tuple(fresh() for _ in schema)
        parts = tuple(Scan(table, {fresh(): field for field in positional(len(table.names))}) for table in tables)
        names = tuple(f"{table.name}({', '.join(map(identifier, table.names))})" for table in tables)
        plan = Plan(Opaque(job.sql, columns, reason, parts, names, job), columns, tuple(name for name, _ in schema))
        return Analysis(plan, job, (), self._inspector.snapshot.version, schema)
