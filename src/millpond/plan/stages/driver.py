"""Driving a rule to its end: each need that it awaits is met, and the rule goes on with the answer.

All of it happens on the caller's thread. What runs side by side is the tasks that several stages are waiting for.
"""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from millpond.plan.split.needs import PlanningNeed, Together
from millpond.records import dataclass
from millpond.waiting import WAKING_SECONDS

_T = TypeVar("_T")
_Steps = Generator[PlanningNeed[Any], Any, Any]
# Suspended rules are not on Python's stack, so its limit would not stop one that never ends. A query that meets either
# limit starts again unsplit.
_DEEPEST = 500


@dataclass(frozen=True)
class Wait(PlanningNeed[_T]):
    """For whoever meets needs: the result of a future, while other stages go on."""

    future: Future[_T]


@dataclass(frozen=True)
class _Coroutine:
    steps: _Steps
    result: Future[Any]
    #: How many others wait for it, one on the next.
    depth: int


class Driver:
    """For one call of `run`. asyncio would not do, since the caller's thread may have an event loop running."""

    def __init__(
        self, meet: Callable[[PlanningNeed[Any]], Awaitable[Any]], width: int, *, keeps_order: bool = False
    ) -> None:
        """Up to `width` parts of a `Together` are under way at once; with `keeps_order`, only if it is order-free."""
        self._meet, self._width, self._keeps_order = meet, width, keeps_order
        #: Those that can go on, each with the answer to its need.
        self._ready: SimpleQueue[tuple[_Coroutine, Future[Any]]] = SimpleQueue()

    def run(self, work: Awaitable[_T]) -> _T:
        result = self._start(work, 0)
        while not result.done():
            with contextlib.suppress(Empty):
                self._resume(*self._ready.get(timeout=WAKING_SECONDS))
        return result.result()

    def _start(self, work: Awaitable[_T], depth: int) -> Future[_T]:
        result: Future[_T] = Future()
        self._resume(_Coroutine(work.__await__(), result, depth), None)
        return result

    def _resume(self, coroutine: _Coroutine, answer: Future[Any] | None) -> None:
        try:
            error = answer and answer.exception()
            need = coroutine.steps.throw(error) if error else coroutine.steps.send(answer and answer.result())
        except StopIteration as end:
            coroutine.result.set_result(end.value)
        except Exception as error:
            coroutine.result.set_exception(error)
        else:
            next_answer = self._answer(need, coroutine.depth + 1)
            next_answer.add_done_callback(lambda answer: self._ready.put((coroutine, answer)))

    def _answer(self, need: PlanningNeed[Any], depth: int) -> Future[Any]:
        if isinstance(need, Wait):
            return need.future
        if depth > _DEEPEST:
            raise RecursionError("the planner's rules ask for one stage within another without end")
        return self._start(self._together(need, depth) if isinstance(need, Together) else self._meet(need), depth)

    async def _together(self, need: Together[_T], depth: int) -> list[_T]:
        results: dict[int, _T] = {}
        waiting = enumerate(need.parts)
        width = 1 if self._keeps_order and not need.is_order_free else self._width
        branches: list[Future[None]] = []
        # A branch that is done at once has failed, or found nothing left that has to wait.
        while len(branches) < width and not any(branch.done() for branch in branches[-1:]):
            branches.append(self._start(_in_turn(waiting, results), depth))
        await Wait(_all_or_first_error(branches))
        return [results[index] for index in range(len(results))]


async def _in_turn(waiting: Iterator[tuple[int, Awaitable[_T]]], results: dict[int, _T]) -> None:
    for index, part in waiting:
        results[index] = await part


def _all_or_first_error(futures: list[Future[None]]) -> Future[None]:
    gathered: Future[None] = Future()
    ended, total = itertools.count(1), len(futures)

    def note(future: Future[None]) -> None:
        if gathered.done():
            return
        if error := future.exception():
            gathered.set_exception(error)
        elif next(ended) == total:
            gathered.set_result(None)

    for future in futures:
        future.add_done_callback(note)
    return gathered
