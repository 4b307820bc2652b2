"""A pytest plugin that runs Polars' own tests with Millpond as their engine, and splitting forced.

POLARS_SUITE names a file for each test's outcome. With POLARS_STRICT no step may be unsplit; POLARS_ALONE sets no engine.
"""

import json
import logging
import os

import polars as pl
import pytest

import millpond as mp


class Counting(mp.PolarsEngine):
    calls = 0

    @property
    def _run(self):
        self.calls += 1
        return super()._run


class Notes(logging.Handler):
    def emit(self, record):
        said.append(record.getMessage()[:300] + (f": {record.exc_info[1]}"[:300] if record.exc_info else ""))


said = []
log = logging.getLogger("millpond")
log.setLevel(logging.DEBUG)
log.addHandler(Notes())
log.propagate = False


@pytest.fixture(scope="session")
def _engine():
    engine = Counting(strict="POLARS_STRICT" in os.environ, memory_limit="2GiB", partitions=3, threads_per_worker=1)
    with engine.session:
        yield engine


@pytest.fixture(autouse=True)
def _on_millpond(_engine, request):
    _engine.calls, request.node.engine = 0, _engine
    said.clear()
    pl.Config.set_engine_affinity(None if "POLARS_ALONE" in os.environ else _engine)
    yield
    pl.Config.set_engine_affinity(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        error = f"{call.excinfo.typename}: {call.excinfo.value}"[:400] if report.failed and call.excinfo else ""
        line = {
            "test": item.nodeid,
            "outcome": report.outcome,
            "calls": item.engine.calls,
            "error": error,
            "said": said[:3],
        }
        with open(os.environ["POLARS_SUITE"], "a") as file:
            print(json.dumps(line | {"seconds": round(report.duration, 2)}), file=file)
    return report
