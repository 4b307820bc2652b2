"""Finding the Delta and Iceberg tables that a statement reads, also through views and macros."""

from typing import TYPE_CHECKING

from millpond.engine.session.inspector import SnapshotInspector
from millpond.engine.session.tables import MARK
from millpond.plan.duck.mentions import Mentions
from millpond.plan.duck.tokens import tokens

if TYPE_CHECKING:
    from millpond.engine.tables.binding import BoundTables

_DEFINITIONS = """
SELECT view_name, sql FROM system.main.duckdb_views() WHERE NOT internal AND NOT temporary
UNION ALL SELECT function_name, macro_definition FROM system.main.duckdb_functions()
WHERE NOT internal AND macro_definition IS NOT NULL
"""


def marked_names(text: str) -> list[str]:
    words = tokens(text) if f'"{MARK}' in text else ()
    return [word.value for word in words if word.text.startswith(f'"{MARK}')]


def tables_in(inspector: SnapshotInspector, text: str) -> "BoundTables | None":
    texts = [text]
    if inspector.snapshot.has_table_views:
        waiting = definitions(inspector)
        for each in texts:  # which grows
            mentions = Mentions.of(each)
            used = {name for name, _ in waiting} & (mentions.names | mentions.strings)
            texts += [definition for name, definition in waiting if name in used]
            waiting = [pair for pair in waiting if pair[0] not in used]
    if not (names := dict.fromkeys(name for each in texts for name in marked_names(each))):
        return None
    from millpond.engine.tables.binding import BoundTables

    return BoundTables(inspector, names)


def definitions(inspector: SnapshotInspector) -> list[tuple[str, str]]:
    """The name, in lower case, and the text of each view and macro."""

    def listed() -> list[tuple[str, str]]:
        return [(name.lower(), text) for name, text in inspector.ask(_DEFINITIONS, catalog=True)]

    return inspector.engine.caches.definitions.get_or_make(inspector.snapshot.version, listed)
