"""What passes between a session, the hub and the nodes, beside the scheduler's own messages."""

import functools
import platform
import re
from collections.abc import Mapping
from dataclasses import field
from importlib import metadata
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from millpond.config import Config
from millpond.records import dataclass
from millpond.tasks.dispatch import Home

HUB_NAME = "scheduler"
#: A client's numbers become unique on the cluster by adding its own number times this.
STRIDE = 10**9
#: For a process to start on a busy machine.
START_SECONDS = 90


@dataclass(frozen=True)
class Settings:
    """What a client asks of the workers."""

    #: Its arguments, which hold within the limits of a node's own configuration.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    #: From its file and variables. They serve only where a node has no word on the matter, and no file.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def merged(self) -> dict[str, Any]:
        return {**self.defaults, **self.arguments}


@dataclass(frozen=True)
class Hello:
    client: int
    settings: Settings
    home: Home
    #: The session's own prefix in an object store, if shuffle data goes there.
    shuffle_url: str | None
    seconds: float


@dataclass(frozen=True)
class Member:
    """A worker, with the settings in force on its node."""

    name: str
    config: Config


@dataclass(frozen=True)
class Members:
    """Sent to every client whenever the workers change."""

    workers: Mapping[int, Member]
    #: With the nodes whose workers have left for lack of work.
    nodes: int


@dataclass(frozen=True)
class Notice:
    """A warning for the user."""

    text: str


@dataclass(frozen=True, repr=False)
class Renewed:
    """From a session to its bridge: the variables for object storage, after the program has set a new token."""

    variables: Mapping[str, str]


@functools.cache
def versions() -> dict[str, str]:
    """What must agree everywhere. Two builds of one release need not, so Millpond's includes a digest of its code."""
    digest = xxh3_64()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return {
        "Millpond": f"{metadata.version('millpond')} (build {digest.hexdigest()[:8]})",
        "DuckDB": metadata.version("duckdb"),
        "pyarrow": metadata.version("pyarrow").partition(".")[0],
        "Python": ".".join(platform.python_version_tuple()[:2]),
    }


def mismatch(theirs: Mapping[str, str], they: str, we: str) -> str | None:
    differing = [name for name, version in versions().items() if theirs.get(name) != version]
    words = (f"{they} has {name} {theirs.get(name)}, and {we} has {versions()[name]}" for name in differing)
    return f"mismatched versions: {'; '.join(words)}" if differing else None


def last_line(error: BaseException) -> str:
    """Ray's errors begin with its own stack, and end with the cause."""
    causes = [line for line in str(error).splitlines() if re.match(r"\w+(Error|Exception): ", line)]
    return (causes or str(error).strip().splitlines() or ["no answer"])[-1]
