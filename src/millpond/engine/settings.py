"""Statements that change a connection rather than a database: SET, USE, LOAD, ATTACH and their like.

Each is tried once in an executor, and then becomes part of the environment that every later job carries.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

from millpond.engine.state import State
from millpond.errors import QueryError
from millpond.plan.duck import dialect, syntax
from millpond.plan.duck.statements import Other
from millpond.storage.remote import is_url
from millpond.tasks import Database, Environment, Parameters, Row, ToConstant

log = logging.getLogger("millpond")

# Settings by which Millpond holds the limit, and what the user should set instead.
_OWNED = {
    **dict.fromkeys(("memory_limit", "max_memory", "operator_memory_limit"), "memory_limit"),
    **dict.fromkeys(("threads", "worker_threads", "external_threads", "async_threads"), "threads_per_worker"),
    "temp_directory": "scratch",
    "max_temp_directory_size": "disk_budget",
}
# Settings that would lock Millpond out of its own executors.
_REFUSED = {"lock_configuration", "enable_external_access", "disabled_filesystems", "enable_optimizer"}
_PLAIN_ATTACH = {"read_only", "true", "false", "type", "duckdb", ","}


def apply(state: State, statement: Other, parameters: Parameters | None) -> bool:
    """False if the statement is of another kind."""
    words = [word.word for word in statement.words]
    names = [w.value.lower() for w in statement.words[1:4] if w.word not in ("global", "session", "local")]
    name, environment = names[0] if names else "", state.environment
    is_setting = statement.kind == "SET" or (words[0] == "pragma" and name.startswith(("enable_", "disable_")))
    if is_setting and name in _OWNED:
        log.warning("SET %s is ignored: Millpond manages it, through the session's %s", name, _OWNED[name])
    elif is_setting and (name in _REFUSED or name == "disable_optimizer"):
        raise QueryError(f"the setting {name} cannot be changed in Millpond")
    elif words[0] == "use" or (is_setting and name in ("schema", "search_path")):
        ((path,),) = _try(state, f"{statement.text};\nSELECT current_setting('search_path')")
        state.change(replace(environment, search_path=path))
    elif words[:2] == ["set", "variable"]:
        _log(state, _frozen_variable(state, statement, parameters))
    elif is_setting or statement.kind == "LOAD" or (words[0] in ("create", "drop") and "secret" in words[:5]):
        _log(state, statement.text)
        if words[0] == "load":
            ((aggregates, volatile),) = state.ask(dialect.FUNCTIONS_QUERY)
            state.built_in = dialect.Functions(frozenset(aggregates), frozenset(volatile))
    elif words[0] == "attach":
        state.change(_attached(state, statement))
    elif words[0] == "detach":
        _try(state, statement.text)
        kept = tuple(d for d in environment.databases if d.name.lower() != statement.words[-1].value.lower())
        state.change(replace(environment, databases=kept))
    else:
        return False
    return True


def _try(state: State, text: str) -> Sequence[Row]:
    """Run a statement that changes what is attached, and have the executor detach afterwards."""
    return state.answer(replace(state.job(text), environment=replace(state.environment, version=None))).rows


def _log(state: State, text: str) -> None:
    environment = replace(state.environment, settings=(*state.environment.settings, text))
    state.answer(replace(state.job("SELECT 1"), environment=environment))
    state.change(environment)


def _frozen_variable(state: State, statement: Other, parameters: Parameters | None) -> str:
    """The statement with its value as a constant, so that replaying it neither repeats a query nor changes."""
    name, value = statement.words[2].text, statement.text[statement.words[3].stop :]
    ((exported,),) = state.answer(replace(state.job(value, ToConstant()), parameters=parameters)).rows
    return f"SET VARIABLE {name} = {syntax.expression_text(syntax.parse(exported)['select_list'][0])}"


def _attached(state: State, statement: Other) -> Environment:
    environment = state.environment
    listing = "SELECT database_name, path, readonly, type FROM duckdb_databases() WHERE NOT internal"
    job = state.job(f"{statement.text};\n{listing} ORDER BY database_oid DESC LIMIT 1")
    try:
        (found,) = state.answer(replace(job, environment=replace(environment, writes=True))).rows
    except QueryError as error:
        if "httpfs" not in str(error):
            raise
        raise QueryError("a database at a URL needs DuckDB's httpfs extension; install it, or copy the file") from None
    name, path, read_only, kind = found
    if any(database.name == name for database in environment.databases):
        return environment
    options = {word.word for word in statement.words if word.depth} - _PLAIN_ATTACH
    path = path or str(state.runtime.scratch.new_folder("database") / "attached.duckdb")
    path = path if is_url(path) else os.path.abspath(path)
    database = Database(name, path, read_only, statement.text if kind != "duckdb" or options else None)
    state.has_collations |= _mentions_collation(state, replace(environment, databases=(database,), search_path=""))
    return replace(environment, databases=(*environment.databases, database))


def _mentions_collation(state: State, environment: Environment) -> bool:
    job = state.job("SELECT count(*) FROM duckdb_tables() WHERE sql ILIKE '%collate%'")
    return bool(state.answer(replace(job, environment=environment)).rows[0][0])
