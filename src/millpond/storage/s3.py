"""S3 through s3fs, with one layer of retries, transfers in bounded memory, and conditional writes.

Only `remote` imports it, since the libraries take some 50 MiB.
"""

import contextlib
import io
import itertools
import os
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, ClientError
from fsspec.asyn import get_loop, sync
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error

from millpond.sizes import MiB

_ATTEMPTS = 6
_CONNECT_SECONDS, _READ_SECONDS = 5, 20
_PART_BYTES, _COPY_BYTES = 16 * MiB, 128 * MiB
_MOST_PARTS = 10_000
_MOST_DELETED = 1000
_stores: dict[object, "Store"] = {}


class Store(S3FileSystem):  # type: ignore[misc]
    cachable = False
    #: s3fs's own tries. They are left only for a body that breaks off, which botocore does not see.
    retries = 3
    secrets: Sequence[str] = ()

    async def _call_s3(self, method: str, *more: Any, **arguments: Any) -> Any:
        """As s3fs's, which would multiply botocore's attempts by its own, twice over."""
        await self.set_session()
        client = await self.get_s3(arguments.get("Bucket"))
        call, name = getattr(client, method), f"the store at {client.meta.endpoint_url}"
        try:
            return await call(**self._get_s3_method_kwargs(call, *more, **arguments))
        except ClientError as error:
            raise translate_boto_error(error, f"{name} {self._refusal(error.response)}") from error
        except BotoCoreError as error:
            raise ConnectionError(f"{name} does not answer: {error}") from error

    def call_s3(self, method: str, *more: Any, **arguments: Any) -> Any:
        return sync(self.loop, self._call_s3, method, *more, **arguments)

    def _refusal(self, response: dict[str, Any]) -> str:
        details, retries = response.get("Error", {}), response.get("ResponseMetadata", {}).get("RetryAttempts")
        text = f"answers {details.get('Code')} ({str(details.get('Message')).rstrip('.')})"
        if self.anon and details.get("Code") in ("403", "AccessDenied"):
            return f"{text}; no credentials were found, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        return f"{text} after {retries + 1} attempts" if retries else text

    def on(self, path: str, method: str, **arguments: Any) -> Any:
        """One request about one object."""
        bucket, _, key = path.partition("/")
        return self.call_s3(method, Bucket=bucket, Key=key, **arguments)

    def upload_file(self, local: str, path: str) -> None:
        def send(method: str, start: int, length: int, **arguments: Any) -> str:
            with _Slice(local, start, length) as body:
                return str(self.on(path, method, Body=body, **arguments)["ETag"])

        if (size := os.path.getsize(local)) <= _PART_BYTES:
            send("put_object", 0, size)
            return
        with self._in_parts(path) as (upload, tags):
            for number, (start, length) in enumerate(parts(size, _PART_BYTES), 1):
                tags.append(send("upload_part", start, length, UploadId=upload, PartNumber=number))

    def copy_object(self, source: str, path: str, size: int) -> None:
        """Inside the store."""
        bucket, _, key = source.partition("/")
        origin = {"Bucket": bucket, "Key": key}
        if size <= _COPY_BYTES:
            self.on(path, "copy_object", CopySource=origin)
            return

        def copy(number: int, part: tuple[int, int]) -> str:
            asked = {"CopySource": origin, "CopySourceRange": f"bytes={part[0]}-{sum(part) - 1}", "PartNumber": number}
            return str(self.on(path, "upload_part_copy", UploadId=upload, **asked)["CopyPartResult"]["ETag"])

        with self._in_parts(path) as (upload, tags), ThreadPoolExecutor(4) as pool:
            tags += pool.map(copy, itertools.count(1), parts(size, _COPY_BYTES))

    @contextlib.contextmanager
    def _in_parts(self, path: str) -> Iterator[tuple[str, list[str]]]:
        """An upload, and a list for its parts' tags. It is finished or aborted on leaving."""
        upload, tags = self.on(path, "create_multipart_upload")["UploadId"], list[str]()
        try:
            yield upload, tags
            listed = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
            self.on(path, "complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": listed})
        except BaseException:
            with contextlib.suppress(OSError):
                self.on(path, "abort_multipart_upload", UploadId=upload)
            raise

    def read_object(self, path: str) -> tuple[bytes, str]:
        """A small one, with its tag."""

        async def read() -> tuple[bytes, str]:
            bucket, _, key = path.partition("/")
            reply = await self._call_s3("get_object", Bucket=bucket, Key=key)
            async with reply["Body"] as body:
                return await body.read(), reply["ETag"]

        found: tuple[bytes, str] = sync(self.loop, read)
        return found

    def swap_object(self, path: str, data: bytes, expected: str | None) -> str | None:
        """Write if the object has this tag, or for None if there is none. Returns the new tag if it was written."""
        try:
            condition = {"IfNoneMatch": "*"} if expected is None else {"IfMatch": expected}
            return str(self.on(path, "put_object", Body=data, **condition)["ETag"])
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if code == "NotImplemented":
                return str(self.on(path, "put_object", Body=data)["ETag"])
            if code not in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                raise
        with contextlib.suppress(FileNotFoundError):
            found, tag = self.read_object(path)
            return tag if found == data else None  # an attempt whose answer was lost may have written it
        return None

    def objects(self, prefix: str, at_once: int = 1000) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each object whose path starts so, with its entry in the listing."""
        bucket, _, key = prefix.partition("/")
        after: dict[str, str] = {}
        while True:
            page = self.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=at_once, **after)
            yield from ((f"{bucket}/{entry['Key']}", entry) for entry in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            after = {"ContinuationToken": page["NextContinuationToken"]}

    def uploads(self, prefix: str) -> Iterator[tuple[str, str]]:
        """The path and id of each unfinished upload whose path starts so."""
        bucket, _, key = prefix.partition("/")
        after: dict[str, str] = {}
        while True:
            page = self.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key, **after)
            yield from ((f"{bucket}/{entry['Key']}", entry["UploadId"]) for entry in page.get("Uploads", ()))
            if not page.get("IsTruncated"):
                return
            after = {"KeyMarker": page.get("NextKeyMarker", ""), "UploadIdMarker": page["NextUploadIdMarker"]}

    def delete_objects(self, paths: Sequence[str]) -> None:
        """They are all in one bucket."""
        for start in range(0, len(paths), _MOST_DELETED):
            keys = [{"Key": path.partition("/")[2]} for path in paths[start : start + _MOST_DELETED]]
            bucket = paths[start].partition("/")[0]
            reply = self.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
            for failure in reply.get("Errors", ()):
                raise PermissionError(f"the store answers {failure.get('Code')} for {failure.get('Key')}")

    def abort_uploads(self, path: str, only: Container[str] | None = None) -> None:
        """Those of a file, or under a folder; or of those `only` the ones with these paths."""
        with contextlib.suppress(PermissionError):  # listing uploads is a right of its own
            for name, upload in list(self.uploads(path)):
                if f"{name}/".startswith(f"{path}/") and (only is None or name in only):
                    with contextlib.suppress(FileNotFoundError):
                        self.on(name, "abort_multipart_upload", UploadId=upload)

    def remove_tree(self, path: str) -> None:
        self.abort_uploads(path)
        below = (name for name, _ in self.objects(f"{path}/"))
        while batch := list(itertools.islice(below, _MOST_DELETED)):
            self.delete_objects(batch)
        if "/" in path and next(self.objects(path), ("",))[0] == path:
            self.on(path, "delete_object")


def connected() -> Store:
    """One for each process and set of settings. Without credentials it is anonymous, as public buckets allow."""
    settings = (os.getpid(), *sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    if settings not in _stores:
        session = AioSession()
        found = sync(get_loop(), session.get_credentials)
        retries = {"mode": "standard", "total_max_attempts": session.get_config_variable("max_attempts") or _ATTEMPTS}
        options = {
            "retries": retries,
            "connect_timeout": _CONNECT_SECONDS,
            "read_timeout": _READ_SECONDS,
            # Many stores that are not Amazon's reject the newer checksums.
            "request_checksum_calculation": os.environ.get("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"),
        }
        store = Store(
            anon=found is None,
            session=session,
            config_kwargs=options,
            default_cache_type="none",
            use_listings_cache=False,
        )
        store.connect()
        if found is not None:
            frozen = sync(get_loop(), found.get_frozen_credentials)
            store.secrets = [text for text in (frozen.access_key, frozen.secret_key, frozen.token) if text]
        _stores[settings] = store
    return _stores[settings]


def parts(size: int, usual: int) -> list[tuple[int, int]]:
    """The start and length of each part of an upload."""
    length = max(usual, -(-size // _MOST_PARTS))
    return [(start, min(length, size - start)) for start in range(0, max(size, 1), length)]


class _Slice(io.RawIOBase):
    """Some of a file as a request's body, so that memory does not grow with the size of a part."""

    def __init__(self, path: str, start: int, length: int) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._start, self._length, self._at = start, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._length)[whence]
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._length - self._at)
        data = os.pread(self._descriptor, left if size is None or size < 0 else min(size, left), self._start + self._at)
        self._at += len(data)
        return data

    def close(self) -> None:
        if not self.closed and hasattr(self, "_descriptor"):
            os.close(self._descriptor)
        super().close()
