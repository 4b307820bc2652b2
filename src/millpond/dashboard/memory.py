"""Workers' memory over time. The latest samples are all kept; older ones are thinned, keeping the highest."""

import bisect
from dataclasses import replace
from typing import NamedTuple

from millpond.events import MemorySampled, TaskStarted

MOST_SAMPLES = 3000
_RECENT_SAMPLES = 1000
_OLD_SAMPLES = 1000
_SEARCHED_SAMPLES = 200


class MemoryPoint(NamedTuple):
    #: The history's revision when it came.
    revision: int
    event: MemorySampled
    #: The label of each running task, and the memory of its executor.
    by_label: tuple[tuple[int, int], ...]


class MemoryHistory:
    def __init__(self) -> None:
        self.samples: list[MemoryPoint] = []
        #: Of each worker that is there.
        self.latest: dict[int, MemoryPoint] = {}
        #: The revision at which samples were last thinned.
        self.thinned = 0
        #: Of all workers together.
        self.peak_bytes = self.spilled_bytes = self.most_on_disk = 0

    def add(self, sample: MemoryPoint) -> None:
        event = sample.event
        before = self.latest.pop(event.worker, None)
        self.spilled_bytes += max(0, event.spilled - (before.event.spilled if before else 0))
        # Workers report by turns, so the others are taken at their last level.
        self.peak_bytes = max(self.peak_bytes, self.total("used") + event.peak)
        self.most_on_disk = max(self.most_on_disk, self.total("managed_on_disk") + event.managed_on_disk)
        if event.limit:
            self.latest[event.worker] = sample
        self.samples.append(sample)
        if len(self.samples) > MOST_SAMPLES:
            self.samples[:-_RECENT_SAMPLES] = _thinned(self.samples[:-_RECENT_SAMPLES])
            self.thinned = sample.revision

    def add_unseen(self, task: TaskStarted, label: int, peak: int, revision: int) -> None:
        """A task so short that the only sample since its start is that of its end gets one of its own."""
        recent = range(len(self.samples) - 1, max(-1, len(self.samples) - _SEARCHED_SAMPLES), -1)
        own = (at for at in recent if self.samples[at].event.worker == task.worker)
        if (last := next(own, None)) is None or (end := self.samples[last]).event.time < task.time:
            return
        before = next((self.samples[at] for at in own), None)
        if before and before.event.time > task.time and label in dict(before.by_label):
            return
        start = max(task.time, before.event.time) if before else task.time
        event = replace(end.event, time=start, used=end.event.peak)
        room = event.used - event.managed - sum(size for _, size in end.by_label)
        point = MemoryPoint(revision, event, (*end.by_label, (label, max(0, min(peak, room)))))
        bisect.insort(self.samples, point, key=lambda sample: sample.event.time)

    def total(self, figure: str) -> int:
        return sum(getattr(sample.event, figure) for sample in self.latest.values())

    def continued(self, now: float) -> "MemoryHistory":
        """A new record that starts from the present levels."""
        memory = MemoryHistory()
        for worker, (_, event, by_label) in self.latest.items():
            memory.latest[worker] = MemoryPoint(1, replace(event, time=now, peak=event.used), by_label)
        memory.samples = list(memory.latest.values())
        return memory


def _thinned(samples: list[MemoryPoint]) -> list[MemoryPoint]:
    """Each worker's highest and last sample in every span of time. The last keeps an idle time from looking busy."""
    start, workers = samples[0].event.time, len({sample.event.worker for sample in samples})
    span = (samples[-1].event.time - start) / max(1, _OLD_SAMPLES // (2 * workers) - 1) or 1
    spans: dict[tuple[int, int], tuple[MemoryPoint, MemoryPoint]] = {}
    for sample in samples:
        key = sample.event.worker, int((sample.event.time - start) / span)
        highest = spans.get(key, (sample,))[0]
        spans[key] = sample if sample.event.peak > highest.event.peak else highest, sample
    kept = {sample.revision for pair in spans.values() for sample in pair}
    return [sample for sample in samples if sample.revision in kept][-_OLD_SAMPLES:]
