"""One worker on each of Ray's nodes that has CPUs, for as many as the work could use."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray._private import state
from ray.autoscaler.sdk import request_resources

from millpond.cluster.ray.protocol import Members, Notice, Settings
from millpond.cluster.ray.seat import Seat
from millpond.config import Config
from millpond.errors import MillpondError
from millpond.scheduler import scaling
from millpond.scheduler.messages import Drain, Message, WorkerJoined, WorkerLeft
from millpond.scheduler.state import Scheduler

# How long a node whose worker would not start is left alone.
_REFUSED_SECONDS = 20


class Fleet:
    def __init__(
        self, scheduler: Scheduler, post: Callable[[Message], None], announce: Callable[[Members | Notice], None]
    ) -> None:
        self._scheduler, self._post, self._announce = scheduler, post, announce
        self.token, self.settings = secrets.token_urlsafe(32), Settings()
        self.seats: dict[int, Seat] = {}
        #: By node: when its worker would not start, and why.
        self.refused: dict[str, tuple[float, str]] = {}
        self._nodes: dict[str, Mapping[str, Any]] = {}
        #: Nodes whose workers left for lack of work, and which the autoscaler may take away.
        self._parked: set[str] = set()
        self._numbers = itertools.count(1)
        self._requested: list[dict[str, float]] | None = None
        self._lives: set[asyncio.Task[None]] = set()

    @property
    def members(self) -> Members:
        workers = {number: seat.member for number, seat in self.seats.items() if seat.member and not seat.is_dismissed}
        return Members(workers, len(self._nodes))

    @property
    def is_starting(self) -> bool:
        return any(seat.member is None or seat.is_dismissed for seat in self.seats.values())

    async def renew(self, settings: Settings) -> None:
        """Replace the workers, which no client is using."""
        self.settings = settings
        for seat in self.seats.values():
            seat.dismiss()
        await asyncio.gather(*self._lives)

    def wake(self) -> None:
        """A client has come, and will plan for the workers that it finds."""
        self._parked.clear()
        self.refused.clear()

    async def tend(self, at_least: int) -> None:
        nodes, leaving = await asyncio.to_thread(lambda: (ray.nodes(), state.state.get_draining_nodes()))
        usable = (node for node in nodes if node["Alive"] and node["Resources"].get("CPU"))
        self._nodes = {node["NodeID"]: node for node in usable if node["NodeID"] not in leaving}
        self._parked &= self._nodes.keys()
        scheduler, given, now = self._scheduler, self.settings.merged, time.monotonic()
        bounds = {
            name: given.get(name, getattr(Config, name)) for name in ("min_workers", "max_workers", "idle_seconds")
        }
        demand = max(at_least, scheduler.demand())
        plan = scaling.decide(demand, scheduler.held_bytes(), scheduler.idle_since(), **bounds, now=now)
        for seat in list(self.seats.values()):
            if seat.member and not seat.is_draining and (seat.number in plan.drain or seat.node["NodeID"] in leaving):
                seat.is_draining = True
                self._post(Drain(seat.number))
        self._fill(plan.wanted, bounds["max_workers"] or len(self._nodes), now)
        await self._request(plan.wanted)

    def _fill(self, wanted: int, most: int, now: float) -> None:
        taken = {seat.node["NodeID"] for seat in self.seats.values()}
        count = sum(not seat.is_draining for seat in self.seats.values())
        for name in sorted(self._nodes.keys() - taken, key=self._parked.__contains__):
            is_refused = name in self.refused and now - self.refused[name][0] < _REFUSED_SECONDS
            if not is_refused and count < (wanted if name in self._parked else most):
                self._parked.discard(name)
                seat = Seat(next(self._numbers), self._nodes[name])
                self.seats[seat.number], count = seat, count + 1
                self._lives.add(life := asyncio.create_task(self._live(seat)))
                life.add_done_callback(self._lives.discard)

    async def _request(self, wanted: int) -> None:
        """Ray's autoscaler keeps enough nodes for these bundles, whatever is in use."""
        cpus = min((node["Resources"]["CPU"] for node in self._nodes.values()), default=1)
        if (bundles := [{"CPU": int(cpus) or 1}] * wanted) != self._requested:
            await asyncio.to_thread(request_resources, bundles=bundles)
            self._requested = bundles  # type: ignore[assignment]

    async def _live(self, seat: Seat) -> None:
        name = seat.node["NodeID"]
        try:
            config = (await seat.start(self.token, self.settings)).config
        except MillpondError as error:
            reason = f"the node {seat.host} has no worker: {error}"
            if self.refused.get(name, (0, ""))[1] != reason:
                self._announce(Notice(reason))
            self.refused[name] = time.monotonic(), reason
        else:
            self.refused.pop(name, None)
            sizes = config.threads_per_worker, config.capacity, config.gpus
            self._post(WorkerJoined(seat.number, *sizes, name, config.disk_budget))
            self._announce(self.members)
            reason = await seat.relay(self._post)
            if seat.is_draining:
                self._parked.add(name)
            if not seat.is_dismissed:
                self._announce(Notice(f"a worker is gone: {reason}. What it held is computed again where needed"))
            seat.dismiss()
            self._announce(self.members)
            self._post(WorkerLeft(seat.number, reason))
        await seat.end()
        del self.seats[seat.number]
