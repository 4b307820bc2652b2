"""A frame from a query to another database. Its rows go into scratch files as they come."""

import contextlib
import logging
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millpond.api.arguments.checks import whole_number
from millpond.api.connection import Connected
from millpond.api.databases import fetching, ranges
from millpond.api.databases.connections import DatabaseLink, factory_of, linked, reporting
from millpond.api.frames.value import FrameValue
from millpond.datatype import MOST_DECIMAL_DIGITS
from millpond.engine.frames.imported import imported
from millpond.engine.output.destinations import translated
from millpond.errors import QueryError

log = logging.getLogger("millpond")

_MOST_CONNECTIONS = 16


class _Spool:
    """Batches on disk, until the types that hold all of them are known."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.schemas: list[pa.Schema] = []
        #: The most digits before and after the point, in each column of PostgreSQL's decimals.
        self.digits: dict[int, tuple[float, int]] = {}

    def fill(self, batches: Iterator[pa.RecordBatch], has_failed: threading.Event) -> None:
        self._folder.mkdir()
        with contextlib.ExitStack() as file:
            for batch in batches:
                if has_failed.is_set():
                    return
                with translated(str(self._folder)):
                    if self.schemas[-1:] != [batch.schema]:
                        file.close()
                        path = str(self._folder / str(len(self.schemas)))
                        writer = file.enter_context(
                            pa.ipc.new_stream(file.enter_context(pa.OSFile(path, "wb")), batch.schema)
                        )
                        self.schemas.append(batch.schema)
                    writer.write_batch(batch)
                self._measure(batch)

    def _measure(self, batch: pa.RecordBatch) -> None:
        for place, field in enumerate(batch.schema):
            if getattr(field.type, "type_name", "") == "numeric":
                parts = pc.extract_regex(texts := batch[place].storage, r"^-?(?P<whole>\d+)\.?(?P<fraction>\d*)$")
                whole, scale = (pc.max(pc.utf8_length(each)).as_py() or 0 for each in parts.flatten())
                whole = whole if parts.null_count == texts.null_count else float("inf")  # NaN is among them
                before = self.digits.get(place, (0, 0))
                self.digits[place] = max(before[0], whole), max(before[1], scale)

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for path in (self._folder / str(number) for number in range(len(self.schemas))):
            with pa.OSFile(str(path)) as file:
                for batch in pa.ipc.open_stream(file):
                    yield pa.RecordBatch.from_arrays(list(map(_converted, batch.columns, schema.types)), schema=schema)
            path.unlink()


def read(
    session: Connected, query: str, connection: Any, partition_on: str | None, partitions: int | None
) -> FrameValue:
    engine = session._live().engine
    if partition_on is None and partitions is not None:
        raise QueryError("partitions needs partition_on, the column whose ranges they are")
    if partition_on is not None and factory_of(connection) is None:
        raise QueryError("ranges are read by a connection each, so give a URI or a function that connects")
    threads = engine.runtime.config.threads_per_worker * engine.runtime.config.workers
    count = threads if partitions is None else whole_number("partitions", partitions, 1)
    folder = engine.runtime.scratch.new_folder("database")
    try:
        with reporting("read from the database"), linked(connection) as leader:
            spools = _spooled(leader, connection, query, partition_on, count, folder)
            schema = _schema(spools)
            table = imported(engine, schema, [spool.read(schema) for spool in spools])
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return FrameValue.of(session, table, [(name, str(kind)) for name, kind in table.source.columns])


def _spooled(
    leader: DatabaseLink, given: Any, query: str, column: str | None, count: int, folder: Path
) -> list[_Spool]:
    has_failed = threading.Event()
    if column is None:
        (spool := _Spool(folder / "all")).fill(fetching.batches(leader, query), has_failed)
        return [spool]
    joining, queries = ranges.share_snapshot(leader), ranges.range_queries(leader, query, column, count)
    spools = [_Spool(folder / str(number)) for number in range(len(queries))]

    def fill(spool: _Spool, text: str) -> None:
        try:
            with linked(given) as link:
                for statement in joining:
                    link.execute(statement)
                spool.fill(fetching.batches(link, text), has_failed)
        except BaseException:
            has_failed.set()
            raise

    with ThreadPoolExecutor(_MOST_CONNECTIONS) as pool:
        try:
            list(pool.map(fill, spools, queries))
        finally:
            has_failed.set()  # after Ctrl-C too
    return spools


def _schema(spools: Sequence[_Spool]) -> pa.Schema:
    schemas, fields = [schema for spool in spools for schema in spool.schemas], []
    for place, name in enumerate(schemas[0].names):
        try:
            (field,) = pa.unify_schemas([pa.schema([s.field(place)]) for s in schemas], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise QueryError(f"the values of {name!r} have no one type ({error}); cast it in the query") from None
        kind, digits = field.type, [spool.digits[place] for spool in spools if place in spool.digits]
        if digits:
            whole, scale = map(max, zip(*digits, strict=True))
            kind = pa.decimal128(MOST_DECIMAL_DIGITS, scale) if whole + scale <= MOST_DECIMAL_DIGITS else pa.string()
            if kind == pa.string():
                log.warning("the column %r is read as text, since no DECIMAL holds all its values", name)
        elif hasattr(kind, "type_name"):
            kind = pa.uuid() if kind.type_name == "uuid" else kind.storage_type
        fields.append(pa.field(name, pa.string() if pa.types.is_null(kind) else kind))
    return pa.schema(fields)


def _converted(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if values.type == wanted:
        return values
    plain = values.storage if isinstance(values, pa.ExtensionArray) else values
    if isinstance(wanted, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(wanted, plain.cast(wanted.storage_type))
    return plain.cast(wanted)
