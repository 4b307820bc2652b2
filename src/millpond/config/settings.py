"""Every setting, once. The file, the variables, `millpond doctor` and the reference page all follow this table."""

from typing import Any

from millpond.config import values
from millpond.config.limits import Config, Thresholds
from millpond.records import dataclass

PREFIX = "MILLPOND_"


@dataclass(frozen=True)
class SettingSpec:
    #: As in the file: `table.name`, or a bare name.
    key: str
    kind: values.ValueKind
    default: Any
    meaning: str
    #: What stands in for a default that is None.
    otherwise: str = "none"
    flag: str | None = None
    #: Whether it describes workers, so that a cluster's first client may hand it to every node.
    is_worker_side: bool = True

    @property
    def name(self) -> str:
        """Its keyword in `resolve`."""
        return "shuffle_path" if self.key == "shuffle.path" else self.key.rpartition(".")[2]

    @property
    def variable(self) -> str:
        return PREFIX + self.key.replace(".", "_").upper()


SETTINGS = (
    SettingSpec(
        "memory_limit",
        values.SIZE,
        None,
        "What all of Millpond's processes on one machine may use together",
        "80% of what is free",
        "--memory",
    ),
    SettingSpec("workers", values.COUNT, 1, "How many local workers share the limit", flag="--workers"),
    SettingSpec("cpus", values.CPUS, None, "The CPUs that they share, rounded up", "affinity and cgroup quotas"),
    SettingSpec(
        "threads_per_worker", values.COUNT, None, "Each worker's threads", "its CPUs, if each has 96 MiB to work in"
    ),
    SettingSpec(
        "pin_cores",
        values.SWITCH,
        Config.pin_cores,
        "Count physical cores, not hardware threads, and keep each worker's executors on cores of its own",
    ),
    SettingSpec("gpus", values.DEVICES, None, "The devices that nodes may ask for", "those that are visible"),
    SettingSpec(
        "scratch", values.FOLDER, None, "Where intermediate data goes", "a temporary folder on real disk", "--scratch"
    ),
    SettingSpec("disk_budget", values.SIZE, 64_000 * 10**6, "The most that may be written there", flag="--disk-budget"),
    SettingSpec(
        "cgroups",
        values.MODE,
        Config.cgroups,
        "Whether to make subgroups: `auto` in a cgroup that is marked as delegated, `on` in any that can be written",
    ),
    SettingSpec(
        "partitions",
        values.COUNT,
        None,
        "Force every operator that can split into this many pieces; for testing",
        flag="--partitions",
        is_worker_side=False,
    ),
    SettingSpec(
        "job_root", values.PLACE, None, "Where finished work is kept, to resume from", "none", "--job-root", False
    ),
    SettingSpec("job_id", values.TEXT, None, "The job's name there", "a new one", "--job-id", False),
    SettingSpec("address", values.TEXT, None, "The Ray cluster to run on", "none: run here", "--address", False),
    SettingSpec(
        "cluster_id",
        values.NAME,
        Config.cluster_id,
        "Clients that give the same id share one scheduler and its workers",
        flag="--cluster-id",
    ),
    SettingSpec("instance_id", values.NAME, None, "The name of this node's worker", is_worker_side=False),
    SettingSpec(
        "memory.target_fraction",
        values.FRACTION,
        Thresholds.target_fraction,
        "Stored data above this share of a worker's limit goes to disk, least recently used first",
    ),
    SettingSpec(
        "memory.spill_fraction",
        values.FRACTION,
        Thresholds.spill_fraction,
        "With the worker's processes above this share, more goes to disk",
    ),
    SettingSpec(
        "memory.pause_fraction",
        values.FRACTION,
        Thresholds.pause_fraction,
        "Above this share no task starts beside a running one",
    ),
    SettingSpec(
        "memory.budget_fraction",
        values.FRACTION,
        Thresholds.budget_fraction,
        "Tasks are sized to fit this share, and DuckDB spills by it",
    ),
    SettingSpec(
        "memory.kill_fraction",
        values.FRACTION,
        Thresholds.kill_fraction,
        "Above this share the executor furthest over its grant is killed",
    ),
    SettingSpec(
        "memory.kill_threshold",
        values.SIZE,
        None,
        "`kill_fraction` as a size, for all of a machine's workers together",
        "by `kill_fraction`",
    ),
    SettingSpec(
        "shuffle.path",
        values.PLACE,
        None,
        "Where a cluster keeps shuffle data: a folder that every node has, or a URL such as `s3://bucket/prefix`",
        "on the workers",
        "--shuffle-path",
    ),
    SettingSpec("cluster.min_workers", values.COUNT_OR_ZERO, Config.min_workers, "The workers that stay when idle"),
    SettingSpec("cluster.max_workers", values.COUNT, None, "The most workers to use or ask for", "no bound"),
    SettingSpec(
        "cluster.idle_seconds",
        values.SECONDS,
        Config.idle_seconds,
        "A worker above the minimum that is idle this long drains and leaves",
    ),
    SettingSpec(
        "cluster.connect_seconds",
        values.SECONDS,
        Config.connect_seconds,
        "How long to wait for the cluster to answer",
        is_worker_side=False,
    ),
    SettingSpec("cluster.port", values.PORT, Config.port, "A worker's Arrow Flight port; 0 takes any that is free"),
)
BY_NAME = {setting.name: setting for setting in SETTINGS}
WORKER_SIDE = frozenset(setting.name for setting in SETTINGS if setting.is_worker_side)
