"""Running a command: signals, logging, and errors as exit statuses."""

import argparse
import contextlib
import errno
import io
import logging
import signal
import sys
from importlib import import_module
from types import ModuleType

from millpond.cli import arguments as grammar
from millpond.cli.statuses import STATUSES, ScriptExit, report, safe
from millpond.cluster.runtime import Runtime
from millpond.errors import DiskBudgetError, MillpondError
from millpond.spawning import end_unclaimed, loaded
from millpond.storage.jobs.journal import ending_for

# Progress is logged only for a job that has run this long, so that a quick one leaves standard error empty.
_QUIET_MILLISECONDS = 10_000


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\r\x1b[K" * sys.stderr.isatty() + f"millpond: {safe(super().format(record))}"


def exit_status() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack the data's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = grammar.parser().parse_args()
    _set_up_logging(quiet=getattr(arguments, "quiet", False))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        _run(arguments)
        sys.stdout.flush()
    except MillpondError as error:
        report(error)
        return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 1)
    except ScriptExit as ending:
        sys.stdout.flush()
        return ending.status
    except _Signalled as signalled:
        return signalled.status
    except BrokenPipeError:  # as in `millpond sql ... | head`
        pass
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        print(
            f"millpond: out of disk: cannot write {safe(error.filename or 'the result')}: {error.strerror}",
            file=sys.stderr,
        )
        return STATUSES[DiskBudgetError]
    return 0


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command == "completion":
        _command("completion").run(grammar.parser(), arguments.shell)
        return
    if arguments.command == "jobs":
        root = grammar.job_root(arguments)
        _command("jobs").run(root, arguments)
        return
    is_job = arguments.command in ("sql", "run")
    settings = grammar.settings(arguments)
    if arguments.command == "doctor":
        _command("doctor").run(settings)
        return
    with contextlib.closing(Runtime(settings)) as runtime:
        end_unclaimed()  # a cluster has its own workers
        # Imported only now, so that the workers start while DuckDB loads here.
        if arguments.command in ("sql", "explain"):
            import_module("millpond.plan.duck.syntax").start_parser()
        command = _command("sql" if arguments.command == "explain" else arguments.command)
        if is_job and settings.job_root and "job_id" not in settings.given:
            logging.getLogger("millpond").warning("to resume this job, add --job-id %s", settings.job_id)
        try:
            command.run(runtime, arguments)
        except BaseException as error:
            runtime.ending = ending_for(type(error))
            raise


def _command(name: str) -> ModuleType:
    module = import_module(f"millpond.cli.{name}")
    loaded()
    return module


def _interrupt(number: int, _frame: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # a second one must not cut the cleaning up short
        signal.signal(each, signal.SIG_IGN)
    raise _Signalled(number)


def _set_up_logging(*, quiet: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    handler.addFilter(lambda record: record.levelno > logging.INFO or record.relativeCreated > _QUIET_MILLISECONDS)
    log = logging.getLogger("millpond")
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
