"""What in a history deserves the user's attention, each with its figures and a remedy."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from millpond.dashboard.history import History
from millpond.dashboard.stages import Load, StageHistory, title, unsplit
from millpond.records import dataclass
from millpond.sizes import MiB, format_size

KINDS = ("failure", "leak", "out_of_memory", "persisted", "spilling", "skew", "unsplit")
_MOST_OF_A_KIND = 5
_LONGEST_HEADLINE = 300

# Libraries' caches and a fragmented heap stay below this.
_LEAK_BYTES = 24 * MiB
# Less persisted data than this share of the limit goes to disk only because a task needs the room.
_PERSISTED_SHARE = 0.3
_REPEATED_SPILLS = 3
# With two pieces, the second is often a small remainder.
_SKEW_PIECES = 3
_SKEW_RATIO = 4
_SKEW_BYTES = 4 * MiB
_SKEW_ROWS = 100_000
# An executor's first task also loads libraries, which takes seconds.
_SKEW_SECONDS = 10

_MORE_MEMORY = "Raise the limit (--memory, or memory_limit=)"
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True)
class Finding:
    kind: str
    headline: str
    text: str
    remedy: str
    stages: tuple[int, ...] = ()
    #: For one that is about a whole query, its number.
    query: int = 0


def findings(history: History) -> list[Finding]:
    """The most serious kind first, and the latest few of each. The caller holds the history."""
    rules = (_failures, _leaks, _out_of_memory, _persisted, _spilling, _skew, _unsplit)
    return [finding for rule in rules for finding in list(rule(history))[-_MOST_OF_A_KIND:]]


def _failures(history: History) -> Iterator[Finding]:
    for query in (query for query in history.queries.listed if query.state == "failed"):
        where = "in task {} of stage {}".format(*query.culprit) if query.culprit else "outside any task"
        place = query.began_with.place
        yield Finding(
            "failure",
            f"Query {query.number} failed {where}: {query.error.partition(chr(10))[0][:_LONGEST_HEADLINE]}",
            f"{query.text}\n\n{query.error}",
            f"Mend what the message names{f', at {place}' if place else ''}, and run the query again.",
            query.culprit[1:] if query.culprit else (),
            query.number,
        )


def _leaked(record: StageHistory) -> bool:
    return record.leaked_bytes >= _LEAK_BYTES


def _leaks(history: History) -> Iterator[Finding]:
    for names, records in _grouped(history, lambda r: [r.functions] if _leaked(r) else []):
        name, exhausted = " or ".join(names), sum(record.exhausted for record in records)
        outcome = f", and {count(exhausted, 'task')} ran out of memory" if exhausted else ""
        yield Finding(
            "leak",
            f"The function {name} leaks memory",
            f"It left up to {format_size(max(r.leaked_bytes for r in records))} behind in an executor after its "
            f"calls had returned{outcome}. Millpond replaces an executor that has grown, and loads the function again.",
            "Look for a global list, cache or attribute that grows with each call, and bound it or clear it.",
            _ids(records),
        )


def _out_of_memory(history: History) -> Iterator[Finding]:
    for label, records in _grouped(history, lambda r: [title(r.stage)] if r.exhausted and not _leaked(r) else []):
        exhausted, killed = sum(r.exhausted for r in records), sum(r.killed for r in records)
        has_failed = any(record.state == "failed" for record in records)
        kills = f", {killed} of them killed to keep the limit" if killed else ""
        outcome = "It could not be split further." if has_failed else "The work was tried again in smaller parts."
        yield Finding(
            "out_of_memory",
            f"{label} ran out of memory",
            f"{count(exhausted, 'attempt')} ran out of memory{kills}. The predicted need was "
            f"{format_size(records[0].predicted_bytes)}, and a task has {format_size(history.config.capacity)}. "
            f"{outcome} The error was: {records[-1].error.partition(chr(10))[0]}",
            f"{_MORE_MEMORY}, use fewer workers, or make each group and value smaller.",
            _ids(records),
        )


def _persisted(history: History) -> Iterator[Finding]:
    worst, config = history.persisted_on_disk, history.config
    if min(worst.persisted, sum(history.persisted.values())) >= _PERSISTED_SHARE * config.memory_limit:
        yield Finding(
            "persisted",
            "Too much is persisted",
            f"{count(worst.frames, 'persisted frame')} held {format_size(worst.persisted)} under a limit of "
            f"{format_size(config.memory_limit)}, so at least {format_size(worst.on_disk)} of that went to disk, "
            "from where it is read at every use.",
            "Delete persisted frames that are no longer needed, and persist after filtering and selecting columns. "
            "A frame that is read only once need not be persisted.",
            _ids(record for record in history.stages.values() if record.stage.persists),
        )


def _spilling(history: History) -> Iterator[Finding]:
    config = history.config
    remedy = f"{_MORE_MEMORY}, select fewer columns, or filter earlier. Otherwise put --scratch on a fast disk."
    for label, records in _grouped(history, lambda r: [title(r.stage)] if r.spills else []):
        spills, size = sum(r.spills for r in records), sum(r.spilled_bytes for r in records)
        if spills >= _REPEATED_SPILLS or size >= config.capacity:
            yield Finding(
                "spilling",
                f"{label} spills {'repeatedly' if spills > 1 else 'more than a task can hold'}",
                f"{count(spills, 'task')} wrote {format_size(size)} to disk, because the operator's state did not "
                f"fit in the {format_size(config.capacity)} that a task has.",
                remedy,
                _ids(records),
            )
    if (between := history.memory.most_on_disk - history.persisted_on_disk.persisted) >= config.memory_limit / 2:
        yield Finding(
            "spilling",
            "Data between stages spills to disk",
            f"Up to {format_size(between)} of shuffled and stored rows were on disk at once, since they did not fit "
            f"beside the running tasks under the limit of {format_size(config.memory_limit)}.",
            remedy,
        )


def _skew(history: History) -> Iterator[Finding]:
    for record in history.stages.values():
        if record.done >= _SKEW_PIECES and (evidence := _imbalance(record)):
            yield Finding(
                "skew",
                f"{title(record.stage)} is skewed",
                f"One of the {record.done:,} pieces of stage {record.stage.id} {evidence}.",
                "Look for a key that is far more common than the rest, such as NULL or a default. Filter it out, "
                "treat it apart, or add a column to the key. Even out a frame with repartition(n, by_rows=True).",
                (record.stage.id,),
            )


def _imbalance(record: StageHistory) -> str | None:
    def others(piece: Load) -> list[float]:
        return [(total - own) / (record.done - 1) for total, own in zip(record.total, piece, strict=True)]

    piece = record.largest
    read, rows, seconds = others(piece)
    if piece.read_bytes >= max(_SKEW_BYTES, _SKEW_RATIO * read):
        return (
            f"read {format_size(piece.read_bytes)} and took {piece.seconds:.2f} s, where the others read "
            f"{format_size(read)} and took {seconds:.2f} s on average"
        )
    piece = record.slowest
    read, rows, seconds = others(piece)
    is_heavy = piece.rows >= max(_SKEW_ROWS, _SKEW_RATIO * rows) and piece.seconds >= 2 * seconds
    if is_heavy or piece.seconds >= max(_SKEW_SECONDS, _SKEW_RATIO * seconds):
        return (
            f"gave {piece.rows:,} rows and took {piece.seconds:.2f} s, where the others gave {rows:,.0f} rows and "
            f"took {seconds:.2f} s on average"
        )
    return None


def _unsplit(history: History) -> Iterator[Finding]:
    for (name, reason), records in _grouped(history, lambda r: unsplit(r.stage)):
        if peak := max(record.peak_bytes for record in records):
            yield Finding(
                "unsplit",
                f"{name} ran unsplit",
                f"It ran as one piece: {reason}. Its executor reached {format_size(peak)}, under a worker's limit of "
                f"{format_size(history.config.worker_limit)}.",
                "More workers will not speed it up, and it fails once it outgrows one task. Make its input smaller "
                "first, or write it with joins, groups or partitioned windows, which split.",
                _ids(records),
            )


def _grouped(
    history: History, keys: Callable[[StageHistory], Iterable[_Key]]
) -> Iterable[tuple[_Key, list[StageHistory]]]:
    groups = defaultdict(list)
    for record in history.stages.values():
        for key in keys(record):
            groups[key].append(record)
    return groups.items()


def _ids(records: Iterable[StageHistory]) -> tuple[int, ...]:
    return tuple(record.stage.id for record in records)[-8:]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
