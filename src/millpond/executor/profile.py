"""Where a task's time went: DuckDB's operators, and samples of users' Python."""

import contextlib
import json
import sys
from collections.abc import Iterator

import _duckdb

from millpond.executor.python.sampling import Sampler
from millpond.tasks import Profile

_NAMES = {"PYTHON_ARROW_SCAN": "ARROW_INPUT"}


class Profiler:
    """For one attempt. It does nothing unless `is_on`, and never makes the attempt fail."""

    def __init__(self, *, is_on: bool) -> None:
        self._is_on = is_on
        self._operators: dict[str, tuple[float, int]] = {}
        self._sampler: Sampler | None = None

    @contextlib.contextmanager
    def watching(self, connection: _duckdb.DuckDBPyConnection) -> Iterator[None]:
        """Around the one query of a connection. A task that calls a function on batches has several, nested."""
        with contextlib.ExitStack() as undo:
            if self._is_on and _start_timing(connection):
                undo.callback(self._stop_timing, connection)
            if self._is_on and self._sampler is None and "millpond.executor.python.calls" in sys.modules:
                self._sampler = undo.enter_context(Sampler())
            yield

    def profile(self) -> Profile:
        operators = tuple((name, seconds, rows) for name, (seconds, rows) in self._operators.items())
        return Profile(operators, tuple(self._sampler.stacks.items()) if self._sampler else ())

    def _stop_timing(self, connection: _duckdb.DuckDBPyConnection) -> None:
        with contextlib.suppress(_duckdb.Error, MemoryError, RecursionError, ValueError):
            try:
                nodes = json.loads(connection.get_profiling_information()).get("operator", [])
            finally:
                connection.disable_profiling()
            while nodes:
                node = nodes.pop()
                nodes += node.get("children", ())
                name, seconds, rows = node.get("name", ""), node.get("timing", 0), node.get("intermediate_rows", 0)
                if (name := _NAMES.get(name, name).strip()) and name != "RESULT_COLLECTOR" and (seconds or rows):
                    known = self._operators.get(name, (0, 0))
                    self._operators[name] = known[0] + seconds, known[1] + rows


def _start_timing(connection: _duckdb.DuckDBPyConnection) -> bool:
    """A session that has set up DuckDB's profiler for itself keeps it, and one that has locked its settings too."""
    try:
        if json.loads(connection.get_profiling_information()).get("result") != "disabled":
            return False
        connection.execute("SET enable_profiling = 'no_output'").fetchall()
    except (_duckdb.Error, ValueError, RecursionError):
        return False
    return True
