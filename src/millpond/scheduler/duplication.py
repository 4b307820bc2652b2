"""A second attempt at tasks that are held up, on workers that have nothing else to do."""

from functools import cache

from millpond.scheduler.attempts import Attempts
from millpond.scheduler.placement import place
from millpond.scheduler.pool import Pool
from millpond.scheduler.records import StageRecord
from millpond.scheduler.retry import MOST_MISHAPS
from millpond.scheduler.shards import Shards

# A task is late after this many times its stage's median, and this much more: starting an executor takes seconds too.
_LATE_FACTOR = 2.0
_LATE_SECONDS = 2.0


def duplicate_stragglers(now: float, pool: Pool, shards: Shards, attempts: Attempts) -> None:
    """To be called only while no task waits for room."""

    @cache
    def allowed_seconds(stage: StageRecord) -> float:
        typical = stage.typical_seconds
        return float("inf") if typical is None else _LATE_FACTOR * typical + _LATE_SECONDS

    for attempt in list(attempts.duplicable) if pool.idle_cpus else ():
        record, inputs, age = attempt.record, attempt.record.inputs, now - attempt.began
        if age < _LATE_SECONDS or not pool.idle_cpus:
            return
        if record.was_duplicated or attempt.verdict or record.mishaps >= MOST_MISHAPS:
            continue
        if not attempt.worker.is_silent and age <= allowed_seconds(record.stage):
            continue
        if inputs and (inputs.missing or inputs.is_doomed):
            attempts.restore_inputs(record)  # for a later tick: a frozen worker often holds its own tasks' inputs
            continue
        found = place(record, pool, shards.locate(inputs), avoid=attempt.worker)
        if found and not found[0].is_silent and found[0].memory >= min(record.task.memory, attempt.worker.memory):
            record.was_duplicated = True
            attempts.start(record, *found)
