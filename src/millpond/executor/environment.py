"""The variables that an executor is started with."""

import os

from millpond.sizes import GiB, MiB

#: The C library maps a block of this size by itself.
USUALLY_MAPPED = 4 * MiB
# Allocators read these once, at start, so the worker sets them for each executor that it spawns.
ENVIRONMENT = {
    "DUCKDB_JE_MALLOC_CONF": "retain:false,dirty_decay_ms:1000,muzzy_decay_ms:0",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "4",
    "MALLOC_MMAP_THRESHOLD_": str(USUALLY_MAPPED),
    "MALLOC_TRIM_THRESHOLD_": str(16 * MiB),
    "OMP_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "1",
}
#: Further ones where users' Python runs. The first tells the executor so.
PYTHON_ENVIRONMENT = {
    "_MILLPOND_RUNS_PYTHON": "1",
    "PYTHONHASHSEED": "0",
    "_RJEM_MALLOC_CONF": "retain:false,dirty_decay_ms:200,muzzy_decay_ms:0",
    "POLARS_MAX_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Room for the stacks that `exemptions` reserves.
    "GLIBC_TUNABLES": f"{os.environ.get('GLIBC_TUNABLES', '')}:glibc.pthread.stack_cache_size={2 * GiB}".lstrip(":"),
}
