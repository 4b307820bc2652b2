"""Runs inside the virtual machine, as a service. It records what happens; `cgroups.py` judges that."""

import json
import mmap
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import millpond as mp

CHUNK = 8 << 20


def hoard_unseen(*_):
    """Pages that are mapped nowhere: neither the ceiling nor the watch knows of them."""
    file, size = os.memfd_create("hoard"), 0
    while True:
        os.posix_fallocate(file, size, CHUNK)
        size += CHUNK


def outrun_the_watch():
    """The ordinary heap, without the ceiling, while the worker cannot look: an allocation faster than any polling."""
    resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
    os.kill(os.getppid(), signal.SIGSTOP)
    held = []
    while True:
        held.append(b"x" * CHUNK)


def hoard_shared():
    """Past the ceiling, in plain view of the watch."""
    held = []
    while True:
        held.append(mmap.mmap(-1, CHUNK, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE))
        time.sleep(0.1)


def group_of(pid):
    return Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::"))


def tree(top):
    folders = [top, *(path for path in top.rglob("*") if path.is_dir())]
    names = ("memory.max", "memory.oom.group", "cgroup.subtree_control", "cgroup.procs")
    return {str(f.relative_to(top)): {name: (f / name).read_text().split() for name in names} for f in folders}


def kills(group):
    return int(dict(map(str.split, (group / "memory.events").read_text().splitlines()))["oom_kill"])


def failure(call, *arguments):
    try:
        call(*arguments)
    except mp.MillpondError as error:
        return [type(error).__name__, str(error)]


def wake_after_a_kill(pid, top):
    def wake(before):
        while kills(top) == before:
            time.sleep(0.05)
        os.kill(pid, signal.SIGCONT)

    threading.Thread(target=wake, args=[kills(top)], daemon=True).start()


def main(name):
    top = group_of("self")
    seen = {"before": tree(top), "client": os.getpid()}
    with mp.Session() as session:
        kept = session.sql("SELECT i, random() AS r FROM range(1000000) t(i)").persist()

        def state():
            (worker,) = session.run(os.getppid).values()
            (memory,) = session.memory().values()
            rows = session.sql("SELECT count(*) AS n, sum(hash(r) % 1000)::BIGINT AS s FROM t", t=kept).to_arrow()
            return {"worker": worker, "managed": memory["managed"], "rows": rows.to_pylist()}

        mp.wait(kept)
        seen["start"] = state()
        seen["threads"] = session.sql("SELECT current_setting('threads') AS n").to_arrow()["n"][0].as_py()
        (executor,) = session.run(os.getpid).values()
        seen["during"], seen["executor"] = tree(top), executor
        if name == "delegated":
            wake_after_a_kill(seen["start"]["worker"], top)
            seen["fast"] = failure(session.run, outrun_the_watch)
        else:
            seen["watched"] = failure(session.run, hoard_shared)
        seen["kills before unseen"] = kills(top)
        seen["unseen"] = failure(session.run, hoard_unseen)
        seen["end"], seen["kills"] = state(), kills(top)
        seen["own events"] = dict(map(str.split, (top / "memory.events.local").read_text().splitlines()))
    seen["after"] = tree(top)
    Path(f"/out/{name}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
