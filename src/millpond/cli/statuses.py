"""Exit statuses."""

from millpond.errors import ConfigError, DiskBudgetError, OutOfMemoryError

STATUSES = {ConfigError: 2, OutOfMemoryError: 3, DiskBudgetError: 4}


class ScriptExit(Exception):
    """The script has ended with this status, and has said why."""

    def __init__(self, status: int) -> None:
        self.status = status
