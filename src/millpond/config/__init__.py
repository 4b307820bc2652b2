"""Configuration: defaults, then a TOML file, then `MILLPOND_*` variables, then arguments."""

from millpond.config.limits import CLIENT_BYTES, EXECUTOR_BYTES, Config, Thresholds, smallest_limit
from millpond.config.resolving import resolve
from millpond.config.settings import WORKER_SIDE

__all__ = ["CLIENT_BYTES", "EXECUTOR_BYTES", "WORKER_SIDE", "Config", "Thresholds", "resolve", "smallest_limit"]
