"""A botocore client for S3: its settings, its credentials and their renewal, and its errors as Python's own."""

import base64
import contextlib
import functools
import hashlib
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session

from millpond.storage.stores import credentials

_ATTEMPTS = 6
_CONNECT_SECONDS, _READ_SECONDS = 5, 20
# Eight files are copied at once, each in four parts at once, while a lease is renewed.
_CONNECTIONS = 40
# Outside a cloud, each search for a role waits for a timeout. One that took so long is not repeated at once.
_SLOW_SEARCH_SECONDS, _SEARCH_PAUSE_SECONDS = 1, 10
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
# Other stores than Amazon's forget a temporary key once it has expired.
_UNKNOWN = ("InvalidAccessKeyId", "InvalidToken", "InvalidTokenId")
_KINDS: dict[int, type[OSError]] = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}

#: A key's id, its secret and its session token.
Keys = tuple[str, str, str | None]


class Client:
    """Without credentials it is anonymous, as public buckets allow.

    botocore itself renews those of a role. It never looks again for others that were missing or have expired, so that
    is done here, whenever the store refuses a request for that reason.
    """

    def __init__(self) -> None:
        #: The texts that no message may show.
        self.secrets: set[str] = set()
        self._renewing, self._expired = threading.Lock(), set[Keys | None]()
        self._next_search = 0.0
        self._connect(*_looked_up(os.environ))

    @property
    def settings(self) -> tuple[str, str | None, Keys | None]:
        """Its endpoint, region and keys, for a library that makes its own requests."""
        meta, found = self._current[0].meta, self._session.get_credentials()
        frozen = found.get_frozen_credentials() if found else None
        region = None if meta.region_name == "aws-global" else meta.region_name
        return meta.endpoint_url, region, frozen and (frozen.access_key, frozen.secret_key, frozen.token)

    def call(self, method: str, **arguments: Any) -> Any:
        """Raises an `OSError` that names the store, once botocore has used up its attempts."""
        while True:
            client, keys = self._current
            name = f"the store at {client.meta.endpoint_url}"
            try:
                return getattr(client, method)(**arguments)
            except ClientError as error:
                if not self._renewed(client, error):
                    raise _KINDS.get(_status(error), OSError)(f"{name} {_refusal(error, keys)}") from error
            except BotoCoreError as error:
                raise ConnectionError(f"{name} does not answer: {error}") from error
            if hasattr(body := arguments.get("Body", b""), "seek"):
                body.seek(0)

    def _renewed(self, refused: Any, error: ClientError) -> bool:
        """Whether there are now other credentials to try."""
        with self._renewing:
            client, keys = self._current
            if client is not refused:
                return True
            if not (_has_expired(error, keys) if keys else _status(error) in (400, 401, 403)):
                return False
            if (began := time.monotonic()) < self._next_search:
                return False
            self._expired.add(keys)
            for session, found in _alternatives():
                if found and found not in self._expired:
                    self._connect(session, found)
                    return True
            if (ended := time.monotonic()) - began >= _SLOW_SEARCH_SECONDS:
                self._next_search = ended + _SEARCH_PAUSE_SECONDS
            return False

    def _connect(self, session: Session, keys: Keys | None) -> None:
        config = Config(
            signature_version=None if keys else UNSIGNED,
            retries={
                "mode": "standard",
                "total_max_attempts": session.get_config_variable("max_attempts") or _ATTEMPTS,
            },
            connect_timeout=_CONNECT_SECONDS,
            read_timeout=_READ_SECONDS,
            max_pool_connections=_CONNECTIONS,
            # Many stores that are not Amazon's reject the newer checksums.
            request_checksum_calculation=os.environ.get("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"),
        )
        client = session.create_client("s3", config=config)
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
        self.attempts: int = client.meta.config.retries["total_max_attempts"]
        self.secrets = self.secrets | set(filter(None, keys or ()))
        self._session, self._current = session, (client, keys)


def code_of(error: OSError) -> str:
    """The store's name for what went wrong, or its HTTP status where the reply had no body."""
    return _code(error.__cause__) if isinstance(error.__cause__, ClientError) else ""


def _alternatives() -> Iterator[tuple[Session, Keys | None]]:
    """The usual chain again; then the keys that a client's have displaced; then the chain without any variables."""
    others = [credentials.displaced(), {}] if os.environ.get("AWS_ACCESS_KEY_ID") else []
    for variables in (os.environ, *others):
        with contextlib.suppress(BotoCoreError, ClientError):  # the store's own refusal is the one to report
            yield _looked_up(variables)


def _looked_up(variables: Mapping[str, str]) -> tuple[Session, Keys | None]:
    """Keys in variables are taken as they are, since botocore would try to renew them from the same variables."""
    session = Session()
    session.register_component("data_loader", _loader())
    if region := os.environ.get("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION
        session.set_config_variable("region", region)
    key, secret, token, old_token = (variables.get(name) for name in credentials.KEYS)
    if key and secret:
        session.set_credentials(key, secret, token or old_token or None)
    elif not key:
        session.get_component("credential_provider").remove("env")
    if (found := session.get_credentials()) is None:
        return session, None
    frozen = found.get_frozen_credentials()
    return session, (frozen.access_key, frozen.secret_key, frozen.token)


@functools.cache
def _loader() -> Any:
    """It holds the description of S3, which is most of a client's memory, so all clients share one."""
    return Session().get_component("data_loader")


def _add_md5(request: Any, **_: object) -> None:
    """botocore sends only a CRC-32, which older MinIO and others refuse for this call."""
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _has_expired(error: ClientError, keys: Keys) -> bool:
    return _code(error) in _EXPIRED or (_code(error) in _UNKNOWN and keys[2] is not None)


def _refusal(error: ClientError, keys: Keys | None) -> str:
    text = f"answers {_code(error)} ({str(error.response.get('Error', {}).get('Message')).rstrip('.')})"
    if keys is None and _status(error) in (401, 403):
        return f"{text}; no credentials were found, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if keys and _has_expired(error, keys):
        return f"{text}; a fixed AWS_SESSION_TOKEN cannot be renewed, so give a long run a role or a profile"
    retries = error.response.get("ResponseMetadata", {}).get("RetryAttempts")
    return f"{text} after {retries + 1} attempts" if retries else text


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _status(error: ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
