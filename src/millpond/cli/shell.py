"""`millpond shell`: statements from the keyboard or a pipe, in one session."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator

import duckdb

from millpond.api.connection import Connection
from millpond.api.printing import print_result
from millpond.cli.observing import observed
from millpond.cli.statuses import ScriptExit, report
from millpond.cli.tables import named_tables
from millpond.cluster.runtime import Runtime
from millpond.engine.query import Query
from millpond.engine.session.inspector import SnapshotInspector
from millpond.errors import MillpondError
from millpond.plan.duck.tokens import ends_with_semicolon, tokens
from millpond.plan.stages.writing import RowsSink
from millpond.sqltext import identifier

_LAST_WORDS = ("exit", "quit", ".exit", ".quit", "\\q")
_NAMES = """
SELECT DISTINCT unnest([table_name, column_name]) FROM system.main.duckdb_columns() WHERE NOT internal LIMIT 20000
"""


def run(runtime: Runtime, arguments: argparse.Namespace) -> None:
    """With piped statements, the status is 1 if any has failed."""
    connection, is_typed = Connection(runtime, progress=not arguments.quiet), sys.stdin.isatty()
    has_failed = False
    with observed(connection, arguments):
        queries = named_tables(arguments.tables, arguments.table)(SnapshotInspector(connection.engine))
        connection.scripts.define_views(lambda _: queries, f"SELECT {', '.join(map(identifier, queries))}")
        connection.open_database(arguments.database)
        for text in _typed(connection) if is_typed else _piped():
            if _is_last(text):
                break
            has_failed |= not _run_statements(connection, text, arguments.format or "table", is_typed)
    if has_failed and not is_typed:
        raise ScriptExit(1)


def _run_statements(connection: Connection, text: str, style: str, is_typed: bool) -> bool:
    start = time.perf_counter()
    ending = signal.signal(signal.SIGINT, signal.default_int_handler) if is_typed else signal.getsignal(signal.SIGINT)
    try:
        with connection.working():
            for step in connection.scripts.run(text, None):
                if step.has_rows:
                    print_result(step.query, style, connection.progress)
    except MillpondError as error:
        report(error)
        return False
    except KeyboardInterrupt:
        print("cancelled", file=sys.stderr)
        return False
    finally:
        signal.signal(signal.SIGINT, ending)
    if is_typed:
        print(f"({time.perf_counter() - start:.2f} s)", file=sys.stderr)
    return True


def _is_last(text: str) -> bool:
    return text.strip(" ;\n").lower() in _LAST_WORDS


def _is_whole(text: str) -> bool:
    return _is_last(text) or (";" in text and ends_with_semicolon(text))


def _piped() -> Iterator[str]:
    text = ""
    for line in sys.stdin:
        if _is_whole(text := text + line.removeprefix("\ufeff")):
            yield from [text] if tokens(text) else []
            text = ""
    yield from [text] if tokens(text) else []


def _typed(connection: Connection) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.filters import Condition
    from prompt_toolkit.history import FileHistory
    from prompt_toolkit.key_binding import KeyBindings

    class History(FileHistory):
        def store_string(self, string: str) -> None:
            if "secret" not in string.lower():
                with contextlib.suppress(OSError):
                    os.close(os.open(self.filename, os.O_CREAT, 0o600))
                    super().store_string(string)

    keys = KeyBindings()
    prompt: PromptSession[str] = PromptSession(
        "millpond> ",
        multiline=True,
        prompt_continuation="      ... ",
        history=History(os.path.expanduser("~/.millpond_history")),
        completer=WordCompleter(_names(connection), ignore_case=True),
        complete_while_typing=False,
        key_bindings=keys,
    )
    is_whole = Condition(lambda: _is_whole(prompt.default_buffer.text))
    keys.add("enter", filter=is_whole)(lambda event: event.current_buffer.validate_and_handle())
    print("End a statement with a semicolon. Tab completes, Ctrl-C cancels, Ctrl-D leaves.", file=sys.stderr)
    while True:
        try:
            yield prompt.prompt(handle_sigint=False)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _names(connection: Connection) -> Callable[[], list[str]]:
    with duckdb.connect(config={"threads": 1}) as own:
        keywords = [word.upper() for (word,) in own.sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()]

    def names() -> list[str]:
        with contextlib.suppress(MillpondError), connection.working():
            found = Query.of_text(connection.engine, _NAMES).collect(RowsSink())
            own = sorted(name for result in found for (name,) in result.rows)
            return [*(name if name.isidentifier() else identifier(name) for name in own), *keywords]
        return keywords

    return names
