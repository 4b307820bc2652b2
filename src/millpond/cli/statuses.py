"""Exit statuses."""

import contextlib
import sys

from millpond.errors import ConfigError, DiskBudgetError, MillpondError, OutOfMemoryError
from millpond.storage.stores.remote import redacted
from millpond.terminal import printable

STATUSES = {ConfigError: 2, OutOfMemoryError: 3, DiskBudgetError: 4}


class ScriptExit(Exception):
    """The script has ended with this status, and has said why."""

    def __init__(self, status: int) -> None:
        self.status = status


def safe(text: str) -> str:
    return printable(redacted(text), keep="\n\t")


def report(error: MillpondError) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    print(f"millpond: {safe(str(error))}", file=sys.stderr)
