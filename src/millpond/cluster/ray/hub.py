"""The actor that holds a cluster's scheduler, and hands each client what concerns it. It runs on one event loop."""

import asyncio
import contextlib
import os
import pickle
import time
import traceback
from collections import defaultdict
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from typing import Any, NoReturn

from ray.exceptions import RayError

from millpond.cluster.ray.fleet import Fleet
from millpond.cluster.ray.numbering import client_of
from millpond.cluster.ray.protocol import Hello, Notice, Settings, versions
from millpond.errors import ConfigError, MillpondError
from millpond.events import MemorySampled
from millpond.records import dataclass
from millpond.scheduler.messages import Alarm, ClientLeft, Drained, Message, Send, Tick
from millpond.scheduler.state import Scheduler
from millpond.storage.stores import credentials, remote
from millpond.storage.stores.ranges import SCHEME
from millpond.worker.messages import Drop

_TICK_SECONDS = 0.5
_POLL_SECONDS = 2
# A client that has stopped reading gets no more samples of memory than this.
_LONGEST_BACKLOG = 10_000
# An autoscaler takes minutes to bring a node, so it gets this many times a client's `connect_seconds`.
_PATIENCE = 20


@dataclass
class _Client:
    hello: Hello
    outbox: list[object] = field(default_factory=list)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    is_welcome: bool = False

    def tell(self, item: object) -> None:
        if self.is_welcome and not (isinstance(item, MemorySampled) and len(self.outbox) > _LONGEST_BACKLOG):
            self.outbox.append(item)
            self.has_news.set()


class Hub:
    def __init__(self) -> None:
        self._scheduler = Scheduler(disk_budget=0)  # each node brings its own
        self._fleet = Fleet(self._scheduler, self._handle, self._announce)
        self._clients: dict[int, _Client] = {}
        self._goodbyes: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._joining, self._tending = asyncio.Lock(), asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()
        self._is_beating = False
        self._alarm: asyncio.TimerHandle | None = None
        # One thread, since each deletion runs under its client's credentials.
        self._deleter = ThreadPoolExecutor(1)
        versions()

    async def about(self) -> tuple[dict[str, str], int]:
        """Every build answers this one alike."""
        return versions(), len(self._clients)

    async def attend(self, client: int) -> None:
        await self._goodbyes[client].wait()

    async def join(self, greeting: bytes, presence: list[Any]) -> bytes:
        """Returns the workers' token and this clock's time, or why the client cannot be served."""
        hello: Hello = pickle.loads(greeting)
        async with self._joining:
            if hello.client in self._clients:
                # It is joining again. A goodbye would end its new `attend` too, and its death would go unseen.
                await self._clear_away(self._clients.pop(hello.client), is_dead=False)
            is_alone, is_other = not self._clients, hello.settings != self._fleet.settings
            client = self._clients[hello.client] = _Client(hello)
            self._start(self._watch(hello.client, presence[0]))
            if is_alone and is_other:
                async with self._tending:
                    await self._fleet.renew(hello.settings)
            if not self._is_beating:
                self._is_beating = True
                self._start(self._beat())
            if problem := await self._await_workers(hello):
                await self.leave(hello.client)
                return pickle.dumps(ConfigError(problem))
        client.is_welcome = True
        for _, reason in self._fleet.refused.values():
            client.tell(Notice(reason))
        if is_other and not is_alone and hello.settings != Settings():
            client.tell(Notice("other clients are using the workers, which keep the limits that they started with"))
        client.tell(self._fleet.members)
        return pickle.dumps((self._fleet.token, time.monotonic()))

    async def post(self, client: int, messages: bytes) -> None:
        for message in pickle.loads(messages) if client in self._clients else ():
            self._handle(message)

    async def poll(self, number: int) -> bytes:
        if (client := self._clients.get(number)) is None:
            await asyncio.sleep(_POLL_SECONDS)  # it may be leaving
            return pickle.dumps([MillpondError("the cluster lost sight of this client, and has ended its queries")])
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(client.has_news.wait(), _POLL_SECONDS)
        news, client.outbox = client.outbox, []
        client.has_news.clear()
        return pickle.dumps(news)

    async def leave(self, number: int, is_dead: bool = False) -> None:
        """On return none of its tasks runs any more, unless on a worker that does not answer."""
        if (client := self._clients.pop(number, None)) is not None:
            await self._clear_away(client, is_dead=is_dead)
            self._goodbyes.pop(number, asyncio.Event()).set()

    async def _clear_away(self, client: _Client, *, is_dead: bool) -> None:
        self._handle(ClientLeft(client.hello.client))
        while self._scheduler.has_work_of(client.hello.client):
            await asyncio.sleep(0.01)
        for worker in self._fleet.workers.values():
            if worker.member:
                worker.forget(client.hello.home.folder, is_dead=is_dead)
        if client.hello.shuffle_url:
            await asyncio.wrap_future(self._deleter.submit(_delete, client.hello.shuffle_url, client.hello))

    async def _await_workers(self, hello: Hello) -> str | None:
        fleet, began = self._fleet, time.monotonic()
        patience = hello.seconds * (_PATIENCE if fleet.settings.merged.get("min_workers") == 0 else 1)
        while True:
            fleet.wake()
            await self._tend()
            while fleet.is_starting:
                await asyncio.sleep(0.02)
            if fleet.members.workers:
                return None
            if fleet.refused:
                return "; ".join(reason for _, reason in fleet.refused.values())
            if time.monotonic() - began > patience or hello.client not in self._clients:
                return f"no node of the cluster has CPUs, and none has joined within {patience:g} s"
            await asyncio.sleep(_TICK_SECONDS)

    async def _watch(self, client: int, presence: Any) -> None:
        try:
            await presence
        except RayError:
            await self.leave(client, is_dead=True)

    async def _beat(self) -> None:
        staffed = time.monotonic()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._handle(Tick())
            await self._tend()
            if self._fleet.members.workers or not self._scheduler.demand():
                staffed = time.monotonic()
            for client in self._clients.values():
                if (waited := time.monotonic() - staffed) > client.hello.seconds * _PATIENCE:
                    client.tell(MillpondError(f"the cluster has had no worker for {waited:.0f} s"))

    async def _tend(self) -> None:
        async with self._tending:
            with contextlib.suppress(RayError):  # Ray's own server may be restarting
                await self._fleet.tend(at_least=int(any(not client.is_welcome for client in self._clients.values())))

    def _handle(self, message: Message) -> None:
        try:
            instructions = self._scheduler.handle(message, time.monotonic())
        except Exception:
            _die()
        self._set_alarm()
        for instruction in instructions:
            match instruction:
                case Send(_, Drop(path)) if remote.is_url(path) and not path.startswith(SCHEME):
                    for each in self._clients.values():
                        if each.hello.shuffle_url and path.startswith(each.hello.shuffle_url):
                            self._deleter.submit(_delete, path, each.hello)
                case Send(worker, order):
                    self._fleet.workers[worker].send(order)
                case Drained(worker):
                    self._fleet.workers[worker].dismiss()
                case MemorySampled():
                    self._announce(instruction)
                case _:
                    if client := self._clients.get(client_of(instruction)):
                        client.tell(instruction)

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if (due := self._scheduler.alarm) is not None:
            self._alarm = asyncio.get_running_loop().call_later(due - time.monotonic(), self._handle, Alarm())

    def _announce(self, item: object) -> None:
        for client in self._clients.values():
            client.tell(item)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except Exception:
                _die()

        self._jobs.add(job := asyncio.create_task(guarded()))
        job.add_done_callback(self._jobs.discard)


def _die() -> NoReturn:
    """A scheduler in an unknown state could hang its clients. One that is lost, they know what to do about."""
    traceback.print_exc()
    os._exit(1)


def _delete(url: str, hello: Hello) -> None:
    with credentials.in_force(hello.home.variables), contextlib.suppress(MillpondError):
        remote.remove(url)
