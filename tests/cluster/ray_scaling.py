"""Workers leave when idle and come back for work, and Ray's autoscaler is told how many are wanted."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

import millpond as mp
import rig
from commands import wait_until
from millpond.sizes import MiB

# What the autoscaler itself reads.
_REQUESTED = """
import json, sys, ray
from ray._private.ray_constants import AUTOSCALER_RESOURCE_REQUEST_CHANNEL as KEY
print(len(json.loads(ray._raylet.GcsClient(sys.argv[1]).internal_kv_get(KEY, None))))
"""


def requested(cluster):
    return int(subprocess.check_output([sys.executable, "-c", _REQUESTED, cluster.address]))


def test_an_idle_worker_drains_and_leaves_and_waiting_work_brings_it_back(join, cluster):
    Path("millpond.toml").write_text("[cluster]\nmin_workers = 1\nmax_workers = 5\nidle_seconds = 2\n")
    session, flag = join(config="millpond.toml"), cluster.shared / "enough"

    def slow_until_flagged(table):
        time.sleep(0 if flag.exists() else 0.5)
        return table

    kept = session.sql("SELECT i, random() AS r FROM range(400000) r(i)").repartition(8).persist()
    rows = session.sql("FROM t ORDER BY i", t=kept).to_arrow()
    pieces = sum(held["pieces"] for held in session.memory().values())
    wait_until(lambda: len(session.memory()) == 1)
    assert [held["pieces"] for held in session.memory().values()] == [pieces]
    assert session.sql("FROM t ORDER BY i", t=kept).to_arrow() == rows  # made again, they would differ
    wait_until(lambda: sum(bool(node.processes("ray::Node")) for node in cluster.nodes) == 1)
    assert requested(cluster) == 1
    frame = session.range(100).repartition(100, by_rows=True).map_batches(slow_until_flagged).persist()
    wait_until(lambda: len(session.memory()) == 2)
    assert requested(cluster) == 5
    flag.touch()
    mp.wait(frame)


def test_a_worker_leaves_ray_its_memory_and_stays_under_its_monitor():
    share = (2000 * MiB) / psutil.virtual_memory().total
    with rig.Cluster(
        head_cpus=1, port=6380, system={"memory_usage_threshold": share, "memory_monitor_refresh_ms": 0}
    ) as small:
        small.head.wait()
        script = "import millpond as mp; print(mp.Session(address='auto', memory_limit='2GiB', scratch='scratch').memory_limit)"
        limit = int(
            subprocess.check_output(
                [sys.executable, "-c", script], env={**small.environment, "RAY_ADDRESS": small.address}
            )
        )
        rays = sum(
            (memory := p.memory_info()).rss - memory.shared
            for word in ("raylet/raylet", "gcs_server", "ray::Hub")
            for p in small.head.processes(word)
        )
    assert 1000 * MiB < limit < 2000 * MiB - rays
