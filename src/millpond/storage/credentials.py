"""The variables that say how to reach an object store, carried from a client to the processes that act for it."""

import contextlib
import os
from collections.abc import Iterator, Mapping

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
# Those that name files, such as a profile's, mean nothing on another machine.
_OTHERS = (
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_MAX_ATTEMPTS",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_REQUEST_CHECKSUM_CALCULATION",
)


def own() -> dict[str, str]:
    return {name: os.environ[name] for name in (*_KEYS, *_OTHERS) if name in os.environ}


@contextlib.contextmanager
def in_force(given: Mapping[str, str]) -> Iterator[None]:
    """This process's own serve for what is not given, but two sets of keys are never mixed."""
    before = own()
    _set({**{n: v for n, v in before.items() if n not in _KEYS or _KEYS[0] not in given}, **given})
    try:
        yield
    finally:
        _set(before)


def _set(variables: Mapping[str, str]) -> None:
    for name in own().keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
