"""A history in Prometheus's text format, version 0.0.4."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from millpond.dashboard.attempts import OUTCOMES
from millpond.dashboard.findings import KINDS, findings
from millpond.dashboard.history import History
from millpond.dashboard.stages import operator

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})

_Samples = float | Iterable[tuple[Mapping[str, str], float]]


def metrics(history: History) -> str:
    with history.held():
        return "".join(line for family in _families(history) for line in _lines(*family))


def _families(history: History) -> Iterator[tuple[str, str, _Samples]]:
    """A name that ends in `_total` is a counter's; the rest are gauges."""
    memory, labels = history.memory, list(history.labels)
    workers = [
        ({"worker": history.worker_name(worker)}, sample.event) for worker, sample in sorted(memory.latest.items())
    ]
    held: Counter[str] = Counter()
    for label, size in (pair for sample in memory.latest.values() for pair in sample.by_label):
        held[operator(labels[label])] += size
    kinds = Counter(finding.kind for finding in findings(history))
    outcomes = [({"outcome": name.replace(" ", "_")}, history.outcomes[name]) for name in OUTCOMES if name != "split"]
    yield "tasks_total", "Attempts that have ended.", outcomes
    yield "tasks_running", "Attempts that are running.", len(history.running)
    yield "task_seconds_total", "Time that attempts spent in executors.", history.task_seconds
    yield "rows_total", "Rows that tasks gave.", history.rows
    yield "stored_bytes_total", "Data that tasks shuffled, stored or persisted.", history.stored_bytes
    yield "spilled_bytes_total", "Data written to disk for lack of memory.", memory.spilled_bytes
    yield "persisted_bytes", "Size of the persisted frames.", sum(history.persisted.values())
    yield "memory_limit_bytes", "The limit of all workers together.", history.config.memory_limit
    yield "memory_peak_bytes", "The highest use of all workers together.", memory.peak_bytes
    yield "worker_limit_bytes", "A worker's share of the limit.", [(name, e.limit) for name, e in workers]
    yield "worker_managed_bytes", "Stored data in memory.", [(name, e.managed) for name, e in workers]
    yield "worker_unmanaged_bytes", "All other memory.", [(name, e.used - e.managed) for name, e in workers]
    yield "worker_disk_bytes", "Scratch files.", [(name, e.disk) for name, e in workers]
    yield "operator_bytes", "Memory of running executors.", [({"operator": name}, n) for name, n in held.items()]
    yield "findings", "Findings that the dashboard shows.", [({"kind": kind}, kinds[kind]) for kind in KINDS]


def _lines(name: str, meaning: str, samples: _Samples) -> Iterator[str]:
    yield f"# HELP millpond_{name} {meaning}\n"
    yield f"# TYPE millpond_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples if isinstance(samples, Iterable) else [({}, samples)]:
        pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
        yield f"millpond_{name}{'{' + pairs + '}' if pairs else ''} {value}\n"
