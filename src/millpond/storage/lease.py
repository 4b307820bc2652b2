"""A lock on a store, which has no way to see that a process has died: a file that its holder keeps rewriting."""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from millpond.errors import MillpondError, QueryError
from millpond.storage import transfer
from millpond.storage.remote import redacted

_RENEW_SECONDS, _EXPIRE_SECONDS, _LOOK_SECONDS = 3, 15, 0.25
# More than the difference of clocks that S3 lets a request have.
_LONG_DEAD_SECONDS = 1800
_held: set[str] = set()


class Lease:
    """`note` is for whoever takes over from a holder that died, and `inherited` is what such a holder left."""

    def __init__(self, url: str, note: str = "") -> None:
        self._url, self._note, self._token = url, note, uuid.uuid4().hex
        self.inherited = ""
        self._tag: str | None = None
        self._stopping, self._writing = threading.Event(), threading.Lock()
        self._renewer = threading.Thread(target=self._renew, name="millpond-lease", daemon=True)

    def take(self, *, waits: bool) -> bool:
        """False if it has a living holder, unless it `waits` for that one."""
        watched, since = None, time.monotonic()
        _held.add(self._token)
        while True:
            data, tag = transfer.read(self._url) or (b"{}", None)
            holder = _parsed(data)
            is_alive = _is_alive(holder) if tag else False
            if is_alive is None and tag != watched:
                is_alive, watched, since = True if watched else None, tag, time.monotonic()
            if is_alive is False or (is_alive is None and time.monotonic() - since > _EXPIRE_SECONDS):
                self.inherited = str(holder.get("note", ""))
                if self._write(tag):
                    self._renewer.start()
                    return True
            elif is_alive and not waits:
                return False
            time.sleep(_LOOK_SECONDS)

    def check(self) -> None:
        if self._tag is None:
            raise QueryError(redacted(f"another run has taken over {self._url.rpartition('/')[0]}"))

    def forget_inherited(self) -> None:
        """From now on it bears its own note."""
        with self._writing:
            was_set, self.inherited = bool(self.inherited), ""
            if was_set and self._tag is not None:
                self._write(self._tag)
        self.check()

    def release(self) -> None:
        self.drop()
        if self._tag is not None and _parsed((transfer.read(self._url) or (b"{}",))[0]).get("token") == self._token:
            folder, _, name = self._url.rpartition("/")
            transfer.delete(folder, [name])

    def drop(self) -> None:
        """Let it run out, with its note."""
        self._stopping.set()
        if self._renewer.is_alive() and self._renewer is not threading.current_thread():
            self._renewer.join()
        _held.discard(self._token)

    def _write(self, expected: str | None) -> bool:
        holder = {"machine": _machine(), "process": os.getpid(), "token": self._token, "time": time.time()}
        self._tag = transfer.swap(
            self._url, json.dumps({**holder, "note": self.inherited or self._note}).encode(), expected
        )
        return self._tag is not None

    def _renew(self) -> None:
        while self._tag is not None and not self._stopping.wait(_RENEW_SECONDS):
            with self._writing, contextlib.suppress(MillpondError):  # the store may come back
                data, tag = transfer.read(self._url) or (b"{}", None)
                if _parsed(data).get("token") == self._token:
                    self._write(tag)
                else:
                    self._tag = None


def is_held(url: str) -> bool:
    """As far as one look can tell."""
    if (found := transfer.read(url)) is None:
        return False
    holder = _parsed(found[0])
    is_alive = _is_alive(holder)
    return time.time() - holder.get("time", 0) < _EXPIRE_SECONDS if is_alive is None else is_alive


def _is_alive(holder: dict[str, Any]) -> bool | None:
    """None where only watching can tell."""
    if holder.get("machine") != _machine():
        return False if time.time() - holder.get("time", 0) > _LONG_DEAD_SECONDS else None
    if holder["process"] == os.getpid():
        return holder["token"] in _held
    try:
        return False if psutil.Process(holder["process"]).status() == psutil.STATUS_ZOMBIE else None
    except psutil.NoSuchProcess:
        return False


def _machine() -> str:
    """Equal for processes that see each other's ids."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return f"{socket.gethostname()} {uuid.getnode()}"


def _parsed(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
