"""A small S3 on loopback, for what a real server cannot be made to do: stall, lose answers, refuse and expire.

It follows Amazon's API reference as far as Millpond uses it, and checks no signature.
"""

import base64
import hashlib
import http.server
import os
import re
import threading
import uuid
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

BUCKET = "pond"
ROOT = f"s3://{BUCKET}"
_MADE = "2026-01-01T00:00:00.000Z"


@dataclass
class Request:
    method: str
    key: str
    query: dict
    headers: object
    body: bytes

    @property
    def signer(self):
        """The key's id and the region, or None if it is anonymous."""
        found = re.search(r"Credential=(.*?)/\d+/(.*?)/", self.headers.get("Authorization", ""))
        return found and found.groups()

    @property
    def is_listing(self):
        return "list-type" in self.query

    @property
    def deleted(self):
        """The keys of a DeleteObjects request, each with the tag that it must have."""
        objects = ElementTree.fromstring(self.body).findall("{*}Object") if "delete" in self.query else ()
        return {entry.findtext("{*}Key"): entry.findtext("{*}ETag") for entry in objects}


def xml(root, *parts, **fields):
    inner = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{root}>{inner}{''.join(parts)}</{root}>"


def error(status, code):
    return status, {}, xml("Error", Code=code, Message=code)


def tag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


class Mock(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, ip="127.0.0.1"):
        super().__init__((ip, 0), _Handler)
        self.url, self.lock = f"http://{ip}:{self.server_port}", threading.Lock()
        self.reset()

    def reset(self):
        self.objects, self.marks, self.uploads, self.requests = {}, {}, {}, []
        #: Given a request, it returns an answer in place of the store's, or None. It may call `apply` itself.
        self.meddle = lambda request: None

    def use(self, monkeypatch):
        """Let this process, and those that it starts, reach this store and nothing else."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "mock-key",
            "AWS_SECRET_ACCESS_KEY": "mock-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_SHARED_CREDENTIALS_FILE": os.path.abspath("no-credentials"),
            "AWS_CONFIG_FILE": os.path.abspath("no-config"),
            "AWS_MAX_ATTEMPTS": "2",
            "no_proxy": self.server_address[0],
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    def handle_error(self, request, client_address):
        """Clients break their connections."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def apply(self, request):
        """The status, headers and body of the store's own answer."""
        with self.lock:
            if request.is_listing:
                return self._list(request.query)
            if "delete" in request.query:
                return self._delete_many(request)
            if {"uploads", "uploadId"} & request.query.keys():
                return self._in_parts(request)
            if request.method in ("GET", "HEAD"):
                return self._get(request)
            if request.method == "DELETE":
                return self._unmet(request) or self._delete(request.key)
            data = self._sent(request)
            return error(404, "NoSuchKey") if data is None else self._put(request, data, request.headers)

    def _get(self, request):
        if (data := self.objects.get(request.key)) is None:
            return error(404, "NoSuchKey")
        headers = {"ETag": tag_of(data), **self.marks.get(request.key, {})}
        if "Range" not in request.headers:
            return 200, headers, data
        span = request.headers["Range"].removeprefix("bytes=")
        span = f"{max(0, len(data) + int(span))}-{len(data)}" if span.startswith("-") else span
        part, first = _cut(data, span), int(span.partition("-")[0])
        headers["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return (206, headers, part) if part else error(416, "InvalidRange")

    def _sent(self, request):
        if (source := request.headers.get("x-amz-copy-source")) is None:
            return request.body
        data = self.objects.get(unquote(source).partition("/")[2])
        return data and _cut(data, request.headers.get("x-amz-copy-source-range", f"0-{len(data)}"))

    def _unmet(self, request):
        old, wanted = self.objects.get(request.key), request.headers.get("If-Match")
        if wanted and old is None:
            return error(404, "NoSuchKey")
        if (wanted and wanted != tag_of(old)) or ("If-None-Match" in request.headers and old is not None):
            return error(412, "PreconditionFailed")
        return None

    def _put(self, request, data, headers):
        if refusal := self._unmet(request):
            return refusal
        self.objects[request.key] = data
        self.marks[request.key] = {name: text for name, text in headers.items() if name.startswith("x-amz-meta-")}
        return 200, {"ETag": tag_of(data)}, xml("Result", ETag=tag_of(data))

    def _delete(self, key):
        self.objects.pop(key, None)
        return 204, {}, b""

    def _delete_many(self, request):
        if request.headers.get("Content-MD5") != base64.b64encode(hashlib.md5(request.body).digest()).decode():
            return error(400, "MissingContentMD5")
        failures = []
        for key, tag in request.deleted.items():
            if tag and (key not in self.objects or tag != tag_of(self.objects[key])):
                failures.append(
                    xml("Error", Key=key, Code="PreconditionFailed" if key in self.objects else "NoSuchKey")
                )
            else:
                self._delete(key)
        return 200, {}, xml("DeleteResult", *failures)

    def _list(self, query):
        prefix, found = query.get("prefix", ""), {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            first, slash, _ = key[len(prefix) :].partition("/")
            if slash and "delimiter" in query:
                found[f"{prefix}{first}/"] = xml("CommonPrefixes", Prefix=quote(f"{prefix}{first}/"))
            else:
                found[key] = xml(
                    "Contents",
                    Key=quote(key),
                    Size=len(self.objects[key]),
                    ETag=tag_of(self.objects[key]),
                    LastModified=_MADE,
                )
        rest = [name for name in found if name > query.get("continuation-token", query.get("start-after", ""))]
        page = rest[: int(query.get("max-keys", 1000))]
        more = {"IsTruncated": "true", "NextContinuationToken": page[-1]} if page != rest else {}
        return 200, {}, xml("ListBucketResult", *map(found.get, page), EncodingType="url", **more)

    def _in_parts(self, request):
        if request.method == "GET":
            begun = {name: first.key for name, (first, _) in self.uploads.items()}
            found = (
                xml("Upload", Key=k, UploadId=n) for n, k in begun.items() if k.startswith(request.query["prefix"])
            )
            return 200, {}, xml("Result", *found)
        if "uploads" in request.query:
            self.uploads[name := uuid.uuid4().hex] = request, {}
            return 200, {}, xml("Result", UploadId=name)
        if (name := request.query["uploadId"]) not in self.uploads:
            return error(404, "NoSuchUpload")
        if request.method == "PUT":
            if (data := self._sent(request)) is None:
                return error(404, "NoSuchKey")
            self.uploads[name][1][int(request.query["partNumber"])] = data
            return 200, {"ETag": tag_of(data)}, xml("Result", ETag=tag_of(data))
        first, parts = self.uploads.pop(name)
        whole = b"".join(parts[number] for number in sorted(parts))
        return self._put(request, whole, first.headers) if request.method == "POST" else (204, {}, b"")


def _cut(data, span):
    first, last = map(int, re.findall(r"\d+", span))
    return data[first : last + 1]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        mock, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path[1:]).partition("/")[2], dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mock.requests.append(request := Request(self.command, key, query, self.headers, body))
        status, headers, data = mock.meddle(request) or mock.apply(request)
        data = data.encode() if isinstance(data, str) else data
        self.send_response_only(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer
