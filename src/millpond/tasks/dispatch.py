"""A job on its way to a cluster's node, with what the node must know of the client."""

from collections.abc import Mapping

from millpond.records import dataclass

#: In the session's folder: the user's own modules, and what nodes have sent, under the name of each attempt.
MODULES, INBOX = "modules", "inbox"
#: In what an attempt has sent: its result, and the session's files that it has changed.
RESULT, CHANGED = "result", "changed"


@dataclass(frozen=True, repr=False)
class Home:
    #: The session's scratch folder, and the server through which a node that lacks it gets its files.
    folder: str
    server: str
    token: str
    #: Opens the workers' servers.
    cluster_token: str
    #: What is added to the client's numbers to make them unique on the cluster.
    base: int
    #: The client's credentials and endpoint for object storage.
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Dispatch:
    home: Home
    #: The pickled job.
    payload: bytes
