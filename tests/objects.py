"""A real S3 server for tests, and a proxy that counts what passes and can misbehave.

Run them only in a network namespace with no route out, as `make test-cluster` does.
"""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

BUCKET = "pond"
KEY, SECRET = "test-key-5d1c", "test-secret-93be7a"
_PORTS = ("master.port", "volume.port", "filer.port", "s3.port")


def client(environment):
    """A botocore client, with which to look at the store from outside Millpond."""
    import botocore.config
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        region_name="us-east-1",
        endpoint_url=environment["AWS_ENDPOINT_URL"],
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
    )


@contextlib.contextmanager
def server(ip="127.0.0.1"):
    """SeaweedFS with the empty bucket `BUCKET`. Yields the environment variables that reach it."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not any(line.split()[1] == "00000000" for line in routes), "run this under `unshare -n`"
    with tempfile.TemporaryDirectory(prefix="weed-") as folder, open(f"{folder}/log", "w") as log:
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin", "Read", "Write", "List"]}  # fmt: skip
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [*_PORTS, *(f"{name}.grpc" for name in _PORTS)]
        ports = dict(zip(names, _free_ports(ip, len(names)), strict=True))
        command = [
            *("weed", f"-logdir={folder}", "server", f"-dir={folder}", f"-ip={ip}", "-filer", "-s3"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.iam=false", f"-s3.config={folder}/s3.json"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"),
            *("-master.raftHashicorp", "-master.electionTimeout=500ms", "-master.heartbeatInterval=100ms"),
            *(f"-filer.localSocket={folder}/filer.sock", f"-s3.localSocket={folder}/s3.sock"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        environment = {
            "AWS_ENDPOINT_URL": f"http://{ip}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        own = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder}
        process = subprocess.Popen(command, cwd=folder, env=own, stdout=log, stderr=log)
        try:
            _make_bucket(client(environment), process, Path(log.name))
            yield environment
        finally:
            process.kill()
            process.wait()


def _free_ports(ip, count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((ip, 0))).getsockname()[1] for _ in range(count)]


def _make_bucket(store, process, log):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 90
    while True:
        try:
            with contextlib.suppress(store.exceptions.BucketAlreadyOwnedByYou, store.exceptions.BucketAlreadyExists):
                store.create_bucket(Bucket=BUCKET)
            for _ in range(2):  # the second waits out the 15 s in which a new server takes no more writes
                store.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            store.delete_object(Bucket=BUCKET, Key="ready")
            return
        except (BotoCoreError, ClientError) as error:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}") from error
            time.sleep(0.1)


class Proxy(http.server.ThreadingHTTPServer):
    """Stands before a server. Use its `environment` in place of the server's, and set its attributes at any time."""

    request_queue_size = 128

    def __init__(self, environment, ip="127.0.0.1"):
        super().__init__((ip, 0), _Forwarder)
        self.behind = urlsplit(environment["AWS_ENDPOINT_URL"]).netloc
        self.environment = {**environment, "AWS_ENDPOINT_URL": f"http://{ip}:{self.server_port}"}
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        #: The bytes of bodies that came from the store, and that went to it.
        self.downloaded = self.uploaded = 0
        #: The method and path of each request.
        self.requests = []
        #: Given a request's method and path, whether to answer 503 SlowDown.
        self.throttles = lambda method, path: False
        #: Whether to hang up on every request.
        self.is_down = False

    def handle_error(self, request, client_address):
        """Killed executors break their connections."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        proxy, length = self.server, int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        with proxy.lock:
            proxy.requests.append((self.command, self.path))
        if proxy.is_down or len(body) < length:
            self.close_connection = True
            return
        if proxy.throttles(self.command, self.path):
            data = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
            return self.answer(503, [("Content-Type", "application/xml")], data)
        with contextlib.closing(http.client.HTTPConnection(proxy.behind, timeout=60)) as behind:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            behind.request(self.command, self.path, body, headers)
            reply = behind.getresponse()
            data = reply.read()
        with proxy.lock:
            proxy.uploaded += length
            proxy.downloaded += len(data)
        self.answer(reply.status, reply.getheaders(), data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, data):
        headers = {name.title(): value for name, value in headers if name.lower() != "transfer-encoding"}
        self.send_response_only(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
