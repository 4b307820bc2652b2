"""Keeping checkpoints away from a database file while a transaction's stand-in is a link to it."""

import re

from millpond.sizes import MiB
from millpond.storage.stand_ins import is_linked, log_of, unlink_from_original
from millpond.tasks import Database, Job

# Every task reads the whole log into memory. Past this size a copy of the file is the lesser cost.
_LONGEST_LOG = 32 * MiB
_CHECKPOINT = re.compile(r"(?i)\b(force_)?checkpoint\b")
_DEFERRED = {"checkpoint_threshold": "1000TB", "checkpoint_on_detach": "DISABLED"}


def prepared(job: Job) -> dict[str, str]:
    """The settings for a job's writes. One that must checkpoint gets copies."""
    if not job.environment.writes:
        return {}
    for database in _linked(job) if job.draft or _CHECKPOINT.search(job.sql) else ():
        unlink_from_original(database.path)
    # The first is the session's own, which does not outlast a crash of the machine anyway.
    syncing = {"fsync_mode": "standard"} if len(job.environment.databases) > 1 else {}
    return syncing | (_DEFERRED if _linked(job) else {})


def due(job: Job) -> tuple[Database, ...]:
    """After a job: the stand-ins that are copies, or have now become so, and have a log to take in."""
    if not job.environment.writes:
        return ()
    for database in _linked(job):
        if (log := log_of(database.path)).exists() and log.stat().st_size > _LONGEST_LOG:
            unlink_from_original(database.path)
    linked = _linked(job)
    copies = (each for each in job.environment.databases if each.original and each not in linked)
    return tuple(each for each in copies if log_of(each.path).exists())


def _linked(job: Job) -> list[Database]:
    return [each for each in job.environment.databases if each.original and is_linked(each.path, each.original)]
