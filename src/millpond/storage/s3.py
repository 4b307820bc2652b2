"""S3 through s3fs, with one layer of retries, and with uploads that can be left for another process to finish.

Only `remote` imports it, since the libraries take some 50 MiB.
"""

import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from aiobotocore.session import AioSession  # type: ignore[import-untyped, unused-ignore]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped, unused-ignore]
from fsspec.asyn import get_loop, sync
from s3fs import S3FileSystem  # type: ignore[import-untyped, unused-ignore]
from s3fs.errors import translate_boto_error  # type: ignore[import-untyped, unused-ignore]

from millpond.sizes import MiB

_ATTEMPTS = 6
_CONNECT_SECONDS, _READ_SECONDS = 5, 20
_PART_BYTES = 16 * MiB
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
        if (size := os.path.getsize(local)) <= _PART_BYTES:
            with _Slice(local, 0, size) as body:
                self.on(path, "put_object", Body=body)
            return
        upload, tags = self.begin_upload(local, path)
        with self._aborting(path, upload):
            self.finish_upload(path, upload, tags)

    def begin_upload(self, local: str, path: str) -> tuple[str, list[str]]:
        """Send all of a file, which does not show until `finish_upload`. Returns the upload and its parts' tags."""
        upload, tags = self.on(path, "create_multipart_upload")["UploadId"], []
        with self._aborting(path, upload):
            for number, (start, length) in enumerate(parts(os.path.getsize(local)), 1):
                with _Slice(local, start, length) as body:
                    tags.append(self.on(path, "upload_part", UploadId=upload, PartNumber=number, Body=body)["ETag"])
        return upload, tags

    def finish_upload(self, path: str, upload: str, tags: Sequence[str]) -> None:
        listed = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        self.on(path, "complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": listed})

    @contextlib.contextmanager
    def _aborting(self, path: str, upload: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError):
                self.on(path, "abort_multipart_upload", UploadId=upload)
            raise

    def objects(self, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each object whose path starts so, with its entry in the listing."""
        bucket, _, key = prefix.partition("/")
        after: dict[str, str] = {}
        while True:
            page = self.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, **after)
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

    def remove_tree(self, path: str) -> None:
        with contextlib.suppress(PermissionError):  # listing uploads is a right of its own
            for name, upload in list(self.uploads(path)):
                if name == path or name.startswith(f"{path}/"):
                    with contextlib.suppress(FileNotFoundError):
                        self.on(name, "abort_multipart_upload", UploadId=upload)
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


def parts(size: int) -> list[tuple[int, int]]:
    """The start and length of each part of an upload."""
    length = max(_PART_BYTES, -(-size // _MOST_PARTS))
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
