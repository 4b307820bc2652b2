"""A session's Ray driver: it carries messages to the hub and back, and serves the session's files to the nodes."""

import contextlib
import os
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from millpond.cluster.ray import joining
from millpond.cluster.ray.inbox import take_in
from millpond.cluster.ray.numbering import shifted
from millpond.cluster.ray.protocol import STRIDE, Hello, Members, Notice, Renewed, Settings
from millpond.cluster.ray.replay import ReplayLog
from millpond.config import WORKER_SIDE, Config
from millpond.config.layers import ARGUMENT
from millpond.errors import CancelledError, MillpondError
from millpond.events import Event, MemorySampled
from millpond.scheduler.messages import Message, Resolve, Submit
from millpond.spawning import parent_channel
from millpond.storage.intermediate import scratch
from millpond.storage.intermediate.flight import FileServer
from millpond.storage.stores import credentials, remote
from millpond.tasks.dispatch import INBOX, Dispatch, Home

_MOST_CLIENTS = 10**6
# New schedulers that a job turns to, one after the other, without a task ending.
_MOST_RESUMES = 3
# The hub answers a poll well within this, so it is lost or cut off if it does not.
_SILENT_SECONDS = 30
_GOODBYE_SECONDS = 20
# Where shuffle data goes is each session's own choice, and a node has one worker.
_FOR_WORKERS = WORKER_SIDE - {"shuffle_path", "workers", "cluster_id"}


class Bridge:
    def __init__(self, channel: Connection, config: Config, folder: Path) -> None:
        self._channel, self._config, self._folder = channel, config, folder
        self._client = 1 + secrets.randbelow(_MOST_CLIENTS - 1)
        self._base = self._client * STRIDE
        self._replay_log = ReplayLog() if config.job_root else None
        self._speaking, self._posting = threading.Lock(), threading.Lock()
        self._members, self._resumes, self._is_leaving = Members({}, 0), 0, False
        path = config.shuffle_path
        self._url = f"{path.rstrip('/')}/{folder.name}" if path and remote.is_url(path) else None
        self._shuffle = self._url or (str(folder / "shuffle") if path else None)

    def serve(self) -> None:
        threading.Thread(target=self._guarded, args=[self._forward], daemon=True).start()
        self._guarded(self._listen)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except MillpondError as error:
            self._end(error)
        except Exception as error:
            self._end(MillpondError(f"the session cannot go on: {error!r}"))

    def _listen(self) -> None:
        with self._posting:
            host, token = joining.connect(self._config), secrets.token_urlsafe(32)
            for name in (INBOX, "shuffle"):
                (self._folder / name).mkdir()
            self._server = FileServer(host, 0, token, self._folder, self._folder / INBOX)
            self._home = Home(str(self._folder), self._server.address, token, "", self._base, credentials.own())
            self._join()
        while True:
            try:
                answer = ray.get(self._hub.poll.remote(self._client), timeout=_SILENT_SECONDS)
            except RayError:
                self._resume()
            else:
                self._tell([self._received(item) for item in pickle.loads(answer)])

    def _join(self) -> None:
        config = self._config
        given = {name: value for name, value in config.given.items() if name in _FOR_WORKERS}
        arguments = {name: value for name, value in given.items() if config.sources[name].startswith(ARGUMENT)}
        settings = Settings(arguments, {name: given[name] for name in given.keys() - arguments.keys()})
        hello = Hello(self._client, settings, self._home, self._url, config.connect_seconds)
        self._hub = joining.find_hub(config.cluster_id)
        # The hub waits for this call, which ends only when the session does, and so hears from Ray if we are gone.
        self._presence = self._hub.attend.remote(self._client)
        answer = pickle.loads(ray.get(self._hub.join.remote(pickle.dumps(hello), [self._presence])))
        if isinstance(answer, MillpondError):
            raise answer
        token, now = answer
        self._home, self._clock = replace(self._home, cluster_token=token), time.monotonic() - now

    def _resume(self) -> None:
        lost = f"the scheduler of the cluster {self._config.cluster_id} was lost"
        if self._is_leaving:
            threading.Event().wait()
        if self._replay_log is None:
            raise MillpondError(f"{lost}. Run the program again; with a job root it would have gone on")
        self._resumes += 1
        with self._posting:
            try:
                if self._resumes > _MOST_RESUMES:
                    raise MillpondError(f"{_MOST_RESUMES} new ones were lost too")
                gone = [MemorySampled.gone(time.monotonic(), worker) for worker in self._members.workers]
                self._tell([Notice(f"{lost}; a new one takes over, and the job goes on"), *gone])
                self._join()
            except (MillpondError, RayError) as error:
                raise MillpondError(f"{lost}, and {error}. Resume with the job id {self._config.job_id}") from None
            again, failed = self._replay_log.replay()
            self._post(again)
        self._tell([self._received(item) for item in failed])

    def _received(self, item: Any) -> Any:
        if self._replay_log:
            with self._speaking:
                self._replay_log.heard(item)
        if isinstance(item, Members):
            self._members = item
        elif isinstance(item, Resolve):
            self._resumes, item = 0, replace(item, outcome=take_in(self._folder, item.task, item.outcome))
        elif isinstance(item, Event):
            item = replace(item, time=item.time + self._clock)
        return shifted(item, -self._base)

    def _forward(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while None not in (batch := self._channel.recv()):
                with self._posting:
                    if isinstance(batch[0], Renewed):
                        self._home = replace(self._home, variables=batch.pop(0).variables)
                    messages = [self._addressed(shifted(message, self._base)) for message in batch]
                    if self._replay_log:
                        with self._speaking:
                            for message in messages:
                                self._replay_log.sent(message)
                    self._post(messages)
        self._leave()

    def _addressed(self, message: Message) -> Message:
        if not isinstance(message, Submit):
            return message
        task = message.task
        folder = task.folder or (self._shuffle if task.stores else None)
        return replace(message, task=replace(task, client=self._client, folder=folder))

    def _post(self, messages: Sequence[Message]) -> None:
        """One call at a time, which keeps their order."""
        sealed = [self._sealed(message) if isinstance(message, Submit) else message for message in messages]
        with contextlib.suppress(RayError):  # the listener hears of it too
            ray.get(self._hub.post.remote(self._client, pickle.dumps(sealed)), timeout=_SILENT_SECONDS)

    def _sealed(self, message: Submit) -> Submit:
        payload = pickle.dumps(Dispatch(self._home, message.task.payload))
        return replace(message, task=replace(message.task, payload=payload))

    def _leave(self) -> None:
        self._is_leaving = True
        with contextlib.suppress(RayError, AttributeError):  # it may never have joined
            ray.get(self._hub.leave.remote(self._client), timeout=_GOODBYE_SECONDS)
            if self._home.variables == credentials.own():  # the hub has only the first token, which may have expired
                self._url = None
        self._end(CancelledError("the session is closed"))

    def _tell(self, items: Sequence[object]) -> None:
        with self._speaking, contextlib.suppress(OSError):
            self._channel.send(items)

    def _end(self, reason: MillpondError) -> None:
        if self._url and self._members.workers:  # no hub has cleaned up
            with credentials.in_force(self._home.variables), contextlib.suppress(MillpondError):
                remote.remove(self._url)
        self._tell([reason])
        time.sleep(0.1)  # a client that lives ends this process itself
        if os.getppid() != _PARENT:
            scratch.remove(self._folder)
        os._exit(0)


_PARENT = os.getppid()

if __name__ == "__main__":
    _channel = parent_channel()
    _config, _folder = _channel.recv()
    Bridge(_channel, _config, Path(_folder)).serve()
