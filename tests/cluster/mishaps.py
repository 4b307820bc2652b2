"""What can go wrong on a cluster, done to a real one at a chosen moment of a query."""

import contextlib
import signal
import subprocess
import sys
import threading
import time

from millpond.events import TaskEnded

_OTHER_CLIENT = """
import sys, millpond as mp
session = mp.Session(address=sys.argv[1], memory_limit="1GiB", scratch=sys.argv[2])
kept = session.range(200_000).repartition(4, by_rows=True).persist()
mp.wait(kept)
print(flush=True)
session.sql("SELECT sum(hash(i)) FROM range(1000000000000) r(i)").to_arrow()
"""


@contextlib.contextmanager
def after(session, count, action, kind=TaskEnded):
    """Run `action` beside the block, once so many tasks have ended; and wait for it."""
    seen, due, errors = [], threading.Event(), []

    def observe(event):
        if isinstance(event, kind):
            seen.append(event)
            if len(seen) == count:
                due.set()

    def act():
        due.wait()
        try:
            action()
        except BaseException as error:
            errors.append(error)

    observers = session._connection.runtime.observers
    observers.append(observe)
    (thread := threading.Thread(target=act)).start()
    try:
        yield
        assert due.is_set(), f"the query ended after {len(seen)} events, before its fault"
    finally:
        due.set()
        thread.join()
        observers.remove(observe)
    assert not errors, errors


def kill_executors(node):
    node.signal("millpond.executor")


def kill_worker(node):
    node.signal("millpond.worker")


def kill_scheduler(cluster):
    assert cluster.head.signal("ray::Hub")


def cut_off(node, seconds):
    node.cut_off()
    time.sleep(seconds)
    node.reconnect()


def freeze(node):
    """Its worker and executors stand still, while Ray finds it healthy. Returns how to thaw them."""
    frozen = node.signal("-m millpond.", signal.SIGSTOP)

    def thaw():
        for process in frozen:
            with contextlib.suppress(Exception):
                process.resume()

    return thaw


def other_client(cluster):
    """A program that holds data on the cluster, and runs a query that never ends."""
    process = subprocess.Popen(
        [sys.executable, "-c", _OTHER_CLIENT, cluster.address, cluster.private / "scratch"], stdout=subprocess.PIPE
    )
    assert process.stdout.readline()
    return process
