"""The errors that users see."""


class MillpondError(Exception):
    """Base of every error that Millpond raises on purpose."""


class QueryError(MillpondError):
    """The query, its input or its output path is wrong."""


class ConfigError(MillpondError):
    """A setting is wrong, or the limits are too small to start in."""


class OutOfMemoryError(MillpondError):
    """A piece of the query cannot be split further and does not fit."""


class DiskBudgetError(MillpondError):
    """Scratch files passed the disk budget, or a disk is full."""


class CancelledError(MillpondError):
    """The query was ended from outside, as by closing its session."""
