"""From what was given and what the machine has to the settings in force."""

import logging
import math
import os
import time
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from millpond import machine
from millpond.config import layers, memory
from millpond.config.limits import CLIENT_BYTES, Config, smallest_limit
from millpond.config.settings import SETTINGS
from millpond.errors import ConfigError
from millpond.sizes import MiB, format_size

log = logging.getLogger("millpond")

# A further thread brings its own buffers; with less than this for each, threads only cause spilling.
THREAD_BYTES = 96 * MiB
# A second one doubles the speed, and so is worth smaller pieces.
_TWO_THREADS_BYTES = 120 * MiB
_DERIVED = {"cpus": "affinity and cgroup quotas", "kill_threshold": "from kill_fraction"}


def resolve(
    *,
    config: str | os.PathLike[str] | None = None,
    covers_client: bool = False,
    client_bytes: int = CLIENT_BYTES,
    beside: int = 0,
    share: float = 1.0,
    **arguments: Any,
) -> Config:
    """Check what was given and fill in the rest.

    Args:
        config: The TOML file. By default the one that `MILLPOND_CONFIG` names; with "", none.
        beside: What others hold inside the same container. A cluster's node gives this, and its clients do not: with
            an address and nothing beside, the workers are elsewhere, and this machine's size bounds nothing.
        share: The share of the container at which another memory monitor kills.
        arguments: Settings by name. None leaves one to the file and the variables.
    """
    file = layers.file_in_force(config)
    given = layers.merged(file, arguments)
    chosen = {s.name: given[s.name].value if s.name in given else s.default for s in SETTINGS}
    sources = {s.name: given[s.name].source if s.name in given else "default" for s in SETTINGS}
    sources |= {name: f"default: {source}" for name, source in _DERIVED.items() if name not in given}
    if "kill_threshold" in given:
        sources["kill_fraction"] = "from kill_threshold"
    _check_together(chosen, sources)
    runs_here = not chosen["address"] or beside > 0
    thresholds, oom_group = memory.thresholds(given), machine.oom_group() if runs_here else None
    smallest = smallest_limit(chosen["workers"], thresholds.budget_fraction, client_bytes)
    if runs_here:
        margin = memory.SafetyMargin(share, "", beside)
        if oom_group and share > memory.OOM_GROUP_SHARE:
            margin = memory.SafetyMargin(memory.OOM_GROUP_SHARE, " (memory.oom.group is 1)", beside)
        limit, sources["memory_limit"] = memory.limit(given, machine.memory_rooms(), margin, smallest)
    else:
        nominal = max(smallest, int(machine.memory_rooms()[0].free * memory.DEFAULT_SHARE))
        limit, sources["memory_limit"] = memory.asked_limit(given) or (nominal, "default; each node finds its own")
    if limit < smallest:
        workers = f"{chosen['workers']} worker{'s' * (chosen['workers'] > 1)}"
        raise ConfigError(
            f"a memory limit of {format_size(limit)} ({sources['memory_limit']}) is too small to start in: "
            f"the smallest that works with {workers} is {smallest // MiB}MiB"
        )
    root = chosen["job_root"]
    chosen |= {
        "memory_limit": limit,
        "thresholds": memory.lowered(thresholds, given, limit),
        "scratch": _scratch(chosen["scratch"]),
        "gpus": machine.gpus() if chosen["gpus"] is None else chosen["gpus"],
    }
    if root and chosen["job_id"] is None:
        chosen["job_id"] = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    settings = Config(
        **{each.name: chosen[each.name] for each in fields(Config) if each.name in chosen},
        covers_client=covers_client,
        client_bytes=client_bytes,
        cgroup=_delegated(chosen["cgroups"]) if runs_here else None,
        oom_group=oom_group,
        file=file,
        given={name: each.value for name, each in given.items()},
        sources=sources,
    )
    if chosen["threads_per_worker"] is not None:
        return settings
    cpus = usable_cpus(settings) // settings.workers
    affordable = max(settings.capacity // THREAD_BYTES, 1 + (settings.capacity >= _TWO_THREADS_BYTES))
    source = "the CPUs" if cpus <= affordable else "what the memory limit can feed"
    threads = max(1, min(cpus, affordable))
    return replace(settings, threads_per_worker=threads, sources={**sources, "threads_per_worker": source})


def usable_cpus(config: Config) -> int:
    bounds = [machine.cpu_count(), *([math.ceil(config.given["cpus"])] if "cpus" in config.given else [])]
    return min(*bounds, len(machine.physical_cores()) or bounds[0]) if config.pin_cores else min(bounds)


def _check_together(chosen: dict[str, Any], sources: dict[str, str]) -> None:
    if chosen["job_id"] is not None and chosen["job_root"] is None:
        raise ConfigError("a job id needs a job root to be kept in")
    if chosen["max_workers"] is not None and chosen["min_workers"] > chosen["max_workers"]:
        least, most = (f"{name} = {chosen[name]} ({sources[name]})" for name in ("min_workers", "max_workers"))
        raise ConfigError(f"{least} must not be above {most}")


def _delegated(mode: str) -> Path | None:
    group = None if mode == "off" else machine.delegated_cgroup(vouched=mode == "on")
    if group is None and mode == "on":
        log.warning("cgroups is on, but this is no writable cgroup v2 with the memory controller: it is left alone")
    return group


def _scratch(given: str | None) -> Path:
    if given is None:
        folder = machine.disk_folder()
        if folder is None:
            raise ConfigError("found no writable folder on real disk for scratch files: name one with --scratch")
        return folder / f"millpond-{os.getuid()}"
    if machine.is_in_ram(Path(given)):
        log.warning("the scratch folder %s is in memory (tmpfs): what spills there is outside the limit", given)
    return Path(given)
