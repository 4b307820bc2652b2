"""Real cgroups, under a real systemd, in one boot of a virtual machine: `make test-vm`."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from boot import ROOT, boot

import millpond
from millpond.sizes import MiB

LIMIT = 512 * MiB
SOURCE = Path(millpond.__file__).parent.parent
UNITS = "/etc/systemd/system"
# The last part makes a group by hand, vouches for it, and kills the client, which leaves the worker to tidy up.
SCENARIOS = """#!/bin/sh
systemctl start millpond-job@count millpond-job@doctor millpond-job@large millpond-job@delegated
systemctl start millpond-job@whole millpond-job@plain  # as root, to whom systemd then gives the units' folders
group=/sys/fs/cgroup/by-hand
mkdir $group
(echo 0 > $group/cgroup.procs; MILLPOND_CGROUPS=on exec /opt/millpond/bin/millpond sql --scratch /var/tmp "SELECT sum(hash(i)) FROM range(100000000000) t(i)") &
await() { for _ in $(seq 120); do eval "$1" > /dev/null 2>&1 && echo "$2" && break; sleep 1; done >> /out/by-hand.txt; }
await "ls $group/millpond-worker-*/executors/0" divided
kill -9 $!
await "! ls -d $group/*/ && echo 0 > $group/cgroup.procs" restored
"""
UNDELEGATED = ("User=root", "Delegate=no", "MemoryMax=600M")


def job(name, *lines):
    text = "\n".join(["[Service]", f"StandardOutput=file:/out/{name}.txt", *lines, ""])
    return {f"{UNITS}/millpond-job@{name}.service.d/test.conf": text}


FILES = {
    "/etc/passwd": "root:x:0:0::/root:/bin/sh\nmillpond:x:990:990::/var/lib/millpond:/bin/false\n",
    "/etc/group": "root:x:0:\nmillpond:x:990:\n",
    "/etc/machine-id": "1" * 32 + "\n",
    "/etc/millpond/millpond.toml": f"memory_limit = {LIMIT}\n",
    "/etc/millpond/jobs/count.sql": "SELECT count(DISTINCT i % 1234) AS n FROM range(100000) t(i)",
    "/etc/millpond/jobs/large.sql": "SELECT count(*) AS n FROM (SELECT DISTINCT repeat('x', 500) || i % 900000 FROM range(1000000) t(i))",
    "/opt/python": f'#!/bin/sh\nPYTHONPATH={SOURCE} LD_LIBRARY_PATH={sys.base_prefix}/lib exec {sys.executable} "$@"\n',
    "/opt/millpond/bin/millpond": '#!/bin/sh\nexec /opt/python -m millpond "$@"\n',
    "/opt/scenarios": SCENARIOS,
    f"{UNITS}/scenarios.service": "[Unit]\nSuccessAction=poweroff-immediate\nFailureAction=poweroff-immediate\n"
    "[Service]\nType=oneshot\nExecStart=/opt/scenarios\nStandardOutput=journal+console\n",
    f"{UNITS}/millpond-job@.service": (ROOT / "deploy/systemd/millpond-job@.service").read_text(),
    **job("count", "Environment=MILLPOND_WORKERS=2 MILLPOND_PARTITIONS=2"),
    **job("large", "Environment=MILLPOND_MEMORY_LIMIT=256MiB"),
    **job("doctor", "ExecStart=", "ExecStart=/opt/millpond/bin/millpond doctor"),
    **job("delegated", "CPUQuota=100%", "ExecStart=", f"ExecStart=/opt/python {ROOT}/tests/vm/guest.py delegated"),
    **job("plain", *UNDELEGATED, "ExecStart=", f"ExecStart=/opt/python {ROOT}/tests/vm/guest.py plain"),
    **job(
        "whole", *UNDELEGATED, "OOMPolicy=kill", "ExecStart=", "ExecStart=/opt/python -m millpond doctor --memory 1GiB"
    ),
}
# These take most of an emulated boot, and nothing here needs them.
for unit in ("systemd-udevd", "systemd-udev-trigger", "ldconfig", "systemd-sysusers", "systemd-hwdb-update"):
    FILES[f"{UNITS}/{unit}.service"] = ""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = boot(Path(os.environ["VM_KERNEL"]), tmp_path_factory.mktemp("vm"), FILES, seconds=2400)
    assert {"delegated.json", "plain.json", "by-hand.txt"} <= set(os.listdir(folder)), f"see the logs in {folder}"
    return folder


@pytest.fixture
def delegated(out):
    return json.loads((out / "delegated.json").read_text())


@pytest.fixture
def plain(out):
    return json.loads((out / "plain.json").read_text())


def test_the_shipped_unit_runs_a_job_on_two_workers(out):
    assert (out / "count.txt").read_text().split()[-1] == "1234"
    assert re.search(r"the kernel and the watch .*millpond-job@doctor", (out / "doctor.txt").read_text())


def test_a_job_larger_than_its_limit_spills_and_the_page_cache_gets_nothing_killed(out):
    said = (out / "large.txt").read_text()
    assert said.split()[-1] == "900000"
    assert re.search(r"spilled \d{3} MiB", said)
    assert not re.search(r"oom_memcg=\S*job@(large|count)", (out / "console").read_text())


def test_the_worker_and_its_executors_get_subgroups_with_limits(delegated):
    groups, worker = delegated["during"], f"millpond-worker-{delegated['start']['worker']}"
    assert groups["millpond-others"]["cgroup.procs"] == [str(delegated["client"])]
    assert groups[f"{worker}/main"]["cgroup.procs"] == [str(delegated["start"]["worker"])]
    (leaf,) = [name for name, group in groups.items() if str(delegated["executor"]) in group["cgroup.procs"]]
    assert (leaf.rpartition("/")[0], groups[leaf]["memory.oom.group"]) == (f"{worker}/executors", ["1"])
    top, main, executors = (int(groups[worker + part]["memory.max"][0]) for part in ("", "/main", "/executors"))
    assert 0.85 * LIMIT < executors < top == LIMIT - 32 * MiB
    assert main <= LIMIT


@pytest.mark.parametrize("task", ["fast", "unseen"])
def test_the_kernel_kills_a_runaway_task_inside_its_subgroup(delegated, out, task):
    kind, message = delegated[task]
    assert (kind, "the kernel killed the executor" in message) == ("OutOfMemoryError", True), message
    assert 0 < delegated["kills before unseen"] < delegated["kills"]
    assert delegated["own events"]["oom"] == "0"
    kills = re.findall(r"oom_memcg=(\S*job@delegated\S*?),task_memcg=(\S+?),", (out / "console").read_text())
    assert len(kills) >= 2
    assert all(re.search(r"worker-\d+/executors/\d+$", victim) and "millpond-worker" in full for full, victim in kills)


def test_the_worker_and_its_data_survive(delegated):
    """The rows are random, so computing them again would change their sum."""
    assert delegated["end"] == delegated["start"]
    assert delegated["end"]["managed"] > 8_000_000


def test_a_cpu_quota_sets_the_threads(delegated, plain):
    assert (delegated["threads"], plain["threads"]) == (1, 2)


def test_the_delegated_group_is_left_as_it_was_found(delegated):
    assert delegated["after"] == delegated["before"]


def test_a_group_that_is_vouched_for_is_restored_after_its_client_is_killed(out):
    assert (out / "by-hand.txt").read_text().split() == ["divided", "restored"]


def test_a_group_that_is_not_delegated_is_untouched_even_by_root(plain):
    assert list(plain["during"]) == ["."]
    assert {**plain["during"]["."], "cgroup.procs": 0} == {**plain["before"]["."], "cgroup.procs": 0}
    assert (plain["watched"][0], plain["kills before unseen"]) == ("OutOfMemoryError", 0)
    assert "to keep the limit" in plain["watched"][1]
    assert plain["end"] == {**plain["start"], "managed": 0}  # the ladder moved the data to disk as the task grew


def test_a_kill_at_the_containers_limit_counts_as_out_of_memory(plain):
    assert plain["unseen"][0] == "OutOfMemoryError"
    assert "the kernel killed the executor" in plain["unseen"][1]


def test_an_oom_group_is_detected(out):
    said = (out / "whole.txt").read_text()
    assert "the memory limit is lowered to the 540 MiB" in said
    assert re.search(r"memory.oom.group +1 .*whole.service", said)
    assert "object storage" in said
