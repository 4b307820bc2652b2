"""The live page's server: on loopback, read-only, and only for those who have the token in its link."""

import contextlib
import hmac
import json
import logging
import re
import secrets
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from millpond.dashboard import metrics
from millpond.dashboard.history import History
from millpond.dashboard.page import page
from millpond.dashboard.snapshot import snapshot
from millpond.errors import ConfigError

log = logging.getLogger("millpond")

USUAL_PORT = 8747
# Any port, so that a tunnel may have another. A page that has pointed its own name at this machine is refused.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
# Each has a thread, whose memory comes out of the limit.
_MOST_CONNECTIONS = 32
_PATIENCE_SECONDS = 10
# The page does its waiting here, so that it gets the last state at once when the session closes.
_LONGEST_WAIT_SECONDS = 3
_FAREWELL_SECONDS = 0.2


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS
    timeout = 1

    def __init__(self, history: History, count_workers: Callable[[], int]) -> None:
        """`count_workers` says how many answer."""
        self.history, self.count_workers = history, count_workers
        self.token = secrets.token_urlsafe(24)
        self.closing = threading.Event()
        self.waiting: set[threading.Thread] = set()
        self._slots = threading.Semaphore(_MOST_CONNECTIONS)
        try:
            super().__init__(("127.0.0.1", USUAL_PORT), _Handler)
        except OSError:
            try:
                super().__init__(("127.0.0.1", 0), _Handler)
            except OSError as error:
                raise ConfigError(f"cannot serve the dashboard on 127.0.0.1: {error.strerror}") from None
        self.link = f"http://127.0.0.1:{self.server_address[1]}/?token={self.token}"
        self._thread = threading.Thread(target=self._serve, name="millpond-dashboard", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.closing.set()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the thread, and stops a forked child's copy listening too
        deadline = time.monotonic() + _FAREWELL_SECONDS
        for thread in {self._thread, *self.waiting} - {threading.current_thread()}:
            thread.join(max(0, deadline - time.monotonic()))

    def _serve(self) -> None:
        with self:
            while not self.closing.is_set():
                self.handle_request()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self.waiting.discard(threading.current_thread())
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a browser may go away whenever it likes
            log.exception("the dashboard could not answer a request")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _PATIENCE_SECONDS
    server_version, sys_version = "millpond", ""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        given = dict(parse_qsl(query))
        token = given.get("token") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not _OWN_HOST.fullmatch(",".join(self.headers.get_all("Host", []))):
            self._send(HTTPStatus.FORBIDDEN, "The dashboard answers only as 127.0.0.1 or localhost.\n")
        elif not hmac.compare_digest(token.encode(), self.server.token.encode()):
            self._send(HTTPStatus.FORBIDDEN, "The dashboard needs the token in its link.\n")
        elif path == "/":
            before, after, policy = page(is_live=True)
            self._send(HTTPStatus.OK, before + after, "text/html; charset=utf-8", policy)
        elif path == "/state":
            self._state(*(given.get(name, "0") for name in ("revision", "attempts", "wait")))
        elif path == "/metrics":
            self._send(HTTPStatus.OK, metrics.metrics(self.server.history), metrics.CONTENT_TYPE)
        elif path == "/health":
            workers = self.server.count_workers()
            status, word = (HTTPStatus.OK, "ok") if workers else (HTTPStatus.SERVICE_UNAVAILABLE, "unavailable")
            self._send(status, json.dumps({"status": word, "workers": workers}) + "\n", "application/json")
        else:
            self._send(HTTPStatus.NOT_FOUND, "There are /, /metrics and /health.\n")

    def _refuse(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, "" if self.command == "HEAD" else "The dashboard only takes GET.\n")

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _refuse

    def _state(self, revision: str, attempts: str, wait: str) -> None:
        server = self.server
        if not all(re.fullmatch(r"[0-9]{1,18}", number) for number in (revision, attempts, wait)):
            self._send(HTTPStatus.BAD_REQUEST, "revision, attempts and wait are whole numbers.\n")
            return
        server.waiting.add(threading.current_thread())
        is_final = server.closing.wait(min(_LONGEST_WAIT_SECONDS, int(wait)))
        state = snapshot(server.history, int(revision), int(attempts), is_final=is_final)
        self._send(HTTPStatus.OK, state, "application/json")

    def _send(
        self,
        status: HTTPStatus,
        body: str | bytes,
        kind: str = "text/plain; charset=utf-8",
        policy: str = "default-src 'none'",
    ) -> None:
        data = body.encode(errors="replace") if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Security-Policy", f"{policy}; frame-ancestors 'none'")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Allow", "GET")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing: a request's line holds the token."""
