"""The entry point. It imports little, so that a worker can start while the rest loads."""

import gc
import os
import sys
from importlib import import_module
from typing import NoReturn

from millpond import spawning


def main() -> NoReturn:
    gc.disable()  # until the command has loaded: see `spawning.loaded`
    try:
        if sys.argv[1:2] in (["sql"], ["explain"], ["run"]):
            spawning.spawn_ahead(spawning.WORKER, {})
        status = import_module("millpond.cli.commands").exit_status()
    finally:
        spawning.end_unclaimed()
    sys.stderr.flush()
    os._exit(status)  # all is cleaned up, and unloading DuckDB would take a tenth of a short run
