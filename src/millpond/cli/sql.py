"""`millpond sql` and `millpond explain`."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from millpond.api.arguments.checks import whole_number
from millpond.api.connection import Connection
from millpond.api.printing import print_result
from millpond.cli.observing import drain, observed
from millpond.cli.side_files import refuse_overwriting_data
from millpond.cli.tables import named_tables
from millpond.cluster.runtime import Runtime
from millpond.engine.output import writing
from millpond.engine.query import Query
from millpond.errors import ConfigError, QueryError
from millpond.plan.duck.tokens import tokens
from millpond.sizes import parse_size
from millpond.sqltext import literal
from millpond.storage.stores.remote import redacted
from millpond.tasks import Untyped
from millpond.terminal import printable

_NEED_OUTPUT = (
    "partition_by",
    "overwrite",
    "append",
    "overwrite_partitions",
    "compression",
    "file_size",
    "max_rows_per_file",
)


def run(runtime: Runtime, arguments: argparse.Namespace) -> None:
    if not arguments.output and (stray := [name for name in _NEED_OUTPUT if getattr(arguments, name)]):
        raise ConfigError(f"--{stray[0].replace('_', '-')} needs an output: add -o PATH")
    if arguments.escape_formulas and not arguments.output and arguments.format != "csv":
        raise ConfigError("--escape-formulas needs CSV: add --format csv, or -o x.csv")
    script = _with_piped_data(_script(arguments), runtime)
    refuse_overwriting_data(arguments, script)
    connection = Connection(runtime, progress=not arguments.quiet)
    if arguments.stats:
        write_stats(arguments.stats, connection)  # a path that cannot be written should not cost a whole run
    try:
        with observed(connection, arguments), connection.working():
            connection.scripts.define_views(named_tables(arguments.tables, arguments.table), script)
            connection.open_database(arguments.database)  # only now, so that those views stay out of it
            if arguments.command == "explain" and not arguments.analyze:
                print(printable(redacted(connection.scripts.explain(script, _parameters(arguments))), keep="\n"))
            else:
                _run_script(connection, script, arguments)
    finally:
        if arguments.stats:
            write_stats(arguments.stats, connection)


def _run_script(connection: Connection, script: str, arguments: argparse.Namespace) -> None:
    for step in connection.scripts.run(script, _parameters(arguments)):
        if arguments.output and step.is_last:
            if not step.has_rows:
                raise ConfigError("-o needs a script that ends with a query; this one's statements have been run")
            _write(step.query, arguments)
        elif step.has_rows and arguments.analyze:
            drain(step.query)
        elif step.has_rows:
            style = arguments.format or "table"
            print_result(
                step.query, style, connection.progress, escape_formulas=arguments.escape_formulas and style == "csv"
            )


def _write(query: Query, arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("overwrite", "append", "overwrite_partitions")}
    most = arguments.max_rows_per_file
    asked = None if arguments.format == "table" else arguments.format
    writing.write(
        query,
        arguments.output,
        writing.format_of(arguments.output) or asked or "parquet",
        writing.output_mode(**flags),
        partition_by=_names(arguments.partition_by) if arguments.partition_by else (),
        compression=arguments.compression,
        file_size=parse_size(arguments.file_size, "--file-size") if arguments.file_size else None,
        max_rows_per_file=None if most is None else whole_number("--max-rows-per-file", most, 1),
        escape_formulas=arguments.escape_formulas,
    )


def _names(text: str) -> list[str]:
    """Between commas. One in double quotes may have commas and outer spaces of its own."""
    names = (name.strip() for name in re.findall(r'\s*"(?:[^"]|"")*"\s*(?=,|$)|[^,]+', text))
    return [name[1:-1].replace('""', '"') if re.fullmatch(r'(?s)".*"', name) else name for name in names]


def _parameters(arguments: argparse.Namespace) -> dict[str, str]:
    return {name: Untyped(value) for name, value in arguments.param}


def _script(arguments: argparse.Namespace) -> str:
    if arguments.query not in (None, "-"):
        return str(arguments.query)
    from_input = arguments.file in (None, "-")
    if from_input and sys.stdin.isatty():
        raise ConfigError("give a query, or a file with -f")
    try:
        return (sys.stdin.buffer.read() if from_input else Path(arguments.file).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise QueryError(f"cannot read {arguments.file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise QueryError(f"cannot read {arguments.file or 'standard input'}: it is not UTF-8 text") from None


def _with_piped_data(script: str, runtime: Runtime) -> str:
    """Data on standard input can be read only here and only once, so the query gets a copy."""
    places = [token for token in tokens(script) if token.text == "'/dev/stdin'"] if "/dev/stdin" in script else []
    if places:
        copy = runtime.scratch.path / "stdin"
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        for token in reversed(places):
            script = script[: token.start] + literal(str(copy)) + script[token.stop :]
    return script


def write_stats(path: str, connection: Connection) -> None:
    try:
        Path(path).write_text(json.dumps(connection.statistics.as_dict(), indent=2) + "\n")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
