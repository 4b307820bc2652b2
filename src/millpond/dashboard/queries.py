"""The list of queries: one for each action that has run a stage or has failed."""

from dataclasses import field, replace

from millpond.dashboard.stacks import Stacks
from millpond.events import ActionBegan, ActionEnded, TaskEnded
from millpond.records import dataclass
from millpond.tasks import Cause

MOST_QUERIES = 1000
_MOST_STACKS = 50
_LONGEST_MESSAGE = 2000


@dataclass(slots=True)
class QueryHistory:
    began_with: ActionBegan
    began: float
    #: What users know it by; 0 until it is listed.
    number: int = 0
    #: The history's revision when this last changed.
    revision: int = 0
    ended: float | None = None
    state: str = "running"
    error: str = ""
    #: The numbers of the task and the stage whose failure it has not got over.
    culprit: tuple[int, int] | None = None
    #: Of the whole session, while a task of this query ran.
    peak_bytes: int = 0
    stacks: Stacks = field(default_factory=lambda: Stacks(_MOST_STACKS))

    @property
    def text(self) -> str:
        return self.began_with.text

    def add(self, event: TaskEnded) -> None:
        self.stacks.add(event.measured.profile.stacks)
        if event.cause not in (None, Cause.CANCELLED):
            self.culprit = event.task, event.stage
        elif event.cause is None and self.culprit and (event.stage > self.culprit[1] or event.task == self.culprit[0]):
            self.culprit = None  # the query went on


class QueryList:
    def __init__(self) -> None:
        self.by_action: dict[int, QueryHistory] = {}
        self._numbers = 0

    @property
    def listed(self) -> list[QueryHistory]:
        return [query for query in self.by_action.values() if query.number]

    def continued(self, now: float) -> "QueryList":
        """A new list of those that are under way, which counts its time from now, and goes on with their numbers."""
        other = QueryList()
        other._numbers = self._numbers
        for action, query in self.by_action.items():
            if query.ended is None:
                other.by_action[action] = replace(
                    query, revision=1, began=query.began - now, stacks=Stacks(_MOST_STACKS)
                )
        return other

    def begin(self, event: ActionBegan, now: float) -> None:
        self.by_action[event.action] = QueryHistory(event, now)
        if len(self.by_action) > MOST_QUERIES:
            over = (action for action, query in self.by_action.items() if query.ended is not None)
            del self.by_action[next(over, next(iter(self.by_action)))]

    def changed(self, action: int, revision: int) -> QueryHistory | None:
        """It is listed from now on."""
        if query := self.by_action.get(action):
            self._numbers += not query.number
            query.number, query.revision = query.number or self._numbers, revision
        return query

    def end(self, event: ActionEnded, now: float, revision: int) -> None:
        if (query := self.by_action.get(event.action)) and not query.number and event.state != "failed":
            del self.by_action[event.action]
        elif query := self.changed(event.action, revision):
            query.ended = now if query.ended is None else query.ended
            query.state, query.error = event.state, event.message[:_LONGEST_MESSAGE]

    def join(self, earlier: int, later: int, revision: int) -> bool:
        """Whether the earlier one only prepared the later, and is now a part of it."""
        part, whole = self.by_action.get(earlier), self.by_action.get(later)
        if not (part and whole and part.began_with.prepares and part.state == "done"):
            return False
        del self.by_action[earlier]
        whole.number, whole.revision = whole.number or part.number, revision
        whole.peak_bytes = max(whole.peak_bytes, part.peak_bytes)
        whole.stacks.add(part.stacks.seconds.items())
        return True
