"""Definitions: statements that create, alter or drop something in the catalog, and Python functions for SQL."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from millpond.engine.session.engine import Engine
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements import settings
from millpond.engine.statements.frames import with_frames
from millpond.engine.statements.indexes import blaming_indexes
from millpond.engine.statements.scope import StatementScope
from millpond.engine.statements.whole import define_whole, survey_catalog
from millpond.errors import QueryError
from millpond.plan.duck.collations import mentions_collation
from millpond.plan.duck.kinds import Definition
from millpond.plan.duck.mentions import Mentions
from millpond.sqltext import identifier, literal
from millpond.tasks import SqlFunction


def apply(scope: StatementScope, definition: Definition) -> int:
    expect(scope.engine, definition)
    if (start := definition.view_start) is not None:
        with with_frames(scope, definition.text[start:]) as query:
            return define_whole(
                scope.engine, replace(definition, text=definition.text[:start] + query), scope.parameters
            )
    scope.refuse_frames(definition.text)
    with blaming_indexes(scope.engine, definition):
        rows = define_whole(scope.engine, definition, scope.parameters)
    note_collations(scope.engine, definition, [definition.text])
    return rows


def note_collations(engine: Engine, definition: Definition, texts: Iterable[str]) -> None:
    """A computed column takes on the collation of its values, which a frame or a string of SQL may have given them.

    The catalog shows that of a column, but not of its elements, so the `texts` that made the rows are searched too.
    """
    if not definition.is_known and not engine.catalog.snapshot().has_collations:
        engine.catalog.allow_for(collations=any(map(mentions_collation, texts)))
        survey_catalog(engine)


def expect(engine: Engine, definition: Definition) -> None:
    """Note what later queries must allow for."""
    engine.catalog.allow_for(collations=definition.collates, sequences=definition.is_sequence)
    if definition.temporary is not None:
        snapshot, name = engine.catalog.snapshot(), definition.temporary.lower()
        settings.use(engine, snapshot.environment.search_path, {name})
        engine.catalog.change(temporaries=snapshot.temporaries | {name})


def define_views(engine: Engine, views: Mapping[str, str], script: str) -> None:
    """Create those that a script might use. Binding one reads its files, and the others may be damaged.

    Only a view that is plainly read must bind.
    """
    mentions = Mentions.of(script if views else "")
    names = list(filter(mentions.may_use, views))

    def define(some: Iterable[str]) -> None:
        text = ";\n".join(f"CREATE VIEW {identifier(name)} AS {views[name]}" for name in some)
        define_whole(engine, Definition(text, "CREATE", is_known=True, view_start=0), None)

    if names[1:]:
        with contextlib.suppress(QueryError):  # one write for all is far quicker, but does not say which failed
            return define(names)
    for name in names:
        try:
            define([name])
        except QueryError as error:
            if name.lower() in mentions.tables:
                raise QueryError(str(error).partition("\n\nLINE ")[0]) from None


def define_function(engine: Engine, function: SqlFunction) -> None:
    """It may replace an earlier Python function of its name, but no other."""
    with engine.catalog.lock.held(write=True):
        inspector, name = SnapshotInspector(engine), function.name
        listing = f"SELECT count(*) FROM system.main.duckdb_functions() WHERE function_name = {literal(name)}"
        if name not in inspector.snapshot.python_functions and inspector.ask(listing, catalog=True) != ((0,),):
            raise QueryError(f"a function named {name} already exists; choose another name")
        functions = (*(known for known in inspector.environment.functions if known.name != name), function)
        environment = replace(inspector.environment, functions=functions)
        inspector.answer(replace(inspector.job("SELECT 1"), environment=environment))
        engine.catalog.change_environment(functions=functions)
