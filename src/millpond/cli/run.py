"""`millpond run`: a Python script, with the default session and Polars' engine set, inside the limit."""

import argparse
import atexit
import contextlib
import importlib.abc
import importlib.machinery
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from types import ModuleType

from millpond.api import default
from millpond.api.session import Session
from millpond.cli.observing import observed
from millpond.cli.sql import write_stats
from millpond.cli.statuses import STATUSES, ScriptExit
from millpond.cluster.runtime import Runtime
from millpond.config import EXECUTOR_BYTES
from millpond.errors import ConfigError, MillpondError, OutOfMemoryError
from millpond.processes import descendants, quick_bytes
from millpond.sizes import format_size

_WATCH_SECONDS = 0.005


class _WhenPolarsLoads(importlib.abc.MetaPathFinder):
    """A script may set variables that Polars reads as it is imported, and one without Polars should not pay for it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "polars" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_take_over(module: ModuleType) -> None:
                load(module)
                _take_over()

            spec.loader.exec_module = load_and_take_over  # type: ignore[method-assign]
        return spec


def _take_over() -> None:
    from millpond.api.polars_plans.version import check_version

    check_version()
    from millpond.api.polars_plans.engine import PolarsEngine, take_over

    take_over(PolarsEngine())


def run(runtime: Runtime, arguments: argparse.Namespace) -> None:
    if not os.path.isfile(arguments.script):
        raise ConfigError(f"there is no script at {arguments.script}")
    session = Session._of(runtime, progress=not arguments.quiet)
    session._connection.open_database(arguments.database)
    default.set_default_session(session)
    if arguments.stats:
        arguments.stats = os.path.abspath(arguments.stats)  # the script may change its folder
        write_stats(arguments.stats, session._connection)
    sys.meta_path.insert(0, _WhenPolarsLoads())
    sys.argv, sys.path[0] = [arguments.script, *arguments.arguments], os.path.dirname(os.path.abspath(arguments.script))
    if not runtime.is_cluster:
        threading.Thread(target=_keep_within, args=[runtime], name="millpond-limit", daemon=True).start()
    try:
        with observed(session._connection, arguments):
            _run_script(arguments.script)
    finally:
        if arguments.stats:
            write_stats(arguments.stats, session._connection)


def _run_script(path: str) -> None:
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            print(ending.code, file=sys.stderr)
        if ending.code:
            raise ScriptExit(ending.code if isinstance(ending.code, int) else 1) from None
    except (MillpondError, BrokenPipeError):
        raise
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        raise ScriptExit(1) from None
    finally:
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread() and "ThreadPool" not in thread.name:
                thread.join()
        with contextlib.suppress(Exception):
            atexit._run_exitfuncs()


def _keep_within(runtime: Runtime) -> None:
    """Workers give way to the script, down to what they need at rest. Beyond that only its end holds the limit."""
    config, own = runtime.config, os.getpid()
    while True:
        time.sleep(_WATCH_SECONDS)
        if (held := quick_bytes(own)) < config.memory_limit / 2:
            continue
        others = sum(min(quick_bytes(pid), 2 * EXECUTOR_BYTES) for pid in descendants(own))
        if held + others > config.memory_limit * 0.9:
            print(
                f"millpond: out of memory: the script's own process holds {format_size(held)} of the limit of "
                f"{format_size(config.memory_limit)}. Eager DataFrame calls, and the result of collect(), live in that "
                "process. Keep the work lazy and end it with sink_parquet or collect_batches, or raise --memory.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(STATUSES[OutOfMemoryError])  # the workers see it, and delete the scratch files
