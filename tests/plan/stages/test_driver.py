"""The driver alone: which needs it has under way at once, and what a failure does."""

from concurrent.futures import Future

import pytest

from millpond.plan.split.needs import PlanningNeed, Together
from millpond.plan.stages.driver import Driver, Wait
from millpond.records import dataclass


@dataclass(frozen=True)
class Named(PlanningNeed):
    name: str


class Tasks:
    """Meets a need with its name in capitals. Needs end, the newest first, only once `batch` of them are open."""

    def __init__(self, batch):
        self.log, self._open, self._batch = [], [], batch

    async def meet(self, need):
        self.log.append(f"+{need.name}")
        self._open.append((need.name, future := Future()))
        if len(self._open) >= self._batch:
            ending, self._open = self._open, []
            for name, waited in reversed(ending):
                self.log.append(f"-{name}")
                waited.set_exception(KeyError(name)) if name == "bad" else waited.set_result(name.upper())
        return await Wait(future)


def run(work, width, batch):
    tasks = Tasks(batch)
    return Driver(tasks.meet, width).run(work), " ".join(tasks.log)


def test_independent_needs_are_open_at_once_and_answered_in_their_order():
    assert run(Together(map(Named, "abc")), width=3, batch=3) == (["A", "B", "C"], "+a +b +c -c -b -a")


def test_no_more_are_open_than_the_width():
    assert run(Together(map(Named, "abcd")), width=2, batch=2) == (["A", "B", "C", "D"], "+a +b -b -a +c +d -d -c")
    assert run(Together(map(Named, "ab")), width=1, batch=1) == (["A", "B"], "+a -a +b -b")


def test_a_part_may_have_parts_of_its_own_or_need_nothing():
    async def constant():
        return 7

    async def rule():
        return await Together([constant(), Together(map(Named, "ab")), Named("c"), Together([])])

    assert run(rule(), width=4, batch=3)[0] == [7, ["A", "B"], "C", []]


def test_a_failure_ends_the_run_though_another_part_still_waits():
    with pytest.raises(KeyError, match="bad"):
        run(Together([Wait(Future()), Named("bad")]), width=2, batch=1)


def test_a_rule_can_catch_the_failure_of_its_need():
    async def rule():
        try:
            return await Named("bad")
        except KeyError:
            return await Named("other")

    assert run(rule(), width=1, batch=1)[0] == "OTHER"


def test_many_needs_in_turn_do_not_deepen_the_stack():
    assert len(run(Together(Named(str(n)) for n in range(5000)), width=1, batch=1)[0]) == 5000


def test_a_rule_that_never_ends_is_stopped():
    async def meet(need):
        (done := Future()).set_result(None)
        await Wait(done)
        return await Together([need])

    with pytest.raises(RecursionError, match="without end"):
        Driver(meet, 2).run(Named("again"))
