"""A real kube-apiserver and etcd, on the loopback of a network namespace that has nothing else. Needs root."""

import contextlib
import ctypes
import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from commands import wait_until

CLONE_NEWNET = 0x40000000
URL = "https://127.0.0.1:6443"


class Server:
    def __init__(self, folder):
        self.token, self.certificate = secrets.token_hex(16), folder / "apiserver.crt"

    def call(self, path, body=None):
        """The status and the text of the answer. A body is posted."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(URL + path, body and json.dumps(body).encode(), headers)
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.read().decode()

    def has(self, path):
        with contextlib.suppress(OSError):
            return self.call(path)[0] == 200

    def try_out(self, document, namespace):
        """Everything short of storing it, with unknown fields refused."""
        version, kind = document["apiVersion"], document["kind"].lower()
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        path = f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{namespace}/{plural}"
        return self.call(f"{path}?dryRun=All&fieldValidation=Strict", document)


@contextlib.contextmanager
def server(folder):
    """From here on this process has no other network."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "making a network namespace needs root"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    api, key = Server(folder), folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{api.token},tester,tester,system:masters\n")
    store = "http://127.0.0.1:2379"
    etcd = [
        *("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", "--listen-peer-urls=http://127.0.0.1:2380"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
    ]
    apiserver = [
        *(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens.csv",
        ),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *(f"--service-account-issuer={URL}", "--service-cluster-ip-range=10.0.0.0/24", "--authorization-mode=RBAC"),
    ]
    with contextlib.ExitStack() as running:
        for command in (etcd, apiserver):
            log = running.enter_context(open(folder / f"{command[0]}.log", "w"))
            process = running.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            running.callback(process.kill)
        wait_until(lambda: api.has("/readyz") or process.poll() is not None, 120)
        assert process.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
        yield api
