"""`millpond jobs`: the jobs under a job root."""

import argparse
import contextlib
import datetime
import math
import re
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from millpond.errors import ConfigError
from millpond.sizes import format_size, parse_size
from millpond.storage.jobs import journal
from millpond.storage.jobs.folders import JobFolder, job_ids
from millpond.storage.publishing.commit import SUCCESS
from millpond.storage.stores import remote, transfer
from millpond.terminal import printable


def run(root: str | None, arguments: argparse.Namespace) -> None:
    if root is None:
        raise ConfigError("name the folder of the jobs with --job-root")
    known = job_ids(root := root.removeprefix("file://"))
    named = [*arguments.ids, *([arguments.job_id] if arguments.job_id else [])]
    action = arguments.action or ("show" if named else "list")
    if (action == "trim") != (arguments.older_than is not None or arguments.max_size is not None):
        raise ConfigError("trim needs --older-than or --max-size, and those are for trim alone")
    if action not in ("list", "trim") and not named:
        raise ConfigError(f"say which job to {action}")
    if unknown := [job_id for job_id in named if job_id not in known]:
        raise ConfigError(f"there is no job {unknown[0]} in {root}")
    folders = [journal.job_folder(root, job_id) for job_id in named or known]
    try:
        if action == "list":
            _print([("job", "state", "epoch", "tasks", "size", "last written"), *map(_summary, folders)])
        if action == "trim":
            _trim(root, folders, arguments)
        for folder in folders if action in ("show", "remove") else ():
            _show(folder) if action == "show" else _remove(root, folder, outputs=arguments.outputs)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot use {error.filename}: {error.strerror}") from None


def _summary(folder: JobFolder) -> tuple[str, ...]:
    size = format_size(folder.size())
    try:
        records = journal.read(folder).records
    except ConfigError as error:
        return folder.name, "newer" if isinstance(error, journal.NewerFormat) else "unreadable", "", "", size, ""
    if not records:
        return folder.name, "interrupted", "", "0", size, ""
    tasks, epoch = len({r["key"] for r in records if r["type"] == "task"}), records[-1]["epoch"]
    return folder.name, _state(folder, records, epoch), str(epoch), str(tasks), size, _time(records[-1])


def _show(folder: JobFolder) -> None:
    records = journal.read(folder).records
    print(printable(f"job {folder.name} in {folder}, {format_size(folder.size())}"))
    for begin in (record for record in records if record["type"] == "begin"):
        own = [record for record in records if record["epoch"] == begin["epoch"]]
        print(f"\nepoch {begin['epoch']}: began {_time(begin)}, {_state(folder, records, begin['epoch'])}")
        tasks, rows = Counter[str](), Counter[str]()
        for record in (record for record in own if record["type"] == "task"):
            tasks[record["stage"]] += 1
            rows[record["stage"]] += record["row_count"]
        _print(
            [
                (f"  {stage}", f"{count} task{'s' * (count > 1)}", f"{rows[stage]:,} rows")
                for stage, count in tasks.items()
            ]
        )
        _print([("  output", record["target"]) for record in own if record["type"] == "publish"])


def _trim(root: str, folders: Sequence[JobFolder], arguments: argparse.Namespace) -> None:
    """A job that is running, or whose journal cannot be read, stays; its size still counts."""
    most = math.inf if arguments.max_size is None else parse_size(arguments.max_size, "--max-size")
    cutoff = -math.inf if arguments.older_than is None else time.time() - arguments.older_than
    sizes, written = {folder: folder.size() for folder in folders}, {}
    for folder in folders:
        with contextlib.suppress(ConfigError, IndexError):
            written[folder] = journal.read(folder).records[-1]["time"]
    for folder in sorted(written, key=written.__getitem__):
        if (written[folder] < cutoff or sum(sizes.values()) > most) and not folder.is_running():
            _remove(root, folder, outputs=arguments.outputs)
            del sizes[folder]


def _remove(root: str, folder: JobFolder, *, outputs: bool) -> None:
    with folder.locked():
        journal.read(folder)  # a newer job may keep things elsewhere
        if outputs:
            own = re.compile(rf"{re.escape(folder.name)}(\.\d+){{3}}")
            (_remove_stored_outputs if remote.is_url(root) else _remove_outputs)(f"{root.rstrip('/')}/output", own)
        remote.remove(folder.place) if remote.is_url(root) else shutil.rmtree(folder.place)
    print(f"removed {folder.name}")


def _remove_outputs(top: str, own: re.Pattern[str]) -> None:
    for path in [path for path in Path(top).glob("*/*") if own.fullmatch(path.name)]:
        shutil.rmtree(path)
        if not any(path.parent.iterdir()):
            path.parent.rmdir()


def _remove_stored_outputs(top: str, own: re.Pattern[str]) -> None:
    for output in (f"{top}/{name}" for name in transfer.folders(top)):
        files = transfer.listing(output).keys() - {SUCCESS}
        if doomed := [name for name in files if own.fullmatch(name.partition("/")[0])]:
            transfer.delete(output, [SUCCESS] * (len(doomed) == len(files)) + doomed)


def _state(folder: JobFolder, records: Sequence[journal.Record], epoch: int) -> str:
    end = next((record for record in records if record["type"] == "end" and record["epoch"] == epoch), None)
    if end:
        return str(end["outcome"])
    return "running" if epoch == records[-1]["epoch"] and folder.is_running() else "interrupted"


def _time(record: journal.Record) -> str:
    return datetime.datetime.fromtimestamp(record["time"]).isoformat(" ", "seconds")


def _print(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths))).rstrip())
