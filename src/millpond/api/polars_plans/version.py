"""The versions of Polars whose plans are known. It is checked before anything that another may lack is imported."""

import polars as pl

from millpond.errors import ConfigError

SUPPORTED = ("2.2",)


def check_version() -> None:
    if ".".join(pl.__version__.split(".")[:2]) not in SUPPORTED:
        known = ", ".join(f"{each}.x" for each in SUPPORTED)
        raise ConfigError(f"Millpond runs the plans of Polars {known}, but this is Polars {pl.__version__}")
