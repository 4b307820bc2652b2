"""Which of a job's commits to Delta and Iceberg tables an earlier run has made already.

The table has the last word, by a key in the commit itself. The journal adds the writes that changed nothing, and those
of runs that finished.
"""

import threading
import uuid
from collections import Counter
from collections.abc import Callable

from xxhash import xxh3_128_hexdigest

from millpond.engine.output.publications import Provenance
from millpond.records import dataclass
from millpond.storage.jobs.journal import Journal


@dataclass(frozen=True)
class CommitTicket:
    #: The same in every run, until one has finished.
    key: str
    #: The count that it gave in an earlier run, if it is done.
    earlier_rows: int | None
    #: Is told its count once it is done.
    finish: Callable[[int], None]


class CommitLog:
    def __init__(self, journal: Journal, other_inputs: Callable[[], str]) -> None:
        """`other_inputs` stands for what tasks have read that is no file."""
        self._journal, self._other_inputs, self._lock = journal, other_inputs, threading.Lock()
        self._finished = sum(r["type"] == "end" and r["outcome"] == "finished" for r in journal.earlier)
        self._done = {name: r["rows"] for r in journal.earlier if r["type"] == "commit" for name in r["keys"]}
        self._token: str | None = next((r["token"] for r in journal.earlier if r["type"] == "token"), None)
        self._writes: Counter[object] = Counter()

    def begin(self, table: str, recipe: str, inputs: str, whole: Provenance, settings: object) -> CommitTicket:
        """A write is known by its `recipe` and the plain files among its `inputs`; after a finished run, by all."""
        with self._lock:
            if self._token is None:  # so that a job which was removed and begun again writes again
                self._token = uuid.uuid4().hex
                self._journal.append("token", token=self._token)
            self._writes[table, recipe] += 1
            write = self._token, table, self._writes[table, recipe]
        keys = [f"millpond-{_digest(write, inputs, self._finished)}"]
        keys += [] if whole.reads_clock else [_digest(write, whole.digest, settings, self._other_inputs())]
        earlier = next((self._done[key] for key in keys if key in self._done), None)
        return CommitTicket(keys[0], earlier, lambda rows: self._journal.append("commit", keys=keys, rows=rows))


def _digest(*parts: object) -> str:
    return xxh3_128_hexdigest(repr(parts).encode(errors="surrogatepass"))
