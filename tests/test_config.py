"""Limits and their defaults. Cgroups are fake trees."""

import pytest

import millpond as mp
from millpond import config, machine
from millpond.sizes import GiB, MiB, parse_size
from millpond.worker.ladder import Ladder

V2 = "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"


def tree(root, cgroup, mounts, files):
    files = {"proc/self/cgroup": cgroup, "proc/self/mountinfo": mounts} | {
        f"sys/fs/cgroup/{k}": v for k, v in files.items()
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def cgroup_rooms(root):
    return [(room.limit, room.free) for room in machine.memory_rooms(root)[1:]]


def test_every_v2_ancestor_counts_and_the_page_cache_is_free(tmp_path):
    files = {
        "a/b/c/memory.max": "max",
        "a/b/memory.max": 900 * MiB,
        "a/b/memory.high": 800 * MiB,
        "a/memory.max": 600 * MiB,
        "a/memory.current": 500 * MiB,
        "a/memory.stat": f"anon 1\ninactive_file {250 * MiB}\nactive_file {150 * MiB}",
    }
    assert cgroup_rooms(tree(tmp_path, "0::/a/b/c", V2, files)) == [(800 * MiB, 800 * MiB), (600 * MiB, 500 * MiB)]


def test_v1_inside_a_container_that_mounts_only_its_subtree(tmp_path):
    mounts = "31 1 0:27 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
    files = {
        "memory/job/memory.limit_in_bytes": 9223372036854771712,
        "memory/memory.limit_in_bytes": 512 * MiB,
        "memory/memory.usage_in_bytes": 12 * MiB,
    }
    root = tree(tmp_path, "4:memory:/docker/x/job\n3:cpuset:/", mounts, files)
    assert cgroup_rooms(root) == [(512 * MiB, 500 * MiB)]


def test_a_cpu_quota_lowers_the_count(tmp_path):
    assert machine.cpu_count(tree(tmp_path, "0::/a/b", V2, {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 1"})) == 1


def test_the_default_limit_leaves_room_in_the_tightest(monkeypatch):
    rooms = [machine.Room(64 * GiB, 60 * GiB, "the machine"), machine.Room(4 * GiB, GiB, "a cgroup")]
    monkeypatch.setattr(machine, "memory_rooms", lambda: rooms)
    assert config.resolve().memory_limit == int(0.8 * GiB)
    assert config.resolve(memory_limit="8GiB").memory_limit == 4 * GiB


def test_scratch_avoids_a_tmpfs(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    root = tree(
        tmp_path / "root", "", f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:5 / {tmp_path} rw - tmpfs tmpfs rw", {}
    )
    assert machine.is_in_ram(tmp_path, root)
    assert not machine.disk_folder(root).is_relative_to(tmp_path)


@pytest.mark.parametrize(
    ("text", "size"), [("512MiB", 512 * MiB), ("2GB", 2 * 10**9), ("1.5 gi", 1536 * MiB), (77, 77)]
)
def test_sizes(text, size):
    assert parse_size(text, "size") == size


@pytest.mark.parametrize(
    "option", [{"memory_limit": "lots"}, {"memory_limit": -1}, {"workers": 0}, {"disk_budget": "0"}]
)
def test_bad_settings(option):
    with pytest.raises(mp.ConfigError, match="is not a"):
        mp.Session(**option)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_smallest_limit_named_in_the_refusal_works(new_session, workers):
    with pytest.raises(mp.ConfigError, match="too small") as refusal:
        new_session(memory_limit="50MiB", workers=workers)
    session = new_session(memory_limit=str(refusal.value).split()[-1], workers=workers)
    query = (
        "SELECT count(*) AS n FROM (SELECT list(i) AS l FROM range(2000000) r(i) GROUP BY i % 300000) WHERE len(l) > 0"
    )
    assert session.sql(query).to_arrow().to_pylist() == [{"n": 300_000}]


def test_the_ladder_never_grants_past_the_kill_threshold():
    settings = config.resolve(memory_limit="1GiB")
    ladder = Ladder(settings)
    assert ladder.data_room(0) == int(0.6 * GiB)
    assert ladder.data_room(settings.capacity) == 0
    for need, managed in [(0, 0), (100 * MiB, 300 * MiB), (settings.capacity, 0)]:
        allowed = ladder.allowance(settings.capacity, need, stores=True, managed=managed, fixed=40 * MiB, idle=10 * MiB)
        assert need <= allowed.memory < allowed.ceiling
        assert allowed.ceiling + allowed.shard_room + managed + 50 * MiB < 0.95 * GiB
