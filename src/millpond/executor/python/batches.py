"""Calling a function on a stream of rows, in batches as long as measured memory allows, or on each group."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from millpond.executor import ceiling
from millpond.executor.conversions import Hints, as_table, given_as, rows_of, tables_in
from millpond.executor.python.functions import UserFunctions
from millpond.sizes import MiB
from millpond.tasks import Cause, Failure, FunctionCall, TaskError

_FIRST_ROWS = 1024
_MOST_ROWS = 1 << 20
# Python's objects for a row take many times its bytes, and gain nothing from longer batches.
_MOST_PYTHON_ROWS = 8192
_LARGEST_BATCH = 8 * MiB
_GROWTH = 8
# A call may use this share of the free memory. With less than the second share free, a leak has filled the executor.
_CALL_SHARE = 1 / 3
_FULL_SHARE = 0.08


class _Rows:
    """A stream from which any number of rows can be taken, and put back."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches, self._held = iter(batches), deque[pa.RecordBatch]()

    def take(self, rows: int, size: float) -> pa.Table | None:
        """At most this many rows; and at most about this many bytes, unless one row has more."""
        taken: list[pa.RecordBatch] = []
        while (
            rows
            and size > 0
            and (batch := self._held.popleft() if self._held else next(self._batches, None)) is not None
        ):
            width = batch.nbytes / max(1, batch.num_rows)
            count = int(min(rows, batch.num_rows, size / max(1, width) + 1))
            if count < batch.num_rows:
                self._held.appendleft(batch.slice(count))
            taken += [batch.slice(0, count)] if count else []
            rows, size = rows - count, size - count * width
        return pa.Table.from_batches(taken) if taken else None

    def put_back(self, table: pa.Table) -> None:
        self._held.extendleft(reversed(table.to_batches()))


def _new_bytes(result: pa.Table, given: pa.Table) -> int:
    def buffers(table: pa.Table) -> dict[int, int]:
        chunks = (chunk for column in table.columns for chunk in column.chunks)
        return {buffer.address: buffer.size for chunk in chunks for buffer in chunk.buffers() if buffer}

    old = buffers(given)
    return sum(size for address, size in buffers(result).items() if address not in old)


class Caller:
    def __init__(self, functions: UserFunctions, call: FunctionCall, most_rows: int | None, hints: Hints) -> None:
        self._hints = hints
        self._functions, self._call, self._name = functions, call, call.code.name
        usual = _MOST_ROWS if call.kind == "batches" else _MOST_PYTHON_ROWS
        self._most_rows = min(call.batch_rows or usual, most_rows or call.batch_rows or usual)

    def results(self, batches: Iterable[pa.RecordBatch], first_rows: int = _FIRST_ROWS) -> Iterator[pa.Table]:
        if "groups" not in self._call.kind:
            first_rows = 1 if ceiling.is_soft() else first_rows  # a batch that is too long would be fatal
            yield from self._in_batches(_Rows(batches), min(self._most_rows, self._call.batch_rows or first_rows))
            return
        for group in _groups(batches) if self._call.kind == "groups" else _runs(batches, self._largest_batch() / 2):
            yield from self.called(group, 1)

    def _in_batches(self, stream: _Rows, rows: int) -> Iterator[pa.Table]:
        functions, overhead = self._functions, None
        while (table := stream.take(rows, self._largest_batch())) is not None:
            ceiling.forget_peak()
            used, has_given, room = 0, False, functions.headroom()
            try:
                for result in self.called(table, table.num_rows):
                    used, has_given = max(used, ceiling.freed_since_peak() + result.nbytes), True
                    yield result
                    del result
                    ceiling.forget_peak()
            except TaskError as error:
                if error.failure.cause is not Cause.MEMORY or has_given or table.num_rows == 1:
                    raise
                stream.put_back(table)
                rows = self._most_rows = max(1, table.num_rows // _GROWTH)
                continue
            # What a call keeps does not count here: it may be a model, and shorter batches would not cure a leak.
            headroom = functions.headroom()
            spare, kept = headroom * _CALL_SHARE, 0 if overhead is None else room - headroom
            if overhead is None:  # what a first call on one row takes is no reason to stay at one row
                overhead = used if rows == 1 else 0
            growth = min(_GROWTH, spare / (max(0, used - overhead) + 1))
            rows = int(min(self._most_rows, max(rows, table.num_rows * growth)))
            if ceiling.is_soft() and kept > _LARGEST_BATCH:
                # No allocation will fail, so a leak must fill the executor in steps for the next check to see it.
                rows = max(1, min(rows, int(table.num_rows * spare / kept)))
            if headroom < functions.ceiling * _FULL_SHARE and ceiling.resident_bytes() > functions.resting_bytes * 1.5:
                raise TaskError(Failure(Cause.MEMORY, f"{self._name} has filled its executor"))

    def _largest_batch(self) -> float:
        room = max(1, self._functions.headroom())
        return room / 4 if self._call.batch_rows else min(_LARGEST_BATCH, room / 32)

    def called(self, table: pa.Table, units: int) -> Iterator[pa.Table]:
        functions, code = self._functions, self._call.code
        function = functions.load(code)
        results, blame = self._results(function, table), functions.blame
        while True:
            with functions.calling(code, units), blame.during(code.name) if blame else contextlib.nullcontext():
                result = next(results, None)
            if result is None:
                break
            if blame:
                blame.returned(code.name, _new_bytes(result, table))
            yield result
            del result
        functions.rows[code.name] += table.num_rows

    def _given(self, table: pa.Table) -> Any:
        if not (blame := self._functions.blame):
            return given_as(table, self._call.batch_format)
        batch = given_as(table.slice(0), self._call.batch_format)  # an object that nothing else holds
        blame.given(self._name, batch, table.nbytes)
        return batch

    def _results(self, function: Any, table: pa.Table) -> Iterator[pa.Table]:
        match self._call.kind:
            case "batches" | "groups" | "runs of groups":
                yield from tables_in(function(self._given(table)), self._name, self._hints)
            case "filter":
                yield table.filter(pa.array([bool(function(row)) for row in rows_of(table)], pa.bool_()))
            case "rows":
                yield as_table([function(row) for row in rows_of(table)], self._name, self._hints)
            case "lists of rows":
                rows = (new for row in rows_of(table) for new in function(row) or ())
                count = 1
                while some := list(itertools.islice(rows, count)):
                    yield (result := as_table(some, self._name, self._hints))
                    count = max(1, min(_MOST_PYTHON_ROWS, count * _GROWTH, len(some) * MiB // (result.nbytes + 1)))


def _runs(batches: Iterable[pa.RecordBatch], size: float) -> Iterator[pa.Table]:
    """As `_groups`, with as many in each table as make about this many bytes."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        rows = batch.remove_column(last := batch.num_columns - 1)
        if sum(each.nbytes for each in held) + rows.nbytes >= size:
            ends = pc.run_end_encode(batch.column(last)).run_ends
            if start := ends[-2].as_py() if len(ends) > 1 else 0:
                yield pa.Table.from_batches([*held, rows.slice(0, start)])
                held, rows = [], rows.slice(start)
        held.append(rows)
    if held:
        yield pa.Table.from_batches(held)


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The runs of rows that agree in their last column, without it."""
    held: list[pa.RecordBatch] = []
    key = None
    for batch in batches:
        last, start = batch.num_columns - 1, 0
        runs, rows = pc.run_end_encode(batch.column(last)), batch.remove_column(last)
        for value, stop in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            if held and value != key:
                yield pa.Table.from_batches(held)
                held = []
            held.append(rows.slice(start, stop - start))
            key, start = value, stop
    if held:
        yield pa.Table.from_batches(held)
