"""The order in which waiting tasks get their turn.

Each client has a line. A task that cannot go yet, and should not hold up the others, is set aside under a reason. When
that reason may be gone, only the first task that waits for it returns to its line, and the next follows when that one
has left. So no event costs more for the number of tasks that wait.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush

from millpond.scheduler.records import Attempt, Record, Ticket


class Waiting:
    def __init__(self) -> None:
        #: Whether a line may have another first task than at the last dispatch.
        self.has_news = False
        self._lines: dict[int, list[Ticket]] = {}
        self._aside: dict[Hashable, dict[int, list[Ticket]]] = {}  # by reason, then by client
        self._aside_counts: Counter[Hashable] = Counter()
        self._cpus: Counter[int] = Counter()  # that each client's attempts hold
        self._served: dict[int, int] = {}
        self._leader: int | None = None  # it keeps the lead over its equals until it is served
        self._numbers = itertools.count(1)

    def add(self, record: Record) -> None:
        # Retries and the planner's questions go first: other work is waiting for them.
        number = next(self._numbers)
        record.ticket = Ticket(record, -number if record.attempt or not record.task.stage else number)
        self._served.setdefault(record.task.client, number)
        self._line_up(record.ticket)

    def remove(self, record: Record) -> None:
        self._void(record, None)

    def set_aside(self, record: Record, reason: Hashable) -> None:
        record.ticket = Ticket(record, self._void(record, reason).rank, reason, is_aside=True)
        heappush(self._aside.setdefault(reason, {}).setdefault(record.task.client, []), record.ticket)
        self._aside_counts[reason] += 1

    def bring_back(self, record: Record) -> None:
        if record.ticket and record.ticket.is_aside:
            old = self._void(record, record.ticket.reason)
            record.ticket = Ticket(record, old.rank, old.reason)
            self._line_up(record.ticket)

    def wake(self, reason: Hashable) -> None:
        for client in list(self._aside.get(reason, ())):
            self._wake_one(reason, client)

    def count_aside(self, reason: Hashable) -> int:
        return self._aside_counts[reason]

    def firsts(self) -> list[Record]:
        """Each client's next task. The client with the least running leads, and of equals the longest unserved."""
        for client in [client for client, line in self._lines.items() if not _trimmed(line)]:
            del self._lines[client]
        clients = sorted(self._lines, key=lambda c: (self._cpus[c], c != self._leader, self._served[c]))
        self._leader = clients[0] if clients else None
        return [self._lines[client][0].record for client in clients]

    def charge(self, attempt: Attempt) -> None:
        client = attempt.record.task.client
        self._cpus[client] += max(1, attempt.held.cpus)
        self._served[client] = next(self._numbers)
        self._leader = None if client == self._leader else self._leader

    def refund(self, attempt: Attempt) -> None:
        self._cpus[attempt.record.task.client] -= max(1, attempt.held.cpus)
        self.has_news = True

    def forget(self, client: int) -> None:
        """It has no query any more."""
        self._lines.pop(client, None)
        self._served.pop(client, None)
        self._cpus.pop(client, None)

    def records(self) -> Iterator[Record]:
        aside = (line for lines in self._aside.values() for line in lines.values())
        return (t.record for line in (*self._lines.values(), *aside) for t in line if t.record.ticket is t)

    def check(self, attempts: list[Attempt]) -> None:
        tickets = (record.ticket for record in self.records())
        assert self._aside_counts == Counter(ticket.reason for ticket in tickets if ticket and ticket.is_aside)
        assert self._aside.keys() == self._aside_counts.keys()
        assert self._cpus == Counter(a.record.task.client for a in attempts for _ in range(max(1, a.held.cpus)))

    def _line_up(self, ticket: Ticket) -> None:
        heappush(self._lines.setdefault(ticket.record.task.client, []), ticket)
        self.has_news = True

    def _void(self, record: Record, next_reason: Hashable) -> Ticket:
        ticket, record.ticket, self.has_news = record.ticket, None, True
        assert ticket
        if ticket.is_aside:
            self._aside_counts[ticket.reason] -= 1
            if not self._aside_counts[ticket.reason]:
                del self._aside_counts[ticket.reason], self._aside[ticket.reason]
        # One that is set aside is followed too: the next might have been held back only by it.
        if ticket.reason is not None and ticket.reason != next_reason:
            self._wake_one(ticket.reason, record.task.client)
        return ticket

    def _wake_one(self, reason: Hashable, client: int) -> None:
        if line := _trimmed(self._aside.get(reason, {}).get(client, [])):
            self.bring_back(line[0].record)


def _trimmed(line: list[Ticket]) -> list[Ticket]:
    while line and line[0].record.ticket is not line[0]:
        heappop(line)
    return line
