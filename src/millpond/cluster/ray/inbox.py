"""Files that nodes have sent to the client. Only an accepted attempt's are put in their places."""

import shutil
from pathlib import Path

from millpond.tasks import Cause, Failure, Result
from millpond.tasks.dispatch import CHANGED, INBOX, RESULT


def take_in(home: Path, task: int, outcome: Result | Failure) -> Result | Failure:
    try:
        if isinstance(outcome, Result):
            _place(home, home / INBOX / outcome.name, outcome.folder)
    except OSError as error:
        return Failure(Cause.DISK if "space" in str(error) else Cause.QUERY, f"cannot keep a node's files: {error}")
    finally:
        for folder in (home / INBOX).glob(f"{task}.*"):
            shutil.rmtree(folder, ignore_errors=True)
    return outcome


def _place(home: Path, sent: Path, folder: str | None) -> None:
    for file in sorted(filter(Path.is_file, (sent / CHANGED).rglob("*"))):
        target = home / file.relative_to(sent / CHANGED)
        Path(f"{target}.wal").unlink(missing_ok=True)  # the node has replayed it; a new one comes next
        file.replace(target)
    if folder and (sent / RESULT).exists():
        shutil.move(sent / RESULT, folder)
    elif folder and Path(folder).parent.is_dir():  # the attempt may have written nothing
        Path(folder).mkdir(exist_ok=True)
