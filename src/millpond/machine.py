"""What this machine offers: memory and CPUs after cgroup limits, and real disk for scratch files. Reads only."""

import contextlib
import math
import os
import re
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from millpond.records import dataclass

#: The subgroups that `worker/cgroups.py` makes in a delegated cgroup. The second name ends in a process id.
OTHERS_GROUP, WORKER_GROUP = "millpond-others", "millpond-worker-"

_RAM_FILESYSTEMS = {"tmpfs", "ramfs", "devtmpfs"}
# Per cgroup version: the files that limit memory, the usage file, and the reclaimable entries of memory.stat.
_MEMORY_FILES = {
    1: (("memory.limit_in_bytes",), "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
    2: (("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")),
}


@dataclass(frozen=True)
class Room:
    """A memory limit that binds this process, and how much of it is still free."""

    limit: int
    free: int
    source: str


def memory_rooms(root: Path = Path("/")) -> list[Room]:
    """The machine itself, then every cgroup above this process that has a tighter limit."""
    machine = psutil.virtual_memory()
    rooms = [Room(machine.total, machine.available, "the machine")]
    for version, folder in _cgroups("memory", root):
        limit_files, usage_file, cache_entries = _MEMORY_FILES[version]
        limits = [int(text) for name in limit_files if (text := _read(folder / name)).isdigit()]
        stat = dict(line.split()[:2] for line in _read(folder / "memory.stat").splitlines())
        # In v1 this also covers ancestors that the mount hides, such as a pod's or an ECS task's.
        limits += [int(stat["hierarchical_memory_limit"])] if "hierarchical_memory_limit" in stat else []
        if limits and min(limits) < machine.total:
            used = int(_read(folder / usage_file) or 0) - sum(int(stat.get(name, 0)) for name in cache_entries)
            rooms.append(Room(min(limits), max(0, min(limits) - max(0, used)), f"cgroup v{version} {folder}"))
    return rooms


def free_for_this_process() -> int:
    """The memory that this process can still take, under its cgroups and its own resource limits."""
    rooms, own = [room.free for room in memory_rooms()], psutil.Process().memory_info()
    for kind, used in ((resource.RLIMIT_AS, own.vms), (resource.RLIMIT_DATA, getattr(own, "data", own.rss))):
        limit, _ = resource.getrlimit(kind)
        rooms += [] if limit == resource.RLIM_INFINITY else [max(0, limit - used)]
    return min(rooms)


def allowed_cpus() -> list[int]:
    """The hardware threads that this process may run on. Empty where threads cannot be pinned."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def cpu_count(root: Path = Path("/")) -> int:
    """The cores this process may run on, lowered to the tightest cgroup quota."""
    count = len(allowed_cpus()) or os.cpu_count() or 1
    for version, folder in _cgroups("cpu", root):
        if version == 2:
            quota, _, period = _read(folder / "cpu.max").partition(" ")
        else:
            quota, period = _read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            count = min(count, math.ceil(int(quota) / int(period)))
    return count


def physical_cores(root: Path = Path("/")) -> list[int]:
    """One hardware thread of each core that this process may run on. Empty where threads cannot be pinned."""
    first: dict[str, int] = {}
    for cpu in allowed_cpus():
        first.setdefault(
            _read(root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu), cpu
        )
    return list(first.values())


def oom_group(root: Path = Path("/")) -> Path | None:
    """The nearest cgroup above this process in which the kernel kills every process if it must kill one."""
    return next((folder for _, folder in _cgroups("memory", root) if _read(folder / "memory.oom.group") == "1"), None)


def delegated_cgroup(*, vouched: bool = False, root: Path = Path("/")) -> Path | None:
    """This process's cgroup v2, if it has the memory controller and has been handed over to be divided.

    Being able to write to it proves nothing, since root can write to any. Unless the user has `vouched` for it, it must
    carry systemd's mark, or have been given to this user by someone who does not go on managing it.
    """
    groups = [folder for version, folder in _cgroups("memory", root) if version == 2]
    groups = groups[1:] if groups and groups[0].name == OTHERS_GROUP else groups
    if not groups or any(re.fullmatch(rf"{WORKER_GROUP}\d+", group.name) for group in groups):
        return None
    own = groups[0]
    is_usable = (
        _read(own / "cgroup.type") == "domain"  # the machine's root has no type
        and "memory" in _read(own / "cgroup.controllers").split()
        and all(os.access(own / name, os.W_OK) for name in (".", "cgroup.procs", "cgroup.subtree_control"))
    )
    if not is_usable or vouched:
        return own if is_usable else None
    if not (own.parent / "cgroup.procs").exists():  # a container's own root, whose mark was meant for its runtime
        return None
    # Under a user's own systemd, that user owns every group.
    is_managed = any(re.fullmatch(r"user@\d+\.service", group.name) for group in groups)
    is_owned = os.geteuid() != 0 and own.stat().st_uid == os.geteuid() and not is_managed
    return own if is_owned or _has_delegation_mark(own) else None


def _has_delegation_mark(group: Path) -> bool:
    for name in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(group, name) == b"1"
    return False


def memory_cgroup(root: Path = Path("/")) -> Path | None:
    """The nearest cgroup, v1 or v2, that accounts for this process's memory."""
    groups = _cgroups("memory", root)
    return next((folder for version, folder in groups if (folder / _MEMORY_FILES[version][1]).exists()), None)


def oom_kills(group: Path | None) -> int:
    """How many of a cgroup's processes the kernel has killed for lack of memory."""
    events = group and (_read(group / "memory.events") or _read(group / "memory.oom_control"))
    found = re.search(r"^oom_kill (\d+)$", events or "", re.MULTILINE)
    return int(found[1]) if found else 0


def gpus(root: Path = Path("/")) -> tuple[str, ...]:
    """The NVIDIA devices that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return tuple(str(index) for index, _ in enumerate(root.glob("dev/nvidia[0-9]*")))
    return tuple(name for name in map(str.strip, visible.split(",")) if name and not name.startswith("-"))


def disk_folder(root: Path = Path("/")) -> Path | None:
    """A writable folder on real disk. Files on a tmpfs are memory, so spilling there frees nothing."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for folder in (Path(tempfile.gettempdir()), Path("/var/tmp"), cache, cache.parent):
        if os.access(folder, os.W_OK) and not is_in_ram(folder, root):
            return folder
    return None


def is_in_ram(path: Path, root: Path = Path("/")) -> bool:
    real = path.resolve()
    above = {point: kind for _, point, kind, _ in _mounts(root) if real.is_relative_to(point)}
    return bool(above) and above[max(above, key=len)] in _RAM_FILESYSTEMS


def _cgroups(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """The version and folder of this process's cgroup and of each visible ancestor."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        version = 1 if controllers else 2
        if version == 1 and controller not in controllers.split(","):
            continue
        for mounted, point, kind, options in _mounts(root):
            if (kind == "cgroup2") if version == 2 else (kind == "cgroup" and controller in options.split(",")):
                # In a container the mount shows only a subtree, and the group's path may lie outside it.
                inside = Path(group).relative_to(mounted) if Path(group).is_relative_to(mounted) else Path()
                yield from ((version, root / point.lstrip("/") / part) for part in (inside, *inside.parents))


def _mounts(root: Path) -> Iterator[tuple[str, str, str, str]]:
    """Each mount's subtree, mount point, filesystem type and options."""
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        fields, details = mount.split(), filesystem.split()
        yield fields[3], fields[4].replace("\\040", " "), details[0], details[-1]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # this kernel has no such file
        return ""
