"""The leaves of a plan. DuckDB reads plain Parquet; all else Polars streams, by its own rules and options."""

import functools
import glob
import math
import os
import uuid
from collections.abc import Sequence

import polars as pl

from millpond.api.polars_plans import carriers, dsl
from millpond.api.polars_plans.dsl import Tree, parts
from millpond.api.polars_plans.graph import ScanStep, SqlStep
from millpond.api.polars_plans.kernels import POSITION_BITS
from millpond.api.polars_plans.view import Translating, View
from millpond.datatype import DataType
from millpond.engine.frames.imported import imported
from millpond.engine.session.inspector import SnapshotInspector
from millpond.plan.sources.base import balanced_ranges
from millpond.sizes import MiB
from millpond.sqltext import literal_list
from millpond.storage.stores.remote import is_url
from millpond.tasks.questions import ParquetSchemas

_PART_BYTES, _MOST_PARTS = 64 * MiB, 256
# How many times larger the rows of each format are in memory, and the bytes of a row in a file.
_GROWTH, _ROW_BYTES = {"Parquet": 5}, 60
_UNKNOWN_ROWS = 10_000_000
# They bear on how Polars reads, and not on what.
_HARMLESS = ("cloud_options", "rechunk", "cache", "glob", "hive_options", "hidden_file_prefix")


def local_files(node: Tree) -> list[str] | None:
    """Those of a scan, in Polars' order; None unless it has some, and all are on this machine."""
    variant, payload = parts(node)
    if variant != "Scan" or "Paths" not in payload["sources"] or "PythonDataset" in payload["scan_type"]:
        return None
    paths, options = [each["inner"] for each in payload["sources"]["Paths"]], payload["unified_scan_args"]
    if not paths or any(map(is_url, paths)):
        return None
    if all(map(os.path.isfile, paths)):
        return paths
    from polars.io._expand_paths import _expand_paths

    listing = _expand_paths(paths, glob=options["glob"], hidden_file_prefix=options["hidden_file_prefix"])
    found: list[str] = carriers.collected(listing).to_series().to_list()
    return found if found and all(map(os.path.isfile, found)) else None


def input_bytes(root: Tree) -> float:
    """About what all that a plan reads takes in memory."""
    total = 0.0
    for node in dsl.leaves(root):
        variant, payload = parts(node)
        if variant == "DataFrameScan":
            total += len(payload["df"].packed)
        elif files := local_files(node):
            is_packed = files[0].endswith((".gz", ".zst"))
            total += sum(map(os.path.getsize, files)) * _GROWTH.get(
                parts(payload["scan_type"])[0], 8 if is_packed else 2
            )
        else:
            return math.inf
    return total


def in_memory(context: Translating, node: Tree, _views: Sequence[View]) -> View:
    frame = carriers.collected(dsl.lazy(node))
    columns, position = context.columns(frame.schema), context.column(pl.Int64())
    rows = carriers.to_arrow(frame, {name: each.name for name, each in columns.items()})
    places = pl.int_range(frame.height, eager=True).to_frame(position.name).to_arrow()
    rows = rows.append_column(position.name, places.column(0)) if columns else places
    table = imported(context.engine, rows.schema, [rows.to_batches()])
    items = {each: each.name for each in (*columns.values(), position)}
    return View.numbered(SqlStep((), items, lambda: f"FROM {table.name}", table), columns, position)


def scan(context: Translating, node: Tree, _views: Sequence[View] = (), condition: pl.Expr | None = None) -> View:
    """Polars' readers skip files and row groups by the `condition`, and apply it."""
    files, plan = local_files(node), dsl.lazy(node)
    schema = plan.collect_schema()
    if condition is None and files and (view := _by_duckdb(context, node["Scan"], files, schema)):
        return view
    size = sum(map(os.path.getsize, files)) if files else None
    plans = _parts(node, plan, files, schema) if files else [plan]
    sent = [(each if condition is None else each.filter(condition)).serialize() for each in plans]
    columns, position = context.columns(schema), context.column(pl.Int64())
    state = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in files] if files else uuid.uuid4()
    step = ScanStep((), sent, columns, position, _UNKNOWN_ROWS if size is None else size / _ROW_BYTES + 1, state)
    return View.numbered(step, columns, position)


def is_left_to_polars(view: View) -> bool:
    return isinstance(view.step, ScanStep)


@functools.cache
def _usual_options() -> Tree:
    return dsl.read(pl.scan_parquet("any.parquet").serialize())["Scan"]["unified_scan_args"]


def _is_usual(payload: Tree, files: Sequence[str]) -> bool:
    """Whether each file's rows are all that it adds."""
    given, usual = payload["unified_scan_args"], _usual_options()
    may_be_hive = given["hive_options"]["enabled"] is not False and any("=" in os.path.dirname(path) for path in files)
    return not may_be_hive and all(given[name] == usual[name] for name in usual if name not in _HARMLESS)


def _by_duckdb(context: Translating, payload: Tree, files: Sequence[str], schema: pl.Schema) -> View | None:
    kind, own = parts(payload["scan_type"])
    if kind != "Parquet" or own["options"]["schema"] or own["options"]["decryption"] or not _is_usual(payload, files):
        return None
    if (
        not schema
        or len(set(files)) < len(files)
        or {"file_index", "file_row_number", "filename"} & set(map(str.lower, schema))
    ):
        return None
    groups = SnapshotInspector(context.engine).ask("", ParquetSchemas(tuple(files), ()))
    if len(groups) != 1 or len(groups[0][0]) != len(files) or len(groups[0][1]) != len(schema):
        return None
    columns, position, items = context.columns(schema), context.column(pl.Int64()), {}
    for number, (column, (_, found)) in enumerate(zip(columns.values(), groups[0][1], strict=True)):
        items[column] = f"p{number}"
        if isinstance(column.dtype, pl.Datetime) and column.dtype.time_unit == "ms" and found.startswith("TIMESTAMP"):
            items[column] = f"epoch_ms(p{number})"
        elif DataType.parse(found) != DataType.parse(carriers.sql_type(column.dtype)) or (
            not carriers.is_native(column.dtype) and column.dtype.base_type() not in (pl.Categorical, pl.Datetime)
        ):
            return None
    items[position] = f"(file_index::BIGINT << {POSITION_BITS}) + file_row_number" if files[1:] else "file_row_number"
    call = f"read_parquet({literal_list(map(glob.escape, files))}, hive_partitioning := false)"
    table = f"FROM {call} AS source({', '.join(f'p{number}' for number in range(len(schema)))})"
    return View.numbered(SqlStep((), items, lambda: table), columns, position)


def _parts(node: Tree, plan: pl.LazyFrame, files: Sequence[str], schema: pl.Schema) -> list[pl.LazyFrame]:
    """Text is cut between files, with the types that Polars found for all. Other formats can be sliced by rows."""
    payload, sizes = node["Scan"], list(map(os.path.getsize, files))
    (kind, own), count = parts(payload["scan_type"]), min(_MOST_PARTS, math.ceil(sum(sizes) / _PART_BYTES))
    if count < 2:
        return [plan]
    if kind in ("Parquet", "Ipc"):
        rows = math.ceil(plan.select(pl.len()).collect(engine=pl.StreamingEngine()).item() / count)
        return [plan.slice(rows * number, rows) for number in range(count)]
    if kind not in ("Csv", "NDJson") or not _is_usual(payload, files) or own["options"].get("column_names_overwrite"):
        return [plan]
    known = dsl.read(pl.LazyFrame(schema=schema).serialize())["DataFrameScan"]["schema"]
    payload = payload | {
        "scan_type": {kind: own | {"options": own["options"] | {"schema": known, "schema_overwrite": None}}}
    }
    runs = (files[run.start : run.stop] for run in balanced_ranges(sizes, count))
    escaped = glob.escape if payload["unified_scan_args"]["glob"] else str
    return [dsl.lazy({"Scan": payload | {"sources": {"Paths": [{"inner": escaped(p)} for p in run]}}}) for run in runs]
