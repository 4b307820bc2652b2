"""A history as the JSON that the page reads: all of it, or what has changed."""

import base64
import json
import time
from dataclasses import asdict
from typing import Any

from millpond.config import EXECUTOR_BYTES
from millpond.dashboard.attempts import CODES, MOST_ATTEMPTS, OUTCOMES, AttemptEntry
from millpond.dashboard.findings import findings
from millpond.dashboard.forecast import expected_end
from millpond.dashboard.history import History
from millpond.dashboard.memory import MemoryPoint
from millpond.dashboard.queries import QueryHistory
from millpond.dashboard.stages import StageHistory, operator, title, unsplit


def snapshot(history: History, revision: int = 0, attempts: int = 0, *, is_final: bool = False) -> str:
    """What came after a revision, and the attempts from a number on. Times are seconds since the history began."""
    with history.held():
        state = _state(history, revision, attempts) | {"isFinal": is_final}
    # With no "<", a text cannot end the script element that holds it, or begin a comment there.
    return json.dumps(state, separators=(",", ":")).replace("<", "\\u003c")


def _state(history: History, since: int, attempts: int) -> dict[str, Any]:
    config, memory = history.config, history.memory
    state: dict[str, Any] = {"revision": history.revision, "now": time.monotonic() - history.origin}
    if since == history.revision:
        return state
    running = _running(history)  # first, since it may add labels
    changed = [record for record in history.stages.values() if record.revision > since]
    return state | {
        "epoch": history.epoch,
        "limit": config.memory_limit,
        "capacity": config.capacity,
        "executorBytes": EXECUTOR_BYTES,
        "thresholds": asdict(config.thresholds),
        "totals": {
            "attempts": history.attempts.count,
            "outcomes": dict(history.outcomes),
            "peakBytes": memory.peak_bytes,
            "spilledBytes": memory.spilled_bytes,
            "persistedBytes": sum(history.persisted.values()),
        },
        "workerNames": dict(history.names),
        "labels": [[label, operator(label)] for label in history.labels],
        "layout": {"fields": AttemptEntry._fields, "codes": CODES, "outcomes": OUTCOMES, "most": MOST_ATTEMPTS},
        "blocks": [[first, base64.b64encode(data).decode()] for first, data in history.attempts.since(attempts)],
        "mishaps": {n: [m.message, m.was_split] for n, m in history.mishaps.items() if m.revision > since},
        "running": running,
        "stageIds": list(history.stages),
        "stages": [_stage(record, history.query_of(record)) for record in changed],
        "queryNumbers": [query.number for query in history.queries.listed],
        "queries": [_query(query, history) for query in history.queries.listed if query.revision > since],
        "replacesSamples": memory.thinned > since,
        "samples": [_sample(s, history.origin) for s in memory.samples if s.revision > since or memory.thinned > since],
        "workers": [_sample(sample, history.origin) for _, sample in sorted(memory.latest.items())],
        "operators": dict(history.operators),
        "stacks": list(history.stacks.seconds.items()) if history.stacks_revision > since else None,
        "findings": [asdict(finding) for finding in findings(history)],
    }


def _running(history: History) -> list[dict[str, Any]]:
    """A task's lane is known only when it ends. Until then it is shown in its stage's last one, or a free one."""
    taken: set[tuple[int, int]] = set()
    tasks = []
    for task in history.running.values():
        likely = record.lane if (record := history.stages.get(task.stage)) else 0
        lane = next(lane for lane in (likely, *range(len(taken) + 1)) if (task.worker, lane) not in taken)
        taken.add((task.worker, lane))
        start, label = task.time - history.origin, history.label_of(task.stage)
        tasks.append(asdict(task) | {"lane": lane, "start": start, "label": label})
    return tasks


def _query(query: QueryHistory, history: History) -> dict[str, Any]:
    stages = [] if query.ended is not None else [r for r in history.stages.values() if history.query_of(r) is query]
    return {
        "number": query.number,
        "text": query.text,
        "place": query.began_with.place,
        "state": query.state,
        "began": round(query.began, 3),
        "ended": query.ended and round(query.ended, 3),
        "expectedEnd": expected_end(stages),
        "peakBytes": query.peak_bytes,
        "error": query.error,
        "stacks": list(query.stacks.seconds.items()),
    }


def _stage(record: StageHistory, query: QueryHistory | None) -> dict[str, Any]:
    stage = record.stage
    return {
        "id": stage.id,
        "query": query.number if query else 0,
        "title": title(stage),
        "operator": operator(title(stage)),
        "state": record.state,
        "reason": record.reason,
        "output": stage.output,
        "unsplit": unsplit(stage),
        "inputs": record.inputs,
        "retryOf": record.retry_of,
        "pieces": stage.pieces,
        "done": record.done,
        "split": record.split,
        "running": record.running,
        "began": round(record.began, 3),
        "ended": round(record.ended, 3),
        "expectedEnd": record.expected_end,
        "rows": record.total.rows,
        "readBytes": record.total.read_bytes,
        "storedBytes": record.stored_bytes,
        "spilledBytes": record.spilled_bytes,
        "predictedBytes": record.predicted_bytes,
        "peakBytes": record.peak_bytes,
        "error": record.error,
        "operators": dict(record.operators),
    }


def _sample(sample: MemoryPoint, origin: float) -> list[object]:
    event = sample.event
    figures = event.limit, event.used, event.peak, event.managed, event.managed_on_disk, event.disk
    return [round(event.time - origin, 3), event.worker, *figures, sample.by_label]
