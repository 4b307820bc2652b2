"""Telling observers where an action begins and how it ends. Whatever starts inside one is a part of it."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import TypeVar

from millpond.cluster.runtime import Runtime
from millpond.engine.actions.calls import UserCall, user_call
from millpond.engine.frames.relations import Relation
from millpond.errors import CancelledError, MillpondError
from millpond.events import ActionBegan, ActionEnded, ActionsJoined
from millpond.storage.stores.secrets import without_confidences

_Item = TypeVar("_Item")
#: An action's name, and where the user's program asked for it.
Title = tuple[str, str]

# What tells two long statements apart is often at their end.
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 1400, 600
_ENDED = "_millpond_action"
_current: ContextVar[tuple["Actions | None", int]] = ContextVar("action", default=(None, 0))


def titled(text: str) -> Callable[[], Title]:
    return lambda: (text, user_call().place)


def title_of(frame: Relation | None = None) -> Title:
    """The calls that made the frame, and the one that now asks for its rows. SQL alone is named by its text."""
    now, made = user_call(), list[UserCall]()
    while frame:
        if frame.made_by.text and frame.made_by not in (now, *made[-1:]):
            made.append(frame.made_by)
        frame = frame.inputs[0] if frame.inputs and not frame.made_by.is_sql else None
    if len(made) == 1 and made[0].is_sql:
        return made[0].text, now.place or made[0].place
    calls = (f'sql("{call.text}")' if call.is_sql else call.text for call in (*reversed(made), now) if call.text)
    return ".".join(calls) or "The command", now.place


class Actions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def current(self) -> int:
        """0 outside any of this session's."""
        owner, number = _current.get()
        return number if owner is self else 0

    @contextlib.contextmanager
    def doing(self, title: Callable[[], Title], *, prepares: bool = False) -> Iterator[None]:
        """One that `prepares` only finds out about a frame, and may later be joined to the action that runs it."""
        with self._announced(title, prepares) as number, self._inside(number):
            yield

    def streaming(self, title: Callable[[], Title], items: Generator[_Item, None, None]) -> Iterator[_Item]:
        """What the caller does between two items is no part of it."""
        with self._announced(title, prepares=False) as number, contextlib.closing(items):
            while True:
                with self._inside(number):
                    item = next(items, None)
                if item is None:
                    return
                yield item

    def join(self, earlier: int) -> None:
        if earlier and self.current not in (0, earlier):
            self._runtime.announce(ActionsJoined(time.monotonic(), earlier, self.current))

    def report(self, error: MillpondError) -> None:
        """An error on its way to the user: in its last wording, and even if it arose outside any action."""
        if not self.current:
            self._end(vars(error).get(_ENDED) or self._begin(title_of(), prepares=False), error)

    @contextlib.contextmanager
    def _announced(self, title: Callable[[], Title], prepares: bool) -> Iterator[int]:
        if number := self.current:
            yield number
            return
        number = self._begin(title(), prepares)
        try:
            yield number
        except BaseException as error:
            self._end(number, error)
            raise
        self._runtime.announce(ActionEnded(time.monotonic(), number, "done"))

    @contextlib.contextmanager
    def _inside(self, number: int) -> Iterator[None]:
        token = _current.set((self, number))
        try:
            yield
        finally:
            _current.reset(token)

    def _begin(self, title: Title, prepares: bool) -> int:
        number, text = self._runtime.new_id(), without_confidences(title[0]).strip()
        if len(text) > _HEAD_CHARACTERS + _TAIL_CHARACTERS:
            text = f"{text[:_HEAD_CHARACTERS]} ... {text[-_TAIL_CHARACTERS:]}"
        self._runtime.announce(ActionBegan(time.monotonic(), number, text, title[1], prepares))
        return number

    def _end(self, number: int, error: BaseException) -> None:
        vars(error)[_ENDED] = number
        if isinstance(error, Exception) and not isinstance(error, CancelledError):
            self._runtime.announce(ActionEnded(time.monotonic(), number, "failed", str(error) or type(error).__name__))
        else:
            self._runtime.announce(ActionEnded(time.monotonic(), number, "stopped"))
