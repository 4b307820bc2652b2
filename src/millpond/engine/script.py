"""Running a script: its queries are handed back, and everything else is carried out in order."""

import contextlib
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from millpond.engine import settings
from millpond.engine.execution import Wishes
from millpond.engine.limits import check_script
from millpond.engine.parameters import as_numbers, parameters_for
from millpond.engine.query import Query
from millpond.engine.relations import Relation, Step, with_tables
from millpond.engine.sinks import TableSink
from millpond.engine.state import State
from millpond.engine.writing import copy
from millpond.errors import DiskBudgetError, MillpondError, QueryError
from millpond.events import Stage
from millpond.plan.duck.statements import Copy, Fill, Other, Select, Statement, read_script
from millpond.plan.duck.tokens import tokens
from millpond.sqltext import identifier, literal
from millpond.storage.scratch import trim_database
from millpond.storage.secrets import without_secrets
from millpond.tasks import Parameters, ToArrow

_RETURNS_ROWS = {"SELECT", "PRAGMA", "CALL", "EXPLAIN", "EXECUTE"}

#: Frames by the names under which a script reads them.
Frames = Mapping[str, Relation]
_NO_FRAMES: Frames = {}


@dataclass(frozen=True)
class Outcome:
    """What a statement gave: a query not yet run, or the count of rows that it changed."""

    query: Query
    has_rows: bool
    is_last: bool


class Scripts:
    def __init__(self, state: State) -> None:
        self._state = state
        self._prepared: dict[str, str] = {}
        self._snapshot: Path | None = None

    def run(self, script: str, parameters: Parameters | None, frames: Frames = _NO_FRAMES) -> Iterator[Outcome]:
        """A query must be used before the next step is asked for, since later statements may change what it reads."""
        statements = self._statements(script)
        if not statements:
            raise QueryError("there is no statement to run")
        for number, (statement, names) in enumerate(statements, 1):
            given = parameters_for(names, parameters)
            outcome: Query | int
            match statement:
                case Select():
                    outcome = self._query(statement.query, given, frames)
                case Copy():
                    outcome = copy(self._query(statement.query, given, frames), statement)
                case Fill() | Other():
                    with self._state.statements.held(write=True):
                        try:
                            outcome = self._change(statement, given, frames)
                        except DiskBudgetError:
                            self._reclaim_disk()
                            raise
                        finally:
                            self._state.change(self._state.environment)
            has_rows = isinstance(outcome, Query)
            query = outcome if isinstance(outcome, Query) else Query.of_text(self._state, _count(outcome))
            yield Outcome(query, has_rows, number == len(statements))

    def explain(self, script: str, parameters: Parameters | None) -> str:
        """The plan of each query. Only what is needed to bind them is carried out: no data is read or written."""
        plans = []
        for statement, names in self._statements(script):
            given = parameters_for(names, parameters)
            if not isinstance(statement, Other):
                plans.append(Query.of_text(self._state, statement.query, given).explain())
            words = [word.word for word in statement.words] if isinstance(statement, Other) else []
            if isinstance(statement, Fill) and statement.head.lower().lstrip().startswith("create"):
                statement = Fill(statement.head, f"FROM (\n{statement.query}\n) LIMIT 0")
            elif not words or words[0] not in ("create", "set", "reset", "use", "load", "attach", "drop"):
                continue
            assert isinstance(statement, Fill | Other)
            # Only the session's own database may change.
            own, *attached = self._state.environment.databases
            read_only = (own, *(replace(database, read_only=True) for database in attached))
            self._state.change(replace(self._state.environment, databases=read_only))
            self._change(statement, given, {})
        return "\n\n".join(plans) or "The script has no query to plan."

    def _statements(self, script: str) -> list[tuple[Statement, set[str]]]:
        check_script(script, self._state.runtime.config.memory_limit)
        try:
            return read_script(script)
        except QueryError as error:
            raise QueryError(without_secrets(str(error), script)) from None

    def define_views(self, find: Callable[[State], Mapping[str, str]], script: str) -> None:
        """Create the views that a script might use. Binding one reads its files, and the others may be damaged."""
        check_script(script, self._state.runtime.config.memory_limit)
        views = find(self._state)
        words = {word.value.lower() for word in tokens(script)} if views else set()
        lists_all = any(word in ("show", "information_schema", "export") or "duckdb_" in word for word in words)
        for name, query in views.items():
            if lists_all or any(name.lower() in word for word in words):
                text = f"CREATE VIEW {identifier(name)} AS {query}"
                try:
                    self._whole(Other(text, "CREATE", tokens(text)), None)
                except QueryError as error:
                    if name.lower() in words:
                        raise QueryError(str(error).partition("\n\nLINE ")[0]) from None

    def _query(self, text: str, parameters: Parameters | None, frames: Frames) -> Query:
        used = _mentioned(frames, text)
        aliases = {identifier(name): f"FROM {frame.name}" for name, frame in used.items()}
        step = Step(sql=with_tables(aliases, text), parameters=parameters, inputs=tuple(used.values()))
        return Query(self._state, step)

    def _change(self, statement: Fill | Other, parameters: Parameters | None, frames: Frames) -> Query | int:
        state = self._state
        text = statement.head + statement.query if isinstance(statement, Fill) else statement.text
        state.has_collations |= "collat" in text.lower()
        if isinstance(statement, Fill):
            sink = TableSink(statement.head, state.environment, self._marker())
            (result,) = self._query(statement.query, parameters, frames).run(sink, streams=False)
            return int(result.rows[0][0]) if result.rows else 0
        words = [word.word for word in statement.words]
        if used := _mentioned(frames, text):
            raise QueryError(
                f"the frame {next(iter(used))} can be read only by a query, CREATE TABLE AS, INSERT or COPY; "
                "copy it into a table first"
            )
        if statement.kind == "TRANSACTION":
            self._transaction(words[0])
            if state.resume and words[0] in ("rollback", "abort"):
                state.resume.changes_tables(state.job(text), is_known=False)
        elif words[0] == "prepare":
            self._whole(replace(statement, text=f"{text};\nDEALLOCATE {statement.words[1].text}"), None)
            self._prepared[statement.words[1].value.lower()] = text
        elif words[0] == "deallocate":
            self._prepared.pop(statement.words[-1].value.lower(), None)
        elif words[0] == "execute" and (prepared := self._prepared.get(statement.words[1].value.lower())):
            return self._whole(replace(statement, text=f"{prepared};\n{text}"), parameters)
        elif not settings.apply(state, statement, parameters):
            return self._whole(statement, parameters)
        return 0

    def _whole(self, statement: Other, parameters: Parameters | None) -> Query | int:
        """Leave the statement to DuckDB, in one task."""
        state, words = self._state, [word.word for word in statement.words]
        returns_rows = statement.kind in _RETURNS_ROWS or "returning" in words
        job, arrow = state.text_job(statement.text, parameters)
        job = replace(job, environment=replace(job.environment, writes=True))
        if returns_rows:
            job = replace(job, output=ToArrow(str(state.runtime.scratch.new_folder("result"))))
        if statement.kind not in ("CALL", "PRAGMA", "VACUUM"):  # these may checkpoint, which no transaction can
            job = replace(job, commit_marker=self._marker())
        label = words[0].upper()
        moves_data = words[0] in ("insert", "update", "delete", "merge", "copy", "export", "execute", "with")
        unsplit = ((label, "this kind of statement runs as one piece"),)
        stage = Stage(state.runtime.new_id(), label, 1, state.runtime.config.capacity, unsplit) if moves_data else None
        try:
            with state.execution(statement.text) as execution:
                result = execution.run_whole(job, label, stage, Wishes(is_known=_only_defines(words)))
        except QueryError as error:
            if numbers := as_numbers(parameters, str(error)):
                return self._whole(statement, numbers)
            raise
        if words[0] == "create":
            state.arrow_paths |= set(arrow)
        if returns_rows and (rows := Path(str(result.folder), "rows.arrow")).exists():
            return Query.of_text(state, f"FROM {literal(str(rows))}")
        return result.rows[0][0] if result.rows and isinstance(result.rows[0][0], int) else 0

    def _transaction(self, word: str) -> None:
        """No connection outlives a task, so a transaction is a copy of the session's database to go back to."""
        own, *attached = self._state.environment.databases
        database, begins = Path(own.path), word in ("begin", "start")
        if begins == (self._snapshot is not None):
            problem = "a transaction is already active" if begins else "no transaction is active"
            raise QueryError(f"cannot {word}: {problem}")
        if self._snapshot is None:
            if any(not other.read_only for other in attached):
                raise QueryError("a transaction cannot cover attached databases; attach them READ_ONLY")
            self._snapshot = self._state.runtime.scratch.new_folder("transaction")
            for file in database.parent.glob(f"{database.name}*"):
                shutil.copyfile(file, self._snapshot / file.name)
            return
        if word in ("rollback", "abort"):
            for file in list(database.parent.glob(f"{database.name}*")):
                file.unlink()
            for file in list(self._snapshot.iterdir()):
                file.rename(database.parent / file.name)
        shutil.rmtree(self._snapshot)
        self._snapshot = None

    def _reclaim_disk(self) -> None:
        """The blocks that a failed statement wrote stay in the database file, past the last that it knows of."""
        state = self._state
        own = state.environment.databases[0]
        size = "SELECT total_blocks * block_size FROM pragma_database_size() WHERE database_name = current_database()"
        environment = replace(state.environment, databases=(own,), search_path="", writes=True)
        with contextlib.suppress(MillpondError, OSError):
            ((blocks,),) = state.answer(replace(state.job(f"CHECKPOINT; {size}"), environment=environment)).rows
            trim_database(own.path, blocks)

    def _marker(self) -> str:
        return str(self._state.runtime.scratch.path / f"commit-{uuid.uuid4().hex}")


def _only_defines(words: Sequence[str]) -> bool:
    """Whether what the statement does to the tables' rows, now or later, follows from its text."""
    fills_table = "table" in words[:5] and bool({"as", "default"} & set(words))
    return words[0] in ("create", "drop", "comment") and not fills_table


def _mentioned(frames: Frames, text: str) -> Frames:
    words = {word.value.lower() for word in tokens(text) if word.text[0] != "'"} if frames else set()
    return {name: frame for name, frame in frames.items() if name.lower() in words}


def _count(rows: int) -> str:
    return f'SELECT {rows}::BIGINT AS "Count"'
