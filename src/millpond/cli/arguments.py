"""The command line's grammar."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from millpond import __version__, config
from millpond.cli import observing
from millpond.config import layers
from millpond.config.settings import SETTINGS

_DEMO_MEMORY = "384MiB"
_DATABASE = "keep tables and views in this DuckDB file, which is made if there is none"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="millpond",
        description="Run DuckDB's SQL over data of any size, inside a memory limit that holds.",
        epilog="Exit status: 0 done, 1 the query or its input is wrong, 2 usage or configuration, 3 out of memory, "
        "4 out of disk, 130 interrupted, 143 terminated.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"millpond {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        _file(sub)
        _limits(sub)
        if name != "demo":
            _cluster(sub)
        return sub

    for sub in (
        command("sql", "run a query or script; print the result unless -o is given"),
        command("explain", "show a query's stages, pieces and predicted memory, without running it"),
    ):
        _query(sub)
        _output(sub)
        _job(sub)
        observing.add_arguments(sub, sub.prog.split()[-1])
    script = command("run", "run a Python script inside the limit, with Millpond as Polars' engine")
    _job(script)
    observing.add_arguments(script, "run")
    script.add_argument("--stats", metavar="FILE", help="write what the run cost, as JSON")
    script.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    script.add_argument("script", metavar="SCRIPT")
    script.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="for the script")
    script.add_argument("--database", metavar="FILE", help=_DATABASE)
    shell = command("shell", "run statements from the keyboard or a pipe, in one session")
    _inputs(shell)
    observing.add_arguments(shell, "shell")
    shell.add_argument("--format", choices=["table", "csv", "json"], help="of the printed results")
    shell.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    demo = command("demo", "generate data, and run a job far larger than its limit")
    demo.add_argument("--rows", type=int, default=20_000_000, metavar="N", help="how many rows to generate")
    command("doctor", "show the limits, folders and versions in force, each with its source")
    summary = "list, show, remove and trim the jobs under a job root"
    jobs = commands.add_parser("jobs", help=summary, description=summary, allow_abbrev=False)
    jobs.add_argument("action", nargs="?", choices=["list", "show", "remove", "trim"], help="by default, list")
    jobs.add_argument("ids", nargs="*", default=[], metavar="JOB_ID")
    jobs.add_argument("--outputs", action="store_true", help="with remove or trim: also what named nodes wrote there")
    jobs.add_argument(
        "--older-than", type=_age, metavar="AGE", help="with trim: jobs last written so long ago: 12h, 30d"
    )
    jobs.add_argument("--max-size", metavar="SIZE", help="with trim: the oldest jobs, until the rest take no more")
    _job(jobs)
    _file(jobs)
    summary = "print a script that makes a shell complete commands and options"
    completion = commands.add_parser("completion", help=summary, description=summary, allow_abbrev=False)
    completion.add_argument("shell", choices=["bash", "zsh", "fish", "tcsh"])
    return top


def settings(arguments: argparse.Namespace) -> config.Config:
    """What is in force for a command that has limits."""
    flags: dict[str, Any] = {s.name: getattr(arguments, s.flag[2:].replace("-", "_"), None) for s in SETTINGS if s.flag}
    if arguments.command in ("explain", "demo", "shell"):  # these keep no job, whatever the file says
        flags |= {"job_root": layers.DEFAULT, "job_id": layers.DEFAULT}
    if arguments.command == "demo":  # it makes its data here, and must be larger than its limit
        flags |= {"memory_limit": arguments.memory or _DEMO_MEMORY, "kill_threshold": layers.DEFAULT, "address": ""}
    return config.resolve(config=arguments.config, covers_client=True, **flags)


def job_root(arguments: argparse.Namespace) -> str | None:
    """For `millpond jobs`: an absolute folder or a URL."""
    given = layers.merged(layers.file_in_force(arguments.config), {"job_root": arguments.job_root})
    return str(given["job_root"].value) if "job_root" in given else None


def _file(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("--config", metavar="FILE", help="a TOML file of settings (default: $MILLPOND_CONFIG)")


def _cluster(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument_group("cluster").add_argument
    add("--address", metavar="RAY_ADDRESS", help="run on this Ray cluster: auto, or HOST:PORT")
    add("--cluster-id", metavar="NAME", help="share a scheduler and its workers with the clients that give this id")
    add("--shuffle-path", metavar="PATH", help="keep shuffle data in a shared folder or at a URL, not on the workers")


def _job(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument_group("jobs").add_argument
    add("--job-root", metavar="DIR", help="keep finished work in this folder, and resume from it")
    add("--job-id", metavar="NAME", help="the job's name there")


def _limits(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument_group("limits").add_argument
    add("--memory", metavar="SIZE", help="for all processes together: 512MiB, 2GB, or plain bytes")
    add("--workers", type=int, metavar="N", help="local workers (default 1)")
    add("--partitions", type=int, metavar="N", help="force every operator that can split into N pieces")
    add("--scratch", metavar="DIR", help="where intermediate data goes (default: a temporary folder on real disk)")
    add("--disk-budget", metavar="SIZE", help="the most that may be written there (default 64GB)")


def _query(sub: argparse.ArgumentParser) -> None:
    source = sub.add_mutually_exclusive_group()
    source.add_argument("query", nargs="?", metavar="QUERY", help="SQL text; by default, standard input")
    source.add_argument("-f", "--file", metavar="FILE", help="read the SQL from a file")
    _inputs(sub)("--param", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="bind $NAME")


def _inputs(sub: argparse.ArgumentParser) -> Callable[..., object]:
    add = sub.add_argument_group("inputs").add_argument
    add("--database", metavar="FILE", help=_DATABASE)
    add("--table", type=_pair, action="append", default=[], metavar="NAME=PATH", help="name a file, folder or glob")
    add("--tables", action="append", default=[], metavar="DIR", help="name every file and subfolder of DIR")
    return add


def _output(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("output")
    add = group.add_argument
    add("-o", "--output", metavar="PATH", help="x.parquet, x.csv, x.jsonl: one file; x/: Parquet parts in row order")
    add("--partition-by", metavar="COLS", help="write Hive folders by these comma-separated columns")
    existing = group.add_mutually_exclusive_group().add_argument
    existing("--overwrite", action="store_true", help="replace existing data files, which are otherwise an error")
    existing("--append", action="store_true", help="add to an existing folder")
    existing("--overwrite-partitions", action="store_true", help="replace only the Hive folders that are written")
    add("--compression", metavar="NAME", help="such as zstd, snappy, gzip or uncompressed")
    add("--file-size", metavar="SIZE", help="start a new part after about this many bytes")
    add("--max-rows-per-file", type=int, metavar="N", help="put no more rows than this in a part")
    add("--escape-formulas", action="store_true", help="in CSV, put ' before text that a spreadsheet would run")
    add("--format", choices=["table", "csv", "json"], help="of the printed result, or of a folder's parts")
    add("--stats", metavar="FILE", help="write what the run cost, as JSON")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _age(text: str) -> float:
    """In seconds."""
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90m, 12h or 30d")
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[found[2]]


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value
