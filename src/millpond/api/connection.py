"""A running session's parts, put together: shared by the Python surface and the command line."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Protocol

from millpond.api.frames.messages import without_generated_sql
from millpond.api.observing.monitor import Monitor
from millpond.api.observing.progress import Progress
from millpond.cluster.runtime import Runtime
from millpond.engine.execution.statistics import Statistics
from millpond.engine.session.engine import Engine
from millpond.engine.statements.script import Scripts
from millpond.errors import MillpondError
from millpond.sqltext import identifier, literal


class Connection:
    def __init__(self, runtime: Runtime, *, progress: bool) -> None:
        self.runtime = runtime
        self.engine = Engine(runtime)
        self.scripts = Scripts(self.engine)
        self.statistics = Statistics()
        draws = progress and sys.stderr is not None and sys.stderr.isatty()
        self.progress = Progress(self.statistics, runtime.config.memory_limit, draws=draws)
        self.monitor = Monitor(runtime)
        runtime.observers += [self.statistics.observe, self.progress.observe, self.monitor.observe]

    def open_database(self, path: str | os.PathLike[str] | None) -> None:
        """New tables go there from now on. Temporary ones stay in the session's own database."""
        if path is None or (path := os.fsdecode(path)) == ":memory:":
            return
        stem = os.path.basename(path).partition(".")[0]
        name = identifier(f"{stem}_db" if stem.lower() in ("", "memory", "main", "temp", "system") else stem)
        # The session's own database stays on the path for the views of `--table`, which are not to last.
        searched = literal(f"{name}.main,memory.main")
        script = f"ATTACH {literal(os.path.abspath(path))} AS {name}; SET search_path = {searched}"
        for _ in self.scripts.run(script, None):
            pass

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            with without_generated_sql():
                yield
        except MillpondError as error:
            self.engine.actions.report(error)
            raise
        finally:
            self.progress.clear()


class Connected(Protocol):
    """A session, as its frames see it. They hold it, since it closes once nothing does."""

    def _live(self) -> Connection:
        """Raises if the session can no longer be used."""
