"""The plan of a publication on a store, and how it is finished or undone by whoever holds the output's lock.

The lock only makes runs take turns. A holder can stall and lose it at any moment, and any request can reach the store
long after it was sent, so these rules keep the output safe without it:

- One conditional write, which creates `committed` in the staging folder, decides between commit and abort.
- Before that decision, only names that no other run can have are written in the output.
- Everything in the output is a copy of a file in the staging folder, even `_SUCCESS`. Settling empties that folder, so
  a late copy finds no source.
- An old file is deleted only if it still has the tag that the plan saw.
"""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict

from millpond.errors import MillpondError, QueryError
from millpond.records import dataclass
from millpond.storage.publishing.lease import Lease, TakenOver
from millpond.storage.publishing.publish import STAGING
from millpond.storage.stores import remote, transfer

log = logging.getLogger("millpond")

SUCCESS, LOCK = "_SUCCESS", "_millpond-lock"
#: An empty file in each staging folder.
BEGUN = "begun"
_PLAN, _DECISION = "plan.json", "committed"
_COMMIT, _ABORT = b"", b"aborted"


@dataclass(frozen=True)
class PublicationPlan:
    #: The output's name beside the staging folder, or nothing if that folder is inside the output.
    target: str
    #: The names that are written before the decision.
    new: list[str]
    #: What is copied after it: the path in the staging folder, the name and the size.
    later: list[transfer.Copy]
    #: The files that are deleted after it, with their tags.
    replaced: dict[str, str | None]
    was_whole: bool

    def write(self, staging: str) -> None:
        transfer.write(f"{staging}/{_PLAN}", json.dumps(asdict(self)).encode())

    @staticmethod
    def read(staging: str) -> "PublicationPlan | None":
        if (found := transfer.read(f"{staging}/{_PLAN}")) is None:
            return None
        fields = json.loads(found[0])
        if "old" in fields:  # the first form of a plan had no tags
            fields["replaced"] = dict.fromkeys(fields.pop("old"))
        return PublicationPlan(**fields)


class Turn:
    """One run's hold on an output. Its lock names the run's staging folder, for whoever may have to take over."""

    def __init__(self, target: str, staging: str) -> None:
        self._target, self._staging = target, staging
        self._lease = Lease(f"{target}/{LOCK}", os.path.relpath(staging, target) if staging else "")
        self._is_settled = True
        self.taken_over = self._lease.taken_over
        #: Whether another run has had the lock meanwhile.
        self.was_lost = False

    def begin(self, plan: PublicationPlan) -> None:
        """From here on the lock is given up only by `settle`."""
        self._lease.confirm()
        self._is_settled = False
        plan.write(self._staging)

    def commit(self) -> None:
        self._lease.confirm()
        if not _decide(self._staging, _COMMIT):
            raise self.taken_over()

    def settle(self, plan: PublicationPlan | None) -> bool:
        """Returns whether the run has committed.

        Its own `plan` is undone even if another run has done that already, since it may have gone on writing.
        """
        self._is_settled = False
        while True:
            if not self._lease.renew():
                self.was_lost = True
                self._take()
            with contextlib.suppress(TakenOver):
                is_committed = self._settle(self._staging, plan)
                self._is_settled = True
                return is_committed

    @contextlib.contextmanager
    def held(self) -> Iterator["Turn"]:
        """Waits for other runs, and first settles the plan of one that has stopped."""
        try:
            self._take()
            try:
                yield self
            finally:
                if self._is_settled:
                    with contextlib.suppress(QueryError):  # the lock runs out by itself
                        self._lease.release()
        finally:
            self._lease.drop()

    def _take(self) -> None:
        while True:
            self._lease.take(waits=True)
            with contextlib.suppress(TakenOver):
                if STAGING in (name := os.path.basename(note := self._lease.inherited)):
                    left = f"{os.path.dirname(self._target) if note.startswith('../') else self._target}/{name}"
                    self._settle(left, None)
                    if self._lease.heir_of_ended:  # any other may still wake up, and must find the decision
                        remote.remove(left)
                self._lease.forget_inherited()
                return

    def _settle(self, staging: str, own: PublicationPlan | None) -> bool:
        """Leaves only the decision in the staging folder. The plan goes first, so a plan that is found is open."""
        is_committed = _decide(staging, _ABORT)
        stored = PublicationPlan.read(staging)
        if plan := stored if is_committed else stored or own:
            try:
                self._carry_out(staging, plan, is_committed=is_committed)
            except QueryError:
                self._lease.confirm()
                if stored is None or PublicationPlan.read(
                    staging
                ):  # otherwise the former holder woke up and got there first
                    raise
        transfer.delete(staging, [_PLAN])
        transfer.delete(staging, transfer.listing(staging).keys() - {_DECISION})
        return is_committed

    def _carry_out(self, staging: str, plan: PublicationPlan, *, is_committed: bool) -> None:
        target, staged = self._target, transfer.listing(staging)
        names = {*plan.new, *(name for _, name, _ in plan.later)}
        unfinished = [upload for upload in transfer.uploads(target) if upload[0] in names]
        self._lease.confirm()  # so none of those uploads is the next holder's
        transfer.abort(target, unfinished)
        if is_committed:
            later = (copy for copy in plan.later if copy[0] in staged)
            transfer.copy_all((f"{staging}/{source}", f"{target}/{name}", size) for source, name, size in later)
            self._lease.confirm()
            transfer.delete(target, plan.replaced, plan.replaced)
        else:
            transfer.delete(staging, staged.keys() - {BEGUN, _PLAN, _DECISION})
            transfer.delete(target, plan.new)
        if is_committed or plan.was_whole:
            if BEGUN not in staged:
                transfer.write(f"{staging}/{BEGUN}", b"")
                self._lease.confirm()
            transfer.copy_all([(f"{staging}/{BEGUN}", f"{target}/{SUCCESS}", 0)])


def abandon(staging: str) -> None:
    """Remove a staging folder, first settling its plan. If the store is down, the next write to the output does."""
    try:
        if plan := PublicationPlan.read(staging):
            with Turn(f"{os.path.dirname(staging)}/{plan.target}".rstrip("/"), staging).held() as turn:
                turn.settle(None)
        remote.remove(staging)
    except MillpondError as error:
        log.warning("unfinished files may be left in %s: %s", remote.redacted(staging), error)


def _decide(staging: str, wish: bytes) -> bool:
    """Returns whether the decision, be it this one or an earlier one, is to commit."""
    url = f"{staging}/{_DECISION}"
    while (found := transfer.read(url)) is None:  # looking first protects it on a store that ignores the condition
        if transfer.swap(url, wish, None):
            return wish == _COMMIT
    return found[0] == _COMMIT
