"""Telling whether a statement's target is a Delta or Iceberg table."""

import re
from typing import TYPE_CHECKING

from millpond.engine.binding.reading import is_catalog_name
from millpond.engine.binding.tables import definitions, marked_names
from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.statements.scope import StatementScope
from millpond.errors import QueryError
from millpond.plan.duck.kinds import Change, Fill, Statement, WholeWrite
from millpond.plan.duck.tokens import tokens

if TYPE_CHECKING:
    from millpond.engine.statements.tables import TableChange

# As DuckDB prints a view that is all of one table.
_NAME = r'(?:"(?:[^"]|"")*"|\w+)'
_WHOLE = re.compile(
    rf"CREATE VIEW (?:{_NAME}\.)*{_NAME} AS SELECT \* FROM (?P<read>{_NAME})(?: AS {_NAME})?;\s*", re.DOTALL
)


def table_change(scope: StatementScope, statement: Statement) -> "TableChange | None":
    """The target may be a path, a name in an Iceberg catalog, a frame of a table, or a view of all of one."""
    whole = statement.whole if isinstance(statement, Fill | Change) else statement
    if not isinstance(whole, WholeWrite) or not whole.changes_rows or not whole.table:
        return None
    inspector, parts = SnapshotInspector(scope.engine), [word.value for word in tokens(whole.table)[::2]]
    frame = next((each for name, each in scope.frames.items() if [name.lower()] == [p.lower() for p in parts]), None)
    if frame is not None:
        names = marked_names(getattr(frame, "sql", "")) if hasattr(frame, "handles") else []
    elif whole.table[0] == "'" or (len(parts) > 2 and is_catalog_name(inspector, ".".join(parts))):
        names = [".".join(parts)]
    else:
        views = definitions(inspector) if inspector.snapshot.has_table_views else []
        texts = [text for name, text in views if name == parts[-1].lower()]
        found = _WHOLE.fullmatch(texts[0]) if len(texts) == 1 and _is_view(inspector, whole.table) else None
        names = marked_names(found["read"]) if found else []
    if not names:
        return None
    from millpond.engine.statements.tables import TableChange
    from millpond.engine.tables.handles import handle_for

    try:
        handle = handle_for(inspector, names[0])
    except QueryError:
        if whole.table[0] != "'" or "/" in names[0]:
            raise
        return None  # the name of a DuckDB table, in single quotes
    return TableChange(scope, whole, handle) if handle else None


def _is_view(inspector: SnapshotInspector, name: str) -> bool:
    """A table of that name in another schema may be what is meant."""
    try:
        inspector.ask(f"SELECT rowid FROM {name} LIMIT 0", catalog=True)
    except QueryError:
        return True
    return False
